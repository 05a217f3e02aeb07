"""Splitting rows' edges into local (near) and remote (far) ones, in one pass over the graph."""

import numpy as np

from runners.compiling.jit import IDS, INDPTR, compiled
from runners.graph.csr import CsrGraph, Ids, Mask, Offsets

_DROPPED = -1


def split_edges(
    graph: CsrGraph, vertices: Ids, near_ids: Ids, is_far: Mask
) -> tuple[tuple[Offsets, Ids], tuple[Ids, Ids]]:
    """Return the near and the far edges into `vertices`, self-loops included; drop the others.

    Near edges form a CSR matrix whose columns index `near_ids`. Far edges, whose source `is_far`,
    are given as their rows and their sources.
    """
    # A vertex's code is its column if it is near, and counts down from _DROPPED - 1 if it is far.
    codes = np.where(is_far, _DROPPED - 1 - np.arange(len(is_far), dtype=np.int32), _DROPPED)
    codes[near_ids] = np.arange(len(near_ids), dtype=np.int32)
    indptr, columns, rows, sources = _split(graph.indptr, graph.indices, vertices, codes)
    return (indptr, columns), (rows, sources)


@compiled((INDPTR, IDS, IDS, IDS))
def _split(
    indptr: Offsets, indices: Ids, vertices: Ids, codes: Ids
) -> tuple[Offsets, Ids, Ids, Ids]:
    starts = np.zeros(len(vertices) + 1, np.int64)
    for row, vertex in enumerate(vertices):
        starts[row + 1] = starts[row] + indptr[vertex + 1] - indptr[vertex] + 1
    # First read, and only then choose: a loop of nothing but reads overlaps its cache misses.
    found = np.empty(starts[-1], np.int32)
    for row, vertex in enumerate(vertices):
        found[starts[row]] = codes[vertex]
        row_codes = found[starts[row] + 1 :]
        neighbours = indices[indptr[vertex] : indptr[vertex + 1]]
        for step in range(len(neighbours)):
            row_codes[step] = codes[np.uint32(neighbours[step])]
    num_far = 0
    for code in found:
        num_far += code < _DROPPED
    rows, sources = np.empty(num_far, np.int32), np.empty(num_far, np.int32)
    num_near, num_far, first = 0, 0, 0
    for row in range(len(vertices)):
        for code in found[first : starts[row + 1]]:
            if code > _DROPPED:
                found[num_near] = code
                num_near += 1
            elif code < _DROPPED:
                rows[num_far], sources[num_far] = row, _DROPPED - 1 - code
                num_far += 1
        first, starts[row + 1] = starts[row + 1], num_near
    near = found[:num_near]
    return starts, near if 2 * num_near > len(found) else near.copy(), rows, sources
