"""Shrinking a large graph for the partitioner, and improving a cut on the way back.

Both are size-constrained label propagation (Meyerhenke, Sanders and Schulz, 2014): each vertex in
turn joins the group that most of its edges lead to, if that group has room.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base import events
from runners.base.spilling import large_array
from runners.compiling.jit import IDS, INDPTR, INT, OUTPUT_IDS, array, compiled, output
from runners.graph.csr import CsrGraph, Ids, Offsets, as_ids

_Counts = NDArray[np.int64]

_CLUSTERS_PER_PART = 64
_CLUSTERING_ROUNDS, _REFINING_ROUNDS = 4, 3
_IMBALANCE = 1.03  # As METIS allows.
_ENOUGH_SHRINKING = 0.9

_COUNTS = array(INT)


class CoarseGraph(NamedTuple):
    """An undirected graph whose vertices and edges stand for several of a finer one."""

    indptr: Offsets
    indices: Ids
    counts: _Counts
    """Per edge, how many original edges it stands for. Empty if each stands for one."""
    weights: _Counts

    @classmethod
    def of(cls, adjacency: CsrGraph, weights: _Counts) -> "CoarseGraph":
        no_counts = np.empty(0, dtype=np.int64)
        return cls(adjacency.indptr, adjacency.indices, no_counts, weights)

    def thinned(self, max_edges: int) -> sparse.csr_array:
        """Return a symmetric matrix of about the `max_edges` heaviest edges."""
        shape = (len(self.weights),) * 2
        matrix = sparse.csr_array(
            (self.counts.copy(), self.indices.copy(), self.indptr.copy()), shape
        )
        if matrix.nnz > max_edges:
            keys = matrix.data + np.random.default_rng(0).random(matrix.nnz)
            matrix.data[keys < np.partition(keys, -max_edges)[-max_edges]] = 0
            matrix.eliminate_zeros()
        matrix.sort_indices()
        return matrix.maximum(matrix.T)


def coarsen(
    finest: CoarseGraph, num_parts: int, max_edges: int
) -> tuple[list[CoarseGraph], list[Ids]]:
    """Return ever smaller levels and, for all but the last, each vertex's cluster in the next."""
    levels, clusters = [finest], []
    random = np.random.default_rng(0)
    room = int(finest.weights.sum()) // (_CLUSTERS_PER_PART * num_parts)
    while True:
        level = levels[-1]
        size = len(level.weights)
        groups = np.arange(size, dtype=np.int32)
        limits = np.full(size, room, dtype=np.int64)
        order = as_ids(random.permutation(size))
        _propagate(level, order, limits, _CLUSTERING_ROUNDS, groups, "Clustering vertices")
        cluster_of = as_ids(np.unique(groups, return_inverse=True)[1])
        weights = np.bincount(cluster_of, level.weights).astype(np.int64)
        members = as_ids(np.argsort(cluster_of, kind="stable"))
        # Room for every edge, of which only the part that is written takes memory.
        ends, sums = (large_array(len(level.indices), dtype) for dtype in (np.int32, np.int64))
        indptr = _contract(
            level.indptr, level.indices, level.counts, cluster_of, members, len(weights), ends, sums
        )
        levels.append(CoarseGraph(indptr, ends[: indptr[-1]], sums[: indptr[-1]], weights))
        clusters.append(cluster_of)
        if indptr[-1] <= max_edges or len(weights) > _ENOUGH_SHRINKING * size:
            return levels, clusters


def refine(level: CoarseGraph, parts: Ids, fractions: NDArray[np.float64]) -> None:
    """Move vertices to the part that holds most of their edges, within the allowed imbalance."""
    limits = (fractions * level.weights.sum() * _IMBALANCE).astype(np.int64)
    order = np.arange(len(parts), dtype=np.int32)
    _propagate(level, order, limits, _REFINING_ROUNDS, parts, "Refining the cut")


def _propagate(
    level: CoarseGraph, order: Ids, limits: _Counts, num_rounds: int, groups: Ids, phase: str
) -> None:
    """Run label propagation on `groups` in place, keeping groups' weights within `limits`."""
    for _ in events.in_phase(phase, range(num_rounds)):
        if _move_vertices(*level, order, limits, groups) <= len(order) // 1000:
            return


@compiled((INDPTR, IDS))
def looks_symmetric(indptr: Offsets, indices: Ids) -> bool:
    """Return whether every in-degree equals the out-degree: a test that needs no transpose."""
    surplus = np.zeros(len(indptr) - 1, np.int32)
    for vertex in range(len(surplus)):
        surplus[vertex] += indptr[vertex + 1] - indptr[vertex]
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            surplus[indices[edge]] -= 1
    return not surplus.any()


@compiled((INDPTR, IDS, _COUNTS, _COUNTS, IDS, _COUNTS, OUTPUT_IDS))
def _move_vertices(
    indptr: Offsets,
    indices: Ids,
    counts: _Counts,
    weights: _Counts,
    order: Ids,
    limits: _Counts,
    groups: Ids,
) -> int:
    """Run one round of label propagation, and return the number of vertices that moved."""
    room = limits.copy()
    for vertex in range(len(groups)):
        room[groups[vertex]] -= weights[vertex]
    votes = np.zeros(len(limits), np.int64)
    near = np.empty(len(limits) + 1, np.int32)
    num_moved = 0
    for vertex in order:
        num_near = 0
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            group = groups[indices[edge]]
            near[num_near] = group
            num_near += votes[group] == 0
            votes[group] += counts[edge] if len(counts) else 1
        current = groups[vertex]
        best, most_votes = current, votes[current]
        # Ties go to the first seen, which must not always be the lowest id.
        for step in range(num_near):
            group = near[(step + vertex) % num_near]
            if votes[group] > most_votes and room[group] >= weights[vertex]:
                best, most_votes = group, votes[group]
            votes[group] = 0
        if best != current:
            room[current] += weights[vertex]
            room[best] -= weights[vertex]
            groups[vertex] = best
            num_moved += 1
    return num_moved


@compiled((INDPTR, IDS, _COUNTS, IDS, IDS, INT, OUTPUT_IDS, output(INT)))
def _contract(
    indptr: Offsets,
    indices: Ids,
    counts: _Counts,
    cluster_of: Ids,
    members: Ids,
    num_clusters: int,
    ends: Ids,
    sums: _Counts,
) -> Offsets:
    """Write the clusters' edges into `ends` and `sums`, and return their rows' offsets.

    `members` lists the vertices cluster by cluster.
    """
    starts = np.zeros(num_clusters + 1, np.int64)
    slot = np.full(num_clusters, -1, np.int64)
    size = 0
    for vertex in members:
        cluster = cluster_of[vertex]
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            other = cluster_of[indices[edge]]
            if other != cluster:
                if slot[other] < starts[cluster]:
                    slot[other] = size
                    ends[size], sums[size] = other, 0
                    size += 1
                sums[slot[other]] += counts[edge] if len(counts) else 1
        starts[cluster + 1] = size
    return starts
