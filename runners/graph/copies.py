"""Which of other servers' rows a server computes itself, chosen by one minimum cut.

A remote row that a layer reads is either fetched or computed. A computed row, a *copy*, needs its
own row and its neighbours' from the layer below. One of the server's own vertices may instead get
one partial sum for all of its neighbours on another server. The source's side of the cut holds

- a node for each remote row that is at hand, with an arc of the cost of a fetch to
- a node for each row that is computed, with an arc of the cost of that work to the sink, and
- a node for each partial sum that is not sent, with an arc of the cost of a fetch from the source.

Unlimited arcs say what each choice needs. NeutronStar (Wang et al., 2022) chooses greedily.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from runners.graph.csr import CsrGraph, Ids, Mask, as_ids, where
from runners.graph.splitting import split_edges

EDGES_PER_ROW = 32
"""A row's dense work takes about as long as summing this many edges."""

_UNLIMITED = 2**30
_SOURCE, _SINK = 0, 1


def choose_copies(
    graph: CsrGraph, servers: Ids, server: int, outputs: Sequence[Ids], fetch_cost: int
) -> list[Ids]:
    """Return, per layer, the remote input rows that `server` computes. They grow downward.

    `outputs` are its own vertices that each layer computes. Both lists start at the top layer, and
    the inputs of the layer below the last cost nothing. A row or a sum that crosses costs as much
    as the dense work of `fetch_cost` rows.
    """
    network = _Network()
    layers = []
    fetch = fetch_cost * EDGES_PER_ROW
    is_remote = servers != server
    num_servers = int(servers.max()) + 1
    nodes_of = np.empty(graph.num_vertices, dtype=np.int32)
    nothing = np.empty(0, dtype=np.int32)
    above, computed_above = nothing, nothing  # The layer above's possible copies, and their nodes.
    for hop, local in enumerate(outputs):
        _, (rows, sources) = split_edges(graph, local, nothing, is_remote)
        _, (readers, read) = split_edges(graph, above, nothing, is_remote)
        wanted = where(graph.mask(sources) | graph.mask(read))
        costs = EDGES_PER_ROW + graph.degrees(wanted)
        is_cheap = costs < fetch  # No other row is ever computed, so it needs no arcs.
        if hop == len(outputs) - 1:  # Computing a row needs nothing, so one node does for both.
            at_hand = network.add_nodes(-np.minimum(costs, fetch))
            computed = at_hand[is_cheap]
        else:
            at_hand = network.add_nodes(np.where(is_cheap, 0, -fetch))
            computed = network.add_nodes(-costs[is_cheap])
            network.add_arcs(at_hand[is_cheap], computed, fetch)
        nodes_of[wanted] = at_hand
        # There is one partial sum for each row and each server that has some of its sources.
        sum_keys = rows.astype(np.int64) * num_servers + servers[sources]
        distinct, sum_of = np.unique(sum_keys, return_inverse=True)
        sums = network.add_nodes(np.full(len(distinct), fetch))
        network.add_arcs(sums[sum_of], nodes_of[sources])
        # A layer's output rows are among its input rows, so a copy is one in all layers below.
        heads = nodes_of[read]
        heads[read == above[readers]] = computed[np.searchsorted(wanted[is_cheap], above)]
        network.add_arcs(computed_above[readers], heads)
        above, computed_above = wanted[is_cheap], computed
        layers.append((above, computed))
    is_chosen = network.source_side()
    return [cheap[is_chosen[computed]] for cheap, computed in layers]


class _Network:
    def __init__(self) -> None:
        self._size = 2
        self._arcs: list[tuple[np.ndarray, ...]] = []

    def add_nodes(self, supplies: np.ndarray) -> Ids:
        """A positive supply is an arc from the source, and a negative one an arc to the sink."""
        nodes = as_ids(self._size + np.arange(len(supplies)))
        self._size += len(nodes)
        self.add_arcs(_SOURCE, nodes[supplies > 0], supplies[supplies > 0])
        self.add_arcs(nodes[supplies < 0], _SINK, -supplies[supplies < 0])
        return nodes

    def add_arcs(
        self, tails: Ids | int, heads: Ids | int, capacities: np.ndarray | int = _UNLIMITED
    ) -> None:
        self._arcs.append(tuple(map(as_ids, np.broadcast_arrays(tails, heads, capacities))))

    def source_side(self) -> Mask:
        """Return the smallest source's side of a minimum cut.

        It is the same for every maximum flow, so hosts agree on it without talking.
        """
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow  # Slow to import.

        tails, heads, capacities = map(np.concatenate, zip(*self._arcs, strict=True))
        self._arcs.clear()
        network = sparse.csr_array((capacities, (tails, heads)), (self._size,) * 2)
        room = network - maximum_flow(network, _SOURCE, _SINK).flow
        is_reached = np.zeros(self._size, dtype=bool)
        is_reached[breadth_first_order(room, _SOURCE, return_predecessors=False)] = True
        return is_reached
