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
from runners.blocks.typed_edges import TypedEdges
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
from runners.methods.min_cover.typed_cover import Parts, Reversible, TypedPart, sum_over_cover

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
    crossing: Route
    fan_out: ExchangePlan
    parts: Parts[Adjacency]
    typed_parts: Parts[TypedPart] | None

    def sum_neighbours(self, x: Tensor) -> Tensor:
        forward, backward = partial(self._forward, self.parts), partial(self._backward, self.parts)
        return linear_map(x, forward, backward)

    def sum_relations(
        self, x: Tensor, weights: Tensor, is_mean: bool, onto: Tensor | None = None
    ) -> Tensor:
        assert self.typed_parts is not None
        matrices = Parts(*(part.matrix(is_mean, x.dtype) for part in self.typed_parts))
        total = sum_over_cover(x, weights, matrices, self._forward, self._backward)
        return total if onto is None else onto.add_(total)

    def _forward(self, parts: Parts[Reversible], x: Tensor) -> Tensor:
        halo = self.halo.borrow(x)
        owed = parts.from_halo.add_product(halo, parts.from_local.multiply(x))
        wait = self.crossing.begin(owed)
        total = parts.interior.multiply(x)
        arrived = wait()
        foreign = stacked(halo, arrived, self.fan_out.borrow(arrived))
        return parts.exterior.add_product(foreign, total)

    def _backward(self, parts: Parts[Reversible], gradient: Tensor) -> Tensor:
        foreign = parts.exterior.transposed.multiply(gradient)
        ends = [self.halo.num_halo_rows, len(foreign) - self.fan_out.num_halo_rows]
        halo, arrived, shared = foreign.tensor_split(ends)
        wait = self.crossing.reversed.begin(self.fan_out.give_back(shared, arrived))
        total = parts.interior.transposed.multiply(gradient)
        sent = wait()
        parts.from_local.transposed.add_product(sent, total)
        halo = parts.from_halo.transposed.add_product(sent, halo)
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

    def positions_by_row(self) -> Positions | None:
        """Return the positions in the order of the entries of a matrix of these edges."""
        order = np.argsort(self.rows, kind="stable")
        return None if self.positions is None else self.positions[order]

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
    interior, of_interior, foreign = _output_edges(
        graph, input_ids, len(outputs), is_at_hand, topology.device
    )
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
    entering_edges = _Edges.joined(
        [foreign, _Edges.self_loops(graph, local_places[summed], summed)]
    )
    exterior = matrix(
        entering_edges,
        np.concatenate([foreign_places[foreign.sources], len(halo_ids) + sums]),
        (len(outputs), len(foreign_ids)),
    )
    parts = Parts(
        from_local=sending(owed_local, local_places, len(input_ids)),
        from_halo=sending(owed_halo, foreign_places, len(halo_ids)),
        interior=interior,
        exterior=exterior,
    )
    output_ids, typed_parts = input_ids[: len(outputs)], None
    if view.schema is not None:
        of_owed = owed_local.positions_by_row(), owed_halo.positions_by_row()
        positions = Parts(*of_owed, of_interior, entering_edges.positions_by_row())
        typed_parts = _typed_parts(view, output_ids, parts, positions)
    degrees = graph.weighted_degrees(input_ids)
    return CoverBlock(
        inputs=Rows.of(input_ids, outputs.num_targets, topology),
        outputs=outputs,
        degrees=degrees,
        num_kept=degrees[: len(outputs)],
        halo=halo,
        crossing=Route(topology, _counts(leaving.receivers), _counts(arriving.senders)),
        fan_out=fan_out,
        parts=parts,
        typed_parts=typed_parts,
        typed_edges=_edges_with_features(view, output_ids, topology.device),
    )


def _typed_parts(
    view: View, output_ids: Ids, parts: Parts[Adjacency], positions: Parts[Positions | None]
) -> Parts[TypedPart]:
    """Only the interior has vertices' own self-loops. The others pass a row on as it is."""
    schema = view.schema
    assert schema is not None
    of_types = len(schema.relations) + schema.type_of(output_ids)
    passing = len(schema.relations) + len(schema.types)
    of_loops = Parts(passing, passing, of_types, passing)
    arguments = zip(parts, positions, of_loops, strict=True)
    return Parts(*(TypedPart(view.graph, *of_part) for of_part in arguments))


def _edges_with_features(view: View, output_ids: Ids, device: torch.device) -> TypedEdges | None:
    """Every host has all edges' features, so a worker sums those of its outputs by itself."""
    if not any(features.shape[1] for features in view.edge_features):
        return None
    graph, edges = view.graph, view.graph.neighbours(output_ids)
    positions = edges.positions()
    arrays = edges.indptr, edges.sources, graph.weights_at(positions)
    return TypedEdges.of_arrays(view, output_ids, arrays, graph.num_vertices, positions, device)


def _output_edges(
    graph: CsrGraph, input_ids: Ids, num_outputs: int, is_at_hand: Mask, device: torch.device
) -> tuple[Adjacency, Positions | None, _Edges]:
    """Return the edges among this worker's rows with their positions, and those from other rows
    that it can read."""
    output_ids, is_input = input_ids[:num_outputs], graph.mask(input_ids)
    (indptr, columns), (rows, sources) = split_edges(graph, output_ids, input_ids, is_at_hand)
    positions = _positions(graph, output_ids, is_input)
    interior = Adjacency(indptr, columns, len(input_ids), device, graph.weights_at(positions))
    foreign = _Edges(rows, sources, _positions(graph, output_ids, is_at_hand & ~is_input))
    return interior, positions, foreign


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
