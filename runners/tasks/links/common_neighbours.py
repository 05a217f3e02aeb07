"""The baselines of link prediction, which score a pair from the training graph alone."""

import numpy as np
from numpy.typing import NDArray

from runners.compiling.jit import IDS, INDPTR, compiled
from runners.graph.csr import CsrGraph, Ids, Offsets, as_ids


def common_neighbours(graph: CsrGraph, first: Ids, seconds: Ids) -> NDArray[np.int32]:
    """Return the count for each of `first` [n] with each of its `seconds` [n, k]."""
    counts = _count(graph.indptr, graph.indices, as_ids(first), as_ids(seconds.ravel()))
    return np.asarray(counts.reshape(seconds.shape))


def degree_product(degrees: NDArray[np.int64], first: Ids, seconds: Ids) -> NDArray[np.int64]:
    """For two sides, which share no neighbours. It ranks a source's targets by their popularity."""
    return np.asarray((degrees[first, None] + 1) * (degrees[seconds] + 1))


@compiled((INDPTR, IDS, IDS, IDS))
def _count(indptr: Offsets, indices: Ids, first: Ids, seconds: Ids) -> Ids:
    """Look each neighbour of the end with fewer up among the other's, so that no pair walks
    through all of a hub's."""
    counts, each = np.zeros(len(seconds), np.int32), len(seconds) // max(len(first), 1)
    for pair, second in enumerate(seconds):
        vertex = first[pair // each]
        few = indices[indptr[vertex] : indptr[vertex + 1]]
        many = indices[indptr[second] : indptr[second + 1]]
        if len(few) > len(many):
            few, many = many, few
        place = 0
        for neighbour in few:
            # Both rows ascend. Doubling steps find the place in time that grows with its distance.
            step = 1
            while step:
                if place + step <= len(many) and many[place + step - 1] < neighbour:
                    place += step
                    step *= 2
                else:
                    step //= 2
            counts[pair] += place < len(many) and many[place] == neighbour
    return counts
