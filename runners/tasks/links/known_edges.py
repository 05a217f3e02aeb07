"""Telling which of the drawn negatives are edges."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.compiling.jit import INT, array, output
from runners.kernels.base.host import flat, in_threads, kernel, shares, upload
from runners.kernels.cpu.simd import get, put
from runners.tasks.base import Array


class KnownEdges:
    """Edges from local rows to vertices, each as the code row·N + vertex."""

    def __init__(
        self, codes: Array, num_rows: int, num_vertices: int, device: torch.device
    ) -> None:
        # A last code that is larger than all keeps every search within bounds.
        codes = np.append(np.sort(codes), num_rows * num_vertices).astype(np.int64)
        self._codes, self._num_vertices = upload(codes, device), num_vertices
        self._starts = torch.from_numpy(
            np.searchsorted(codes, np.arange(num_rows + 1) * num_vertices)
        )

    def contain(self, rows: Tensor, vertices: Tensor) -> Tensor:
        """Return whether each row has an edge to its vertex. Both are int64."""
        wanted = torch.add(vertices, rows, alpha=self._num_vertices)
        if wanted.is_cpu:  # A search within each row is several times as fast there.
            places = torch.empty_like(wanted)
            arguments = map(flat, (self._codes, self._starts, rows, wanted, places))
            in_threads(partial(_search_rows, *arguments), shares(len(rows), 8 * len(rows)))
        else:
            places = torch.searchsorted(self._codes, wanted)
        return self._codes.index_select(0, places) == wanted


@kernel(lambda *_: (array(INT), array(INT), array(INT), array(INT), output(INT), INT, INT))
def _search_rows(
    codes: Any, starts: Any, rows: Any, wanted: Any, places: Any, start: int, stop: int
) -> None:
    for pair in range(start, stop):
        row, code = get(rows, pair), get(wanted, pair)
        place = get(starts, row)
        length = get(starts, row + 1) - place
        while length > 1:
            half = length >> 1
            place += half * (get(codes, place + half) <= code)
            length -= half
        put(places, pair, place)
