"""A sparse matrix on the host, taken through a device a slice of rows at a time."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base.scratch import Scratch
from runners.compiling.jit import IDS, INDPTR, INT, OUTPUT_IDS, compiled
from runners.graph.csr import Ids, Offsets
from runners.kernels.base.conveyor import conveyor_for
from runners.kernels.base.host import upload
from runners.kernels.device_sparse import DeviceMatrix

BYTES_PER_EDGE = 64
"""Of a slice's edge on the device, with its transpose and the kernels' arrays."""
MATRICES_PER_PRODUCT = 4
"""Two slices are on the device at once, and a kernel may copy its rows."""

MORE_SCRATCH = "Make room there, or name a folder on another disk with --scratch."

_MIN_MAPPED_BYTES = 1 << 20
_ABSENT = -1


class Offload(Scratch):
    """An offloaded run's scratch space, and the device that its chunks pass through."""

    def __init__(
        self,
        folder: Path | None,
        device: torch.device,
        table_bytes: int,
        chunk_bytes: int,
        kept_bytes: int,
    ) -> None:
        """The chunks in flight may take `chunk_bytes` of the device, and tables `kept_bytes`."""
        is_cpu = device.type == "cpu"
        super().__init__(
            folder, _MIN_MAPPED_BYTES, MORE_SCRATCH, table_bytes, kept_bytes if is_cpu else 0
        )
        self.device, self.chunk_bytes, self.conveyor = device, chunk_bytes, conveyor_for(device)
        self.free_device_bytes = 0 if is_cpu else kept_bytes


@dataclass(frozen=True)
class Slice:
    """Some rows of a matrix, with only the columns that they read."""

    indptr: Offsets
    indices: Ids
    values: NDArray[Any] | None
    columns: Ids
    """Each column's number in the whole matrix."""

    def gather(self, x: Tensor) -> Tensor:
        """Return the rows of `x` that belong to the columns."""
        return x.index_select(0, torch.from_numpy(self.columns))


class Slicer:
    def __init__(
        self, indptr: Offsets, indices: Ids, values: NDArray[Any] | None, num_columns: int
    ) -> None:
        self._indptr, self._indices, self._values = indptr, indices, values
        self._num_columns = num_columns
        self._bounds: dict[tuple[int, int], list[int]] = {}

    def ranges(self, row_bytes: int, limit: int) -> list[range]:
        """Cut the rows so that a slice takes at most `limit` bytes, unless it is a single row.

        Each of its rows and columns takes `row_bytes`.
        """
        if (row_bytes, limit) not in self._bounds:
            costs = row_bytes, BYTES_PER_EDGE, limit
            cuts = _cuts(self._indptr, self._indices, self._num_columns, *costs)
            self._bounds[row_bytes, limit] = cuts.tolist()
        return [range(*ends) for ends in pairwise(self._bounds[row_bytes, limit])]

    def slice(self, rows: range, places: Ids, rows_first: bool = False) -> Slice:
        """With `rows_first`, the first columns are those with the numbers of `rows`.

        `places` is from `new_places`, and is left as it was.
        """
        bounds = self._indptr[rows.start : rows.stop + 1]
        edges = slice(bounds[0], bounds[-1])
        num_first = len(rows) if rows_first else 0
        indices, columns = _compacted(self._indices[edges], rows.start, num_first, places)
        values = None if self._values is None else self._values[edges]
        return Slice(bounds - bounds[0], indices, values, columns)

    def new_places(self) -> Ids:
        return np.full(self._num_columns, _ABSENT, np.int32)

    def multiply(self, x: Tensor, total: Tensor, adds: bool, offload: Offload) -> None:
        """Write the product with `x` to `total`, or add it if `adds`. Both are on the host."""
        conveyor, device, places = offload.conveyor, offload.device, self.new_places()
        row_bytes = MATRICES_PER_PRODUCT * x.shape[1] * max(x.itemsize, 4)
        for rows in conveyor.each(self.ranges(row_bytes, offload.chunk_bytes)):
            part = self.slice(rows, places)
            arrays = part.indptr, part.indices, part.values, len(part.columns)
            matrix = conveyor.fetch(partial(DeviceMatrix.of, *arrays, device))
            gathered = conveyor.fetch(partial(upload, part.gather(x.detach()), device))
            target = total[rows.start : rows.stop]
            conveyor.send(matrix.multiply(gathered), target.add_ if adds else target.copy_)


@compiled((INDPTR, IDS, INT, INT, INT, INT))
def _cuts(
    indptr: Offsets, indices: Ids, num_columns: int, row_bytes: int, edge_bytes: int, limit: int
) -> Offsets:
    num_rows = len(indptr) - 1
    cuts = np.zeros(num_rows + 1, np.int64)
    last_reader = np.full(num_columns, _ABSENT, np.int32)
    num_slices, row, size = 0, 0, 0
    while row < num_rows:
        size += row_bytes + edge_bytes * (indptr[row + 1] - indptr[row])
        for edge in range(indptr[row], indptr[row + 1]):
            if last_reader[indices[edge]] != num_slices:
                last_reader[indices[edge]] = num_slices
                size += row_bytes
        if size > limit and row > cuts[num_slices]:  # The row starts the next slice instead.
            num_slices += 1
            cuts[num_slices], size = row, 0
        else:
            row += 1
    if num_rows:
        num_slices += 1
        cuts[num_slices] = num_rows
    return cuts[: num_slices + 1]


@compiled((IDS, INT, INT, OUTPUT_IDS))
def _compacted(indices: Ids, first: int, num_first: int, places: Ids) -> tuple[Ids, Ids]:
    """Number the distinct `indices` from 0, the `num_first` from `first` on before the others."""
    columns = np.empty(min(num_first + len(indices), len(places)), np.int32)
    for place in range(num_first):
        columns[place], places[first + place] = first + place, place
    renumbered, count = np.empty(len(indices), np.int32), num_first
    for edge in range(len(indices)):
        if places[indices[edge]] == _ABSENT:
            columns[count], places[indices[edge]] = indices[edge], count
            count += 1
        renumbered[edge] = places[indices[edge]]
    for place in range(count):
        places[columns[place]] = _ABSENT
    return renumbered, columns[:count]
