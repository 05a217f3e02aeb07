"""Draws pairs that are no edges, exactly and without rejection, however dense the graph is."""

import numpy as np
from numpy.typing import NDArray

from runners.base.keys import keyed_hash
from runners.graph.csr import CsrGraph, Ids, Mask, as_ids, where

_AT_ONCE = 1 << 20


class NonEdges:
    """The pairs of distinct vertices that `pairs` has in neither direction.

    With `may_be_second`, only those whose second end is in that mask.
    """

    def __init__(self, pairs: Ids, num_vertices: int, may_be_second: Mask | None = None) -> None:
        graph = CsrGraph.from_edges(pairs[0], pairs[1], num_vertices)
        self._columns = vertices = as_ids(np.arange(num_vertices))
        edges = graph.neighbours(vertices)
        self._starts, taken = edges.indptr, edges.sources
        if may_be_second is not None:
            self._columns, is_kept = where(may_be_second), may_be_second[taken]
            self._starts = np.r_[0, np.cumsum(is_kept)][self._starts]
            taken = as_ids(np.searchsorted(self._columns, taken[is_kept]))
        degrees, width = np.diff(self._starts), np.int64(len(self._columns))
        self.counts = width - degrees
        """How many second ends each vertex is not linked to."""
        # For each taken place in the adjacency matrix: its row's start, plus the free ones before.
        self._free_before = np.sort(np.repeat(vertices * width, degrees) + taken)
        self._free_before -= np.arange(len(taken)) - np.repeat(self._starts[:-1], degrees)

    def pairs(self, count: int, key: int) -> Ids:
        """Return [2, count]. Every pair is equally likely."""
        ends = np.cumsum(self.counts)
        chosen = _uniform(np.arange(count), key) * ends[-1]
        firsts = as_ids(np.searchsorted(ends, chosen, "right"))
        return np.stack([firsts, self.partners(firsts, 1, key ^ 1)[:, 0]])

    def partners(self, vertices: Ids, count: int, key: int) -> Ids:
        """Return [vertices, count] that each is not linked to. Each must have some."""
        found, width = np.empty(len(vertices) * count, np.int32), len(self._columns)
        for start in range(0, len(found), _AT_ONCE):
            draws = np.arange(start, min(start + _AT_ONCE, len(found)))
            rows = vertices[draws // count].astype(np.int64)
            free = (_uniform(draws, key) * self.counts[rows]).astype(np.int64)
            skipped = np.searchsorted(self._free_before, rows * width + free, "right")
            found[start : start + _AT_ONCE] = self._columns[free + skipped - self._starts[rows]]
        return found.reshape(len(vertices), count)


def _uniform(numbers: NDArray[np.int64], key: int) -> NDArray[np.float64]:
    return np.asarray(keyed_hash(numbers, key) / 2**32)
