"""A layer in which only the minimum cover of the cut edges crosses between servers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runners.base.mapped import release_pages
from runners.blocks.block import Block, Rows
from runners.blocks.needs import Needs
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.route import Route
from runners.comm.topology import Topology
from runners.datasets.loaded import View
from runners.graph.cover import Crossings
from runners.graph.csr import SELF_LOOP, CsrGraph, Ids, Mask, Positions, where
from runners.graph.splitting import split_edges
from runners.kernels.adjacency import Adjacency, from_entries
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import stacked

_ABSENT = -1


@dataclass(frozen=True)
class CoverBlock(Block):
    """Forward, a worker

    1. borrows its `halo` from the workers of its own server,
    2. forms the rows and partial sums that it owes other servers, and sends them on `crossing`,
    3. sums its interior edges while those travel,
    4. shares the rows that arrived with its server's other readers, by `fan_out`,
    5. adds the edges from the halo, the arrived rows and the shared ones.

    Backward is the transpose of each step, in the opposite order.
    """

    halo: ExchangePlan
    from_local: Adjacency
    from_halo: Adjacency
    crossing: Route
    interior: Adjacency
    fan_out: ExchangePlan
    exterior: Adjacency

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return linear_map(x, self._forward, self._backward)

    def _forward(self, x: Tensor) -> Tensor:
        halo = self.halo.borrow(x)
        owed = self.from_halo.add_product(halo, self.from_local.multiply(x))
        wait = self.crossing.begin(owed)
        total = self.interior.multiply(x)
        arrived = wait()
        foreign = stacked(halo, arrived, self.fan_out.borrow(arrived))
        return self.exterior.add_product(foreign, total)

    def _backward(self, gradient: Tensor) -> Tensor:
        foreign = self.exterior.transposed.multiply(gradient)
        ends = [self.halo.num_halo_rows, len(foreign) - self.fan_out.num_halo_rows]
        halo, arrived, shared = foreign.tensor_split(ends)
        wait = self.crossing.reversed.begin(self.fan_out.give_back(shared, arrived))
        total = self.interior.transposed.multiply(gradient)
        sent = wait()
        self.from_local.transposed.add_product(sent, total)
        halo = self.from_halo.transposed.add_product(sent, halo)
        return self.halo.give_back(halo, total)


@dataclass(frozen=True)
class _Edges:
    """Each edge's row, the vertex that it reads, and its position if the graph `has_edge_data`."""

    rows: Ids
    sources: Ids
    positions: Positions | None

    @classmethod
    def self_loops(cls, graph: CsrGraph, rows: Ids, vertices: Ids) -> "_Edges":
        """Return edges by which `rows` take `vertices` as they are."""
        positions = np.full(len(rows), SELF_LOOP, np.int64) if graph.has_edge_data else None
        return cls(rows, vertices, positions)

    @classmethod
    def joined(cls, parts: Sequence["_Edges"]) -> "_Edges":
        positions = [part.positions for part in parts if part.positions is not None]
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.sources for part in parts]),
            np.concatenate(positions) if positions else None,
        )

    def __getitem__(self, kept: Mask) -> "_Edges":
        positions = None if self.positions is None else self.positions[kept]
        return _Edges(self.rows[kept], self.sources[kept], positions)


