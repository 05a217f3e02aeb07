"""The baseline of link prediction: how many neighbours two vertices share in the training graph."""

import numpy as np
from numpy.typing import NDArray

from runners.compiling.jit import IDS, INDPTR, compiled
from runners.graph.csr import Graph, Ids, Offsets, as_ids


def common_neighbours(graph: Graph, first: Ids, seconds: Ids) -> NDArray[np.int32]:
    """Return the count for each of `first` [n] with each of its `seconds` [n, k]."""
    counts = _count(graph.indptr, graph.indices, as_ids(first), as_ids(seconds.ravel()))
    return np.asarray(counts.reshape(seconds.shape))


@compiled((INDPTR, IDS, IDS, IDS))
def _count(indptr: Offsets, indices: Ids, first: Ids, seconds: Ids) -> Ids:
    counts, marks = np.zeros(len(seconds), np.int32), np.full(len(indptr), -1, np.int32)
    each = len(seconds) // max(len(first), 1)
    for row, vertex in enumerate(first):
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            marks[indices[edge]] = vertex
        for pair in range(row * each, (row + 1) * each):
            for edge in range(indptr[seconds[pair]], indptr[seconds[pair] + 1]):
                counts[pair] += marks[indices[edge]] == vertex
    return counts
