"""Choosing the feature rows of other servers that a worker keeps."""

import numpy as np

from runners.graph.csr import CsrGraph, Ids, Offsets
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.settings.spec import RunSpec

_DEFAULT_SHARE_OF_BLOCK = 0.25


def cache_capacity(spec: RunSpec, cell: GridCell, row_bytes: int) -> int:
    """Return how many rows a rank keeps: what `--row-cache` holds, or a quarter of a mean block."""
    sizes = cell.block_sizes
    default = int(_DEFAULT_SHARE_OF_BLOCK * sizes.mean())
    capacity = default if spec.row_cache is None else spec.row_cache // row_bytes
    return min(capacity, int(sizes[cell.is_far[cell.column]].sum()))


class RowCache:
    """Keeps the vertices that the most steps have read so far; among equals, those of high degree.

    It admits only rows that a bulk needed anyway, so filling it sends nothing.
    """

    def __init__(self, capacity: int, graph: CsrGraph) -> None:
        """Only the degrees of `graph` are read."""
        self._capacity, self._graph = capacity, graph
        self._reads = np.zeros(graph.num_vertices if capacity else 0, dtype=np.uint32)
        self.ids: Ids = np.empty(0, dtype=np.int32)
        """The vertex in each slot that is in use."""

    def admit(self, vertices: Ids, reads: Offsets) -> tuple[Offsets, Offsets]:
        """Count `reads` of distinct `vertices`. Return the slots whose rows change, and for each
        the index in `vertices` of its new row."""
        if not self._capacity:
            return reads[:0], reads[:0]
        self._reads[vertices] += reads.astype(np.uint32)
        num_used = len(self.ids)
        new = np.flatnonzero(~np.isin(vertices, self.ids))
        candidates = np.concatenate([self.ids, vertices[new]])
        scores = self._reads[candidates] - 1 / self._graph.degrees(candidates)
        is_kept = np.zeros(len(candidates), dtype=bool)
        is_kept[np.argsort(-scores, kind="stable")[: self._capacity]] = True
        self.ids = candidates[: self._capacity].copy()
        is_free = ~is_kept[: len(self.ids)]
        is_free[num_used:] = True
        slots = np.flatnonzero(is_free)
        admitted = new[is_kept[num_used:]]
        self.ids[slots] = vertices[admitted]
        return slots, admitted