def cover_block(
    view: View, topology: Topology, needs: Needs, hop: int, input_ids: Ids, outputs: Rows
) -> CoverBlock:
    """Build the block whose `outputs` are the first of `input_ids`. Collective over the server."""
    graph, rank, ranks = view.graph, topology.rank, topology.server_ranks
    holders = needs.holders(hop, topology.server)
    is_inside = (holders >= ranks.start) & (holders < ranks.stop)
    crossings = needs.crossings(hop, rank)
    leaving = crossings[crossings.senders == rank].in_order()
    arriving = crossings[crossings.receivers == rank].in_order()
    owed = _owed_edges(view, topology, crossings, leaving, partial(needs.copies, hop + 1))
    is_local = holders[owed.sources] == rank
    owed_local, owed_halo = owed[is_local], owed[~is_local]

    # The rank of this server at which each row from another server arrives.
    receivers = np.full(len(holders), _ABSENT, dtype=np.int32)
    entering = crossings[np.isin(crossings.receivers, ranks) & ~crossings.is_sum]
    receivers[entering.vertices] = entering.receivers
    # Edges from the rows that this server neither holds nor receives are in partial sums.
    is_at_hand = (is_inside | (receivers != _ABSENT)) & (holders != rank)
    interior, foreign = _output_edges(graph, input_ids, len(outputs), is_at_hand, topology.device)
    release_pages(graph.indices)

    is_read = graph.mask(np.concatenate([foreign.sources, owed_halo.sources]))
    wanted = where(is_read & is_inside)
    halo, halo_ids = plan_exchange(topology, input_ids, wanted, holders[wanted], ranks)
    wanted = where(is_read & ~is_inside & (receivers != rank))
    arrived_ids = np.where(arriving.is_sum, _ABSENT, arriving.vertices)
    fan_out, shared_ids = plan_exchange(topology, arrived_ids, wanted, receivers[wanted], ranks)

    local_places = _places(input_ids, len(holders))
    foreign_ids = np.concatenate([halo_ids, arrived_ids, shared_ids])
    foreign_places = _places(foreign_ids, len(holders))

    def matrix(edges: _Edges, columns: Ids, shape: tuple[int, int]) -> Adjacency:
        weights = graph.weights_at(edges.positions)
        return from_entries(edges.rows, columns, shape, topology.device, weights)

    def sending(edges: _Edges, places: Ids, num_columns: int) -> Adjacency:
        return matrix(edges, places[edges.sources], (len(leaving), num_columns))

    # A partial sum that arrives is already weighted, so its vertex adds it as it is.
    sums = where(arriving.is_sum)
    summed = arriving.vertices[sums]
    exterior = matrix(
        _Edges.joined([foreign, _Edges.self_loops(graph, local_places[summed], summed)]),
        np.concatenate([foreign_places[foreign.sources], len(halo_ids) + sums]),
        (len(outputs), len(foreign_ids)),
    )
    degrees = graph.weighted_degrees(input_ids)
    return CoverBlock(
        inputs=Rows.of(input_ids, outputs.num_targets, topology),
        outputs=outputs,
        degrees=degrees,
        num_kept=degrees[: len(outputs)],
        halo=halo,
        from_local=sending(owed_local, local_places, len(input_ids)),
        from_halo=sending(owed_halo, foreign_places, len(halo_ids)),
        crossing=Route(topology, _counts(leaving.receivers), _counts(arriving.senders)),
        interior=interior,
        fan_out=fan_out,
        exterior=exterior,
    )


def _output_edges(
    graph: CsrGraph, input_ids: Ids, num_outputs: int, is_at_hand: Mask, device: torch.device
) -> tuple[Adjacency, _Edges]:
    """Return the edges among this worker's rows, and those from other rows that it can read."""
    output_ids, is_input = input_ids[:num_outputs], graph.mask(input_ids)
    (indptr, columns), (rows, sources) = split_edges(graph, output_ids, input_ids, is_at_hand)
    weights = graph.weights_at(_positions(graph, output_ids, is_input))
    interior = Adjacency(indptr, columns, len(input_ids), device, weights)
    return interior, _Edges(rows, sources, _positions(graph, output_ids, is_at_hand & ~is_input))


def _owed_edges(
    view: View,
    topology: Topology,
    crossings: Crossings,
    leaving: Crossings,
    copies_of: Callable[[int], Ids],
) -> _Edges:
    """Return the edges behind each `leaving` row. A sum skips the rows that its receiver has."""
    graph, server_of = view.graph, topology.server_of
    is_inside = (view.owners >= 0) & (server_of[view.owners] == topology.server)
    whole = where(~leaving.is_sum)
    parts = [_Edges.self_loops(graph, whole, leaving.vertices[whole])]
    sent = crossings[is_inside[crossings.vertices] & ~crossings.is_sum]
    servers = server_of[leaving.receivers]
    for server in np.unique(servers[leaving.is_sum]).tolist():
        is_summed = is_inside.copy()
        is_summed[sent.vertices[server_of[sent.receivers] == server]] = False
        is_summed[copies_of(server)] = False
        sums = where(leaving.is_sum & (servers == server))
        vertices = leaving.vertices[sums]
        _, (rows, sources) = split_edges(graph, vertices, vertices[:0], is_summed)
        parts.append(_Edges(sums[rows], sources, _positions(graph, vertices, is_summed)))
    return _Edges.joined(parts)


def _positions(graph: CsrGraph, vertices: Ids, is_source: Mask) -> Positions | None:
    """Return the positions of the edges from `is_source` into `vertices`, in the graph's order."""
    if not graph.has_edge_data:
        return None
    edges = graph.neighbours(vertices)
    positions = edges.positions()
    assert positions is not None
    return positions[is_source[edges.sources]]


def _places(ids: Ids, num_vertices: int) -> Ids:
    places = np.full(num_vertices, _ABSENT, dtype=np.int32)
    present = where(ids != _ABSENT)
    places[ids[present]] = present
    return places


def _counts(peers: Ids) -> dict[int, int]:
    ranks, counts = np.unique(peers, return_counts=True)
    return dict(zip(ranks.tolist(), counts.tolist(), strict=True))
