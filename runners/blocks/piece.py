"""A worker's piece of the graph, for a model that was written for a whole graph.

Such a model keeps one set of rows from its input to its output. Here those are the worker's own
vertices, those that it computes for its server, their neighbours, and a few *stand-ins* for the
rest of the graph. Every edge of a real row is there, with a stand-in at its far end if need be, so
degrees are the whole graph's.

A propagation is right for the first rows only. Its *level* says how many, and fetches the other
rows that later propagations read. Each level reads only rows that all earlier ones made right,
so a model may join any of its earlier results with later ones.

A model that takes a tensor per type has a *group* of rows for each, with stand-ins and levels of
its own, and a list of edges per relation. No two groups or lists are equally long, and none is as
long as a width of the model. So a dimension's length tells what it runs over.
"""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import count as counting
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Rows
from runners.blocks.layout import arranged, holders_among
from runners.blocks.piece_edges import (
    EdgeList,
    PieceEdges,
    edges_of,
    padding_relations,
    places_among,
    present_relations,
)
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.topology import Topology
from runners.datasets.loaded import View
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import upload


def filler(like: Tensor) -> Tensor:
    """Return a row for the places that nothing reads.

    Their gradients are zero, but zero times infinity is not. So it is a row that a model can divide
    by, normalise, and take the logarithm of.
    """
    return torch.linspace(0.25, 0.75, like.shape[1], dtype=like.dtype, device=like.device)


@dataclass(frozen=True)
class PieceLevel:
    num_computed: int
    exchange: ExchangePlan | None = None
    halo: Tensor | None = None
    """Where the rows that the exchange fetches go."""

    def complete(self, computed: Tensor, num_rows: int) -> Tensor:
        """Extend `computed` [num_computed, width] to all of the piece's rows."""
        count, exchange, halo = self.num_computed, self.exchange, self.halo

        def extended(rows: Tensor) -> Tensor:
            result = rows.new_empty(num_rows, rows.shape[1])
            result[:count], result[count:] = rows, filler(rows)
            if exchange is not None and halo is not None:
                result.index_copy_(0, halo, exchange.borrow(result[:count]))
            return result

        def gathered(gradient: Tensor) -> Tensor:
            if exchange is None or halo is None or exchange.is_empty:
                return gradient[:count]
            local = gradient[:count].clone(memory_format=torch.contiguous_format)
            return exchange.give_back(gradient.index_select(0, halo), local)

        return linear_map(computed, extended, gathered)


@dataclass(frozen=True)
class PieceForm:
    """How a model takes a graph."""

    taken: Set[int] | None
    """The model's widths. None for the graph as it is, with no stand-ins."""
    is_by_type: bool = False
    """Whether each type has its own rows, and each relation its own edges."""

    def members(self, view: View, vertices: Ids) -> list[Ids]:
        """Return for each group the places of those of `vertices` that belong to it."""
        if not (view.schema and self.is_by_type):
            return [np.arange(len(vertices), dtype=np.int32)]
        types = view.schema.type_of(vertices)
        return [where(types == number) for number in range(len(view.schema.types))]


@dataclass(frozen=True)
class RowGroup:
    """The rows of one tensor of the model's: of one type, or of all vertices."""

    ids: Tensor
    """Global vertex ids."""
    num_local: int
    levels: Sequence[PieceLevel]
    """One for each hop. The last also serves all later ones."""
    places: Tensor | None
    """Each row's place among the piece's inputs; None if it has them all."""

    def __len__(self) -> int:
        return len(self.ids)

    def level(self, hop: int) -> PieceLevel:
        return self.levels[min(hop, len(self.levels) - 1)]


