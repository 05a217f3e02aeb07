"""GraphSAGE's neighbour sampling (Hamilton et al., 2017)."""

import numpy as np

from runners.compiling.jit import IDS, INDPTR, INT, compiled, compiled_hash
from runners.graph.csr import SELF_LOOP, CsrGraph, Ids, InEdges, Offsets, Positions


def sample_neighbours(graph: CsrGraph, vertices: Ids, fanout: int, key: int) -> InEdges:
    """Return each vertex's self-loop, and at most `fanout` (-1: all) of its other edges."""
    return sample_rows(graph, vertices, graph, vertices, fanout, np.full(len(vertices), key))


def sample_rows(
    graph: CsrGraph, vertices: Ids, matrix: CsrGraph, rows: Ids, fanout: int, keys: Offsets
) -> InEdges:
    """Sample as `sample_neighbours` does, with a key per vertex, from copies of the graph's rows.

    Row `rows[i]` of `matrix` is the row of `vertices[i]`. Positions are still those in `graph`,
    whose edges are not read.
    """
    limit = fanout if fanout >= 0 else 2**31
    indptr, sources, entries = _sample(matrix.indptr, matrix.indices, rows, vertices, limit, keys)
    if not graph.has_edge_data:
        return InEdges(indptr, sources, lambda: None)

    def positions() -> Positions:
        shifts = graph.indptr[vertices] - matrix.indptr[rows]
        in_graph: Positions = entries + np.repeat(shifts, np.diff(indptr))
        in_graph[indptr[:-1]] = SELF_LOOP
        return in_graph

    return InEdges(indptr, sources, positions)


@compiled((INDPTR, IDS, IDS, IDS, INT, INDPTR))
def _sample(
    indptr: Offsets, indices: Ids, rows: Ids, vertices: Ids, fanout: int, keys: Offsets
) -> tuple[Offsets, Ids, Offsets]:
    """Return the sampled CSR rows, and each entry's index in `indices` (0 for a self-loop)."""
    starts = np.zeros(len(rows) + 1, np.int64)
    firsts, degrees = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    max_degree = 0
    for index, row in enumerate(rows):
        firsts[index], degrees[index] = indptr[row], indptr[row + 1] - indptr[row]
        max_degree = max(max_degree, degrees[index])
        starts[index + 1] = starts[index] + min(degrees[index], fanout) + 1
    # First choose, and only then read: a loop of nothing but reads overlaps its cache misses.
    edges = np.zeros(starts[-1], np.int64)
    taken_by = np.full(max_degree, -1, np.int32)
    for index in range(len(rows)):
        first, degree, slot = firsts[index], degrees[index], starts[index] + 1
        if degree <= fanout:
            for step in range(degree):
                edges[slot + step] = first + step
            continue
        # Floyd's algorithm: a uniform subset in `fanout` draws, whatever the degree.
        stream = compiled_hash(vertices[index], keys[index])
        for step in range(fanout):
            last = degree - fanout + step
            position = (compiled_hash(step, stream) * (last + 1)) >> 32
            position = last if taken_by[position] == index else position
            taken_by[position] = index
            edges[slot + step] = first + position
    picks = np.empty(len(edges), np.int32)
    if len(indices):
        for slot in range(len(edges)):
            picks[slot] = indices[edges[slot]]
    for index in range(len(rows)):
        picks[starts[index]] = vertices[index]
    return starts, picks, edges
