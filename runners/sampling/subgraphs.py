"""Samplers that choose vertices, on whose induced subgraph every layer then runs."""

from functools import cached_property

import numpy as np

from runners.base.keys import keyed_hash, make_key
from runners.compiling.jit import IDS, INDPTR, INT, MASK, compiled, compiled_hash
from runners.graph.csr import SELF_LOOP, CsrGraph, Ids, InEdges, Mask, Offsets, Positions, where


class InducedSubgraph:
    """The edges between `members`. Ids and positions stay those of the whole graph."""

    def __init__(self, graph: CsrGraph, members: Mask) -> None:
        self._graph, self._members = graph, members
        self._subgraph = graph.without_edge_data().induced(members)

    def neighbours(self, vertices: Ids) -> InEdges:
        edges = self._subgraph.neighbours(vertices)

        def positions() -> Positions | None:
            if not self._graph.has_edge_data:
                return None
            in_graph = self._positions[self._subgraph.row_positions(vertices)]
            row_starts = edges.indptr[:-1] - np.arange(len(vertices))
            return np.insert(in_graph, row_starts, SELF_LOOP)

        return InEdges(edges.indptr, edges.sources, positions)

    @cached_property
    def _positions(self) -> Positions:
        return np.flatnonzero(self._graph.is_between(self._members))


def random_walks(graph: CsrGraph, roots: Ids, length: int, key: int) -> Mask:
    """Return the vertices on one random walk from each root (GraphSAINT, Zeng et al., 2020)."""
    return _walk(graph.indptr, graph.indices, roots, length, key)


def expand(graph: CsrGraph, inside: Mask, hops: int, fanout: int, key: int) -> Mask:
    """Return `inside` and the vertices that expansion-aware sampling (Song et al., 2024) adds.

    In each hop, every vertex of the frontier admits at most `fanout` (-1: all) neighbours that
    were not yet chosen. It prefers those with the most edges to vertices not yet chosen.
    """
    chosen, frontier = inside.copy(), where(inside)
    limit = graph.num_vertices if fanout < 0 else fanout
    for hop in range(hops):
        tie_breaks = keyed_hash(np.arange(graph.num_vertices), make_key(key, hop))
        frontier = where(_admit(graph.indptr, graph.indices, chosen, frontier, limit, tie_breaks))
        if len(frontier) == 0:
            break
        chosen[frontier] = True
    return chosen


@compiled((INDPTR, IDS, IDS, INT, INT))
def _walk(indptr: Offsets, indices: Ids, roots: Ids, length: int, key: int) -> Mask:
    visited = np.zeros(len(indptr) - 1, np.bool_)
    for root in roots:
        vertex, stream = root, compiled_hash(root, key)
        visited[root] = True
        for step in range(length):
            degree = indptr[vertex + 1] - indptr[vertex]
            if degree == 0:
                break
            vertex = indices[indptr[vertex] + ((compiled_hash(step, stream) * degree) >> 32)]
            visited[vertex] = True
    return visited


@compiled((INDPTR, IDS, MASK, IDS, INT, INDPTR))
def _admit(
    indptr: Offsets, indices: Ids, chosen: Mask, frontier: Ids, limit: int, tie_breaks: Offsets
) -> Mask:
    admitted = np.zeros(len(chosen), np.bool_)
    priorities = np.full(len(chosen), -1, np.int64)
    candidates = np.empty(len(chosen), np.int32)
    for vertex in frontier:
        count = 0
        for other in indices[indptr[vertex] : indptr[vertex + 1]]:
            is_repeat = count > 0 and candidates[count - 1] == other  # As in typed graphs.
            if not (chosen[other] or is_repeat):
                candidates[count] = other
                count += 1
        picked = candidates[:count]
        if count > limit:
            for other in picked:
                if priorities[other] < 0:
                    num_open = 0
                    for edge in range(indptr[other], indptr[other + 1]):
                        num_open += not chosen[indices[edge]]
                    priorities[other] = (num_open << 32) | tie_breaks[other]
            picked = picked[np.argsort(priorities[picked])[count - limit :]]
        for other in picked:
            admitted[other] = True
    return admitted
