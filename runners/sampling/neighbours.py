"""GraphSAGE's neighbour sampling (Hamilton et al., 2017)."""

import numpy as np

from runners.graph.csr import Graph, Ids, Offsets
from runners.jit import IDS, INDPTR, INT, compiled, compiled_hash


def sample_neighbours(graph: Graph, vertices: Ids, fanout: int, key: int) -> tuple[Offsets, Ids]:
    """Like `Graph.neighbours`, with each self-loop and at most `fanout` others (-1: all)."""
    if fanout < 0:
        return graph.neighbours(vertices)
    indptr, indices = _sample(graph.indptr, graph.indices, vertices, fanout, key)
    return indptr, indices


@compiled((INDPTR, IDS, IDS, INT, INT))
def _sample(
    indptr: Offsets, indices: Ids, vertices: Ids, fanout: int, key: int
) -> tuple[Offsets, Ids]:
    starts = np.zeros(len(vertices) + 1, np.int64)
    max_degree = 0
    for row, vertex in enumerate(vertices):
        degree = indptr[vertex + 1] - indptr[vertex]
        max_degree = max(max_degree, degree)
        starts[row + 1] = starts[row] + min(degree, fanout) + 1
    picks = np.empty(starts[-1], np.int32)
    taken_by = np.full(max_degree, -1, np.int32)
    for row, vertex in enumerate(vertices):
        first, degree = indptr[vertex], indptr[vertex + 1] - indptr[vertex]
        slot = starts[row]
        picks[slot] = vertex
        if degree <= fanout:
            for step in range(degree):
                picks[slot + 1 + step] = indices[first + step]
            continue
        # Floyd's algorithm: a uniform subset in `fanout` draws, whatever the degree.
        stream = compiled_hash(vertex, key)
        for step in range(fanout):
            last = degree - fanout + step
            position = (compiled_hash(step, stream) * (last + 1)) >> 32
            if taken_by[position] == row:
                position = last
            taken_by[position] = row
            picks[slot + 1 + step] = indices[first + position]
    return starts, picks
