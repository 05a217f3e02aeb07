"""An order of vertices in which neighbours are close, so that aggregation finds them in cache.

Vertices are grouped by modularity as in the Louvain method (Blondel et al., 2008), and those
groups again. Only a few neighbours of each vertex vote, so the cost hardly grows with the degree.
"""

from typing import Any

import numpy as np
from numba import types

from runners.base import events
from runners.compiling.jit import IDS, INDPTR, INT, OUTPUT_IDS, array, compiled, output
from runners.graph.csr import CsrGraph, Ids, Offsets

_VOTERS = 16
_LEVELS = ((6, 1 << 12), (2, 1 << 15), (2, 1 << 18))
"""Per level: its sweeps, and a limit on group size, which keeps a hub's group within a cache."""
_NOBODY = -1
_COUNTS = output(INT)


def clustered(graph: CsrGraph, vertices: Ids) -> Ids:
    """Return the distinct, ascending `vertices` in cluster order. Only their rows are read."""
    order = np.arange(len(vertices), dtype=np.int32)
    positions = np.full(graph.num_vertices, _NOBODY, dtype=np.int32)
    positions[vertices] = order
    voters = np.full((len(vertices), _VOTERS), _NOBODY, dtype=np.int32)
    _pick_voters(graph.indptr, graph.indices, vertices, positions, voters)
    labels = order.copy()
    for num_sweeps, limit in events.in_phase("Ordering vertices", _LEVELS):
        starts = np.append(np.flatnonzero(np.diff(labels[order], prepend=-1)), len(order))
        sizes = np.bincount(labels, minlength=len(order))
        votes, candidates = np.zeros_like(sizes), np.empty_like(order)
        for _ in range(num_sweeps):
            _sweep(voters, order, starts, labels, sizes, votes, candidates, min(limit, len(order)))
        order = order[np.argsort(labels[order], kind="stable")]
    return vertices[order]


@compiled((INDPTR, IDS, IDS, IDS, output(types.int32, 2)))
def _pick_voters(indptr: Offsets, indices: Ids, vertices: Ids, positions: Ids, voters: Ids) -> None:
    """Fill `voters` with each vertex's neighbours among `vertices`, spread over its whole row."""
    for row in range(len(vertices)):
        first, last = indptr[vertices[row]], indptr[vertices[row] + 1]
        stride = (last - first) // _VOTERS + 1
        count = 0
        for offset in range(stride):
            edge = first + offset
            while edge < last and count < _VOTERS:
                if positions[indices[edge]] != _NOBODY:
                    voters[row, count] = positions[indices[edge]]
                    count += 1
                edge += stride


@compiled((array(types.int32, 2), IDS, INDPTR, OUTPUT_IDS, _COUNTS, _COUNTS, OUTPUT_IDS, INT))
def _sweep(
    voters: Ids,
    order: Ids,
    starts: Offsets,
    labels: Ids,
    sizes: Any,
    votes: Any,
    candidates: Ids,
    limit: int,
) -> None:
    """Give each group, a range of `order`, the label whose votes most exceed their expectation."""
    for group in range(len(starts) - 1):
        first, last = starts[group], starts[group + 1]
        current = labels[order[first]]
        num_candidates, num_votes = 0, 0
        for member in range(first, last):
            labels[order[member]] = _NOBODY
        for member in range(first, last):
            for slot in range(_VOTERS):
                voter = voters[order[member], slot]
                if voter == _NOBODY:
                    break
                num_votes += 1
                label = labels[voter]
                if label != _NOBODY:
                    if votes[label] == 0:
                        candidates[num_candidates] = label
                        num_candidates += 1
                    votes[label] += 1
        sizes[current] -= last - first
        chance = num_votes / limit
        best, best_gain = current, votes[current] - chance * sizes[current]
        for index in range(num_candidates):
            label = candidates[index]
            gain = votes[label] - chance * sizes[label]
            if gain > best_gain:
                best, best_gain = label, gain
            votes[label] = 0
        sizes[best] += last - first
        for member in range(first, last):
            labels[order[member]] = best
