"""The vertices that `runners.sampling.subgraphs` chooses, as masks on a device, with no wait."""

import torch
from torch import Tensor

from runners.base.keys import keyed_hash, make_key
from runners.sampling.server_graph import ServerGraph


def random_walks(graph: ServerGraph, roots: Tensor, length: int, key: int) -> Tensor:
    """Return the vertices on one random walk from each of the listed `roots`."""
    streams = keyed_hash(graph.ids[roots], key)
    vertices, visited = roots, graph.mask(roots)
    for step in range(length):
        degrees = graph.lengths[vertices] - 1
        offsets = 1 + ((keyed_hash(step, streams) * degrees) >> 32)
        offsets = torch.where(degrees > 0, offsets, 0)  # A dead end keeps the walk, by its loop.
        vertices = graph.matrix.indices[graph.starts[vertices] + offsets].long()
        visited.index_fill_(0, vertices, True)
    return visited


class Expansion:
    """Expansion-aware sampling around the mask `inside`. Building it waits for the device."""

    def __init__(self, graph: ServerGraph, inside: Tensor) -> None:
        self._graph, self._inside = graph, inside
        # Only an edge from outside can ever admit a vertex.
        edges = (~inside[graph.matrix.indices]).nonzero().squeeze(1)
        self._sources = graph.matrix.indices[edges].long()
        self._rows = torch.searchsorted(graph.starts, edges, right=True) - 1
        firsts = torch.searchsorted(self._rows, self._rows)
        self._places_in_row = torch.arange(len(edges), device=graph.device) - firsts

    def members(self, hops: int, fanout: int, key: int) -> Tensor:
        graph, chosen, frontier = self._graph, self._inside, self._inside
        for hop in range(hops):
            sources = self._sources
            is_admitted = frontier[self._rows] & ~chosen[sources]
            if fanout >= 0:
                ranks = self._ranks(chosen, make_key(key, hop))[sources]
                ranks = torch.where(is_admitted, ranks, len(graph))
                order = (self._rows * (len(graph) + 1) + ranks).argsort()
                sources = sources[order]
                is_admitted = is_admitted[order] & (self._places_in_row < fanout)
            frontier = graph.mask(torch.where(is_admitted, sources, graph.spare))
            chosen = chosen | frontier
        return chosen

    def _ranks(self, chosen: Tensor, key: int) -> Tensor:
        """Rank the vertices by their number of neighbours that are not `chosen`, highest first."""
        graph = self._graph
        num_open = graph.whole_lengths - graph.count_neighbours(chosen)
        priorities: Tensor = (num_open << 32) | keyed_hash(graph.ids, key)
        return priorities.argsort(descending=True).argsort()
