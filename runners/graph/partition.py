"""Min-cut partitioning: first across servers, then across each server's workers."""

from collections.abc import Sequence

import numpy as np
import pymetis
from numpy.typing import NDArray
from scipy import sparse

from runners.base.spilling import by_blocks, uneven_blocks
from runners.graph.csr import CsrGraph, Ids, Mask, as_ids, rows_of_entries, where

NO_OWNER = -1

_TRAINING_IMBALANCE = 1.05
_WEIGHT_RESOLUTION, _HUB_DEGREE = 16, 64
_MAX_METIS_EDGES = 10_000_000


def partition(
    graph: CsrGraph, members: Mask, training: Mask, workers: Sequence[int], goal: str = "min-cut"
) -> Ids:
    """Return the rank that owns each vertex, or `NO_OWNER` outside `members`.

    `workers` is the worker count of each server. The cut between servers depends only on the
    ratio of those counts, so adding a worker to every server does not move it.
    """
    owners = np.full(graph.num_vertices, NO_OWNER, dtype=np.int32)
    vertices = where(members)
    servers = min_cut(graph, vertices, training, workers, goal)
    for server, num_workers in enumerate(workers):
        local = vertices[servers == server]
        first_rank = sum(workers[:server])
        owners[local] = first_rank + min_cut(graph, local, training, [1] * num_workers, goal)
    return owners


def min_cut(
    graph: CsrGraph, vertices: Ids, training: Mask, shares: Sequence[int], goal: str = "min-cut"
) -> Ids:
    """Split ascending `vertices` into parts whose sizes follow `shares`. Parts may be empty.

    The `goal` "min-volume" minimises halo rows instead of cut edges. "min-cover" makes a hub's
    edges cheap to cut, as one row covers many of them. A coarsened graph gets neither.
    """
    fractions = np.asarray(shares) / sum(shares)
    if len(shares) == 1:
        return np.zeros(len(vertices), dtype=np.int32)
    adjacency = _subgraph(graph, vertices)
    is_training = training[vertices]
    is_tiny = len(vertices) < 4 * sum(shares)  # METIS misbehaves on those.
    if is_tiny or not adjacency.num_edges:
        positions = (np.arange(len(vertices)) + 0.5) / max(len(vertices), 1)
        parts = as_ids(np.searchsorted(np.cumsum(fractions), positions))
    else:
        weights = _vertex_weights(graph.degrees(vertices), is_training)
        if adjacency.num_edges <= _MAX_METIS_EDGES:
            parts = _metis(adjacency, weights, fractions, goal=goal)
        else:
            parts = _cut_large(adjacency, weights, fractions)
    _balance_training(adjacency, parts, is_training, fractions)
    return parts


def _subgraph(graph: CsrGraph, vertices: Ids) -> CsrGraph:
    """Return the edges among `vertices`, by their places, and both ways: METIS crashes if not."""
    indptr, indices = graph.indptr, graph.indices
    if len(vertices) < graph.num_vertices:
        inner = CsrGraph(indptr, indices).induced(graph.mask(vertices))
        position = np.zeros(graph.num_vertices, dtype=np.int32)
        position[vertices] = np.arange(len(vertices))
        indptr = np.append(inner.indptr[vertices], inner.num_edges)
        indices = by_blocks(position.take, inner.indices)
    if len(indices) <= _MAX_METIS_EDGES:
        ones = np.ones(len(indices), dtype=np.int8)
        matrix = sparse.csr_array((ones, indices, as_ids(indptr)), shape=(len(vertices),) * 2)
        matrix = matrix.maximum(matrix.T)
        return CsrGraph(matrix.indptr.astype(np.int64), as_ids(matrix.indices))
    from runners.graph.coarsening import looks_symmetric

    if looks_symmetric(indptr, indices):
        return CsrGraph(indptr, indices)
    return CsrGraph.from_edges(indices, rows_of_entries(indptr), len(vertices))


def _vertex_weights(degrees: NDArray[np.int64], is_training: Mask) -> NDArray[np.int64]:
    """Weigh dense work (rows), aggregation (edges) and the loss (training vertices) equally."""
    weights = 1 + degrees / degrees.mean()
    if is_training.mean() > 0.02:  # Fewer would make single vertices too heavy to place well.
        weights += is_training / is_training.mean()
    return np.asarray(np.rint(weights * _WEIGHT_RESOLUTION), dtype=np.int64)


def _cut_large(
    adjacency: CsrGraph, weights: NDArray[np.int64], fractions: NDArray[np.float64]
) -> Ids:
    """Partition a graph too large for METIS: coarsen it, cut the clusters, and refine the cut."""
    from runners.graph.coarsening import CoarseGraph, coarsen, refine  # It loads kernels.

    max_edges = _MAX_METIS_EDGES // 4
    levels, clusters = coarsen(CoarseGraph.of(adjacency, weights), len(fractions), max_edges)
    coarsest = levels[-1].thinned(max_edges)
    parts = _metis(coarsest, levels[-1].weights, fractions, coarsest.data)
    for level, cluster_of in zip(reversed(levels[:-1]), reversed(clusters), strict=True):
        parts = parts[cluster_of]
        refine(level, parts, fractions)
    return parts


def _metis(
    adjacency: CsrGraph | sparse.csr_array,
    weights: NDArray[np.int64],
    fractions: NDArray[np.float64],
    edge_weights: NDArray[np.int64] | None = None,
    goal: str = "min-cut",
) -> Ids:
    objective = {"objtype": pymetis.ObjType.VOL} if goal == "min-volume" else {}
    if goal == "min-cover":
        degrees = np.diff(adjacency.indptr)
        larger = np.maximum(np.repeat(degrees, degrees), degrees[adjacency.indices])
        edge_weights = np.rint(1 + _HUB_DEGREE / larger).astype(np.int64)
    indptr, indices = adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)
    result = pymetis.part_graph(
        len(fractions),
        pymetis.CSRAdjacency(indptr, indices),
        vweights=weights,
        eweights=edge_weights,
        tpwgts=fractions.tolist(),
        recursive=False,
        options=pymetis.Options(seed=1, **objective),
    )
    return as_ids(np.asarray(result.vertex_part))


def _balance_training(
    adjacency: CsrGraph, parts: Ids, is_training: Mask, fractions: NDArray[np.float64]
) -> None:
    """Move surplus training vertices where they cut least. pymetis balances only one weight."""
    fair = fractions * is_training.sum()
    while True:
        counts = np.bincount(parts[is_training], minlength=len(fair))
        surplus = counts - np.ceil(fair * _TRAINING_IMBALANCE).astype(np.int64)
        giver, taker = int(surplus.argmax()), int((fair - counts).argmax())
        if surplus[giver] <= 0:
            return
        movable = where(is_training & (parts == giver))
        pull = (parts == taker).astype(np.int32) - (parts == giver)
        gains = _sums_over_rows(adjacency, movable, pull)
        num_moved = min(surplus[giver], int(np.ceil(fair[taker] - counts[taker])))
        parts[movable[np.argsort(-gains, kind="stable")[:num_moved]]] = taker


def _sums_over_rows(graph: CsrGraph, vertices: Ids, values: Ids) -> NDArray[np.int64]:
    """Return the sum of `values` over each of `vertices` and its neighbours."""
    sums = np.empty(len(vertices), np.int64)
    for block in uneven_blocks(graph.degrees(vertices)):
        edges = graph.neighbours(vertices[block])
        sums[block] = np.add.reduceat(values[edges.sources], edges.indptr[:-1])
    return sums