@dataclass(frozen=True)
class Piece:
    """What a plain model runs on, in place of blocks."""

    inputs: Rows
    """All of its rows."""
    outputs: Rows
    """The worker's own vertices."""
    groups: Sequence[RowGroup]
    edges: Sequence[EdgeList]
    vertices: Ids
    """The ids of the rows that are no stand-ins."""
    types: Tensor | None
    """In a typed graph, the type of each of its rows."""
    memo: dict[str, Any] = field(default_factory=dict)
    """What a model derives from these edges and keeps between its calls."""

    @classmethod
    def of(
        cls,
        view: View,
        vertices: Ids,
        num_local: int,
        edges: PieceEdges,
        form: PieceForm,
        topology: Topology,
        levels_of: Callable[[Ids], list[PieceLevel]] = lambda members: [PieceLevel(len(members))],
    ) -> "Piece":
        """Add stand-ins, and edges among them, until every length is unlike all others.

        `levels_of` gets the places of a group's members.
        """
        taken, members = set(form.taken or ()), form.members(view, vertices)
        is_present = present_relations(view)
        groups, stand_ins, device = [], [], topology.device
        for places in members:
            length = len(places)
            if form.taken is not None:
                length = next(size for size in counting(length + 2) if size not in taken)
            taken.add(length)
            stand_ins.append(range(len(places), length))
            ids = np.pad(vertices[places].astype(np.int64), (0, len(stand_ins[-1])))
            among = np.pad(places, (0, len(stand_ins[-1])), constant_values=len(vertices))
            group = RowGroup(
                ids=upload(ids, device),
                num_local=int(np.searchsorted(places, num_local)),
                levels=levels_of(places),
                places=upload(among.astype(np.int64), device) if form.is_by_type else None,
            )
            groups.append(group)

        def listed(edges: PieceEdges, relations: range, ends: tuple[int, int]) -> EdgeList:
            targets, added = groups[ends[1]], np.empty(0, np.int64)
            is_listed = np.isin(np.arange(len(is_present)), relations) & is_present
            # A relation with no edges at all stays so, as a model may ask.
            if form.taken is not None and is_listed.any():
                counts = np.array([len(edges.sources)])
                if edges.relations is not None:
                    counts = np.bincount(edges.relations, minlength=len(is_present))

                def is_free(size: int) -> bool:  # Layers add self-loops.
                    return taken.isdisjoint((size, size + len(targets)))

                least = len(stand_ins[ends[1]])
                added = padding_relations(counts, is_listed, least, len(targets), is_free)
                size = len(edges.sources) + len(added)
                taken.update((size, size + len(targets)))
            features = edges.features(view, relations)
            edges = replace(edges, relations=None) if form.is_by_type else edges
            at_ends = stand_ins[ends[0]], stand_ins[ends[1]]
            return EdgeList.of(edges, features, ends, at_ends, added, targets.num_local, device)

        if view.schema and form.is_by_type:
            edges = _within_groups(edges, members)
            lists = [
                listed(edges.in_relation(r), range(r, r + 1), (of.source, of.target))
                for r, of in enumerate(view.schema.relations)
            ]
        else:
            lists = [listed(edges, range(len(is_present)), (0, 0))]
        inputs = np.pad(vertices, (0, len(stand_ins[0])))
        rows = [Rows.of(part, num_local, topology) for part in (inputs, inputs[:num_local])]
        types = upload(view.schema.type_of(inputs), device) if view.schema else None
        return cls(rows[0], rows[1], groups, lists, vertices, types)

    @classmethod
    def whole(cls, view: View, form: PieceForm) -> "Piece":
        """Return the piece, on the host, of a worker that owns all of the view's vertices."""
        vertices, alone = where(view.owners >= 0), Topology(0, [1], torch.device("cpu"))
        return cls.of(view, vertices, len(vertices), edges_of(view.graph, vertices), form, alone)

    def padded(self, features: Tensor) -> Tensor:
        """Return a row for each of the piece's, starting with `features`."""
        return PieceLevel(len(features)).complete(features, len(self.inputs))


def lay_out_piece(view: View, topology: Topology, local: Ids, depth: int, form: PieceForm) -> Piece:
    """Return the piece of the worker whose vertices are `local`, in that order. Collective.

    Its server holds the features of `depth` hops, at least one, so nothing crosses servers after
    the first `depth - 1` of them. The server's workers share that work as under `flx`.
    """
    graph, owners, near = view.graph, view.owners, topology.server_ranks
    held, counts = local, [len(local)]
    if depth > 1:
        distances = graph.distances(where((owners >= near.start) & (owners < near.stop)), depth - 1)
        for hop in range(1, depth):
            ring = where(distances == hop)
            ring = ring[holders_among(ring, owners[ring], near) == topology.rank]
            held = np.concatenate([held, arranged(view, ring)])
            counts.insert(0, len(held))

    def others(num_readers: int, num_computed: int) -> Ids:
        is_read = graph.mask(graph.neighbours(held[:num_readers]).sources)
        is_read[held[:num_computed]] = False
        return where(is_read)

    vertices = as_ids(np.concatenate([held, others(len(held), len(held))]))
    wanted_after = [
        others(counts[min(hop + 1, depth - 1)], count) for hop, count in enumerate(counts)
    ]

    def levels_of(members: Ids) -> list[PieceLevel]:
        rows, levels = places_among(graph, vertices[members]), []
        for hop, count in enumerate(counts):
            computed = vertices[members[members < count]]
            wanted = wanted_after[hop][rows[wanted_after[hop]] >= 0]
            ranks = near if hop < depth - 1 else topology.ranks
            holders = holders_among(wanted, owners[wanted], ranks)
            exchange, halo = plan_exchange(topology, computed, wanted, holders, ranks)
            places = upload(rows[halo].astype(np.int64), topology.device)
            levels.append(PieceLevel(len(computed), exchange, places))
        return levels

    return Piece.of(
        view, vertices, len(local), edges_of(graph, vertices), form, topology, levels_of
    )


def _within_groups(edges: PieceEdges, members: list[Ids]) -> PieceEdges:
    """Return `edges` with each end as its row in its group."""
    rows = np.full(sum(map(len, members)) + 1, -1, np.int32)  # The last entry keeps -1 as it is.
    for places in members:
        rows[places] = np.arange(len(places))
    return replace(edges, sources=rows[edges.sources], targets=rows[edges.targets])
