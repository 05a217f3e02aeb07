"""A worker's piece of the graph, for a model that was written for a whole graph.

Such a model keeps one set of rows from its input to its output. Here those are the worker's own
vertices, those that it computes for its server, their neighbours, and a few *stand-ins* for the
rest of the graph. Every edge of a real row is there, with a stand-in at its far end if need be, so
degrees are the whole graph's.

A propagation is right for the first rows only. Its *level* says how many, and fetches the other
rows that later propagations read. Each level reads only rows that all earlier ones made right,
so a model may join any of its earlier results with later ones.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base.mapped import release_pages
from runners.blocks.block import Rows
from runners.blocks.layout import arranged, holders_among
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.topology import Topology
from runners.datasets.loaded import View
from runners.graph.csr import CsrGraph, Ids, as_ids, where
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import upload

_EDGES_AT_ONCE = 1 << 18

PieceEdges = tuple[Ids, Ids, NDArray[Any] | None]
"""Sources, targets and weights. A negative end is a vertex that has no row."""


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
class Piece:
    """What a plain model runs on, in place of blocks."""

    inputs: Rows
    """All of its rows."""
    outputs: Rows
    """The worker's own vertices."""
    edge_index: Tensor
    """[2, edges], sorted by target."""
    edge_weight: Tensor | None
    levels: Sequence[PieceLevel]
    """One for each propagation. The last also serves all later ones."""
    vertices: Ids
    """The ids of the rows that are no stand-ins."""
    memo: dict[str, Any] = field(default_factory=dict)
    """What a model derives from these edges and keeps between its calls."""

    @classmethod
    def of(
        cls,
        vertices: Ids,
        num_local: int,
        edges: PieceEdges,
        levels: Sequence[PieceLevel],
        topology: Topology,
        taken: Container[int],
    ) -> "Piece":
        """Add stand-ins, and edges among them, until no count of rows or edges is in `taken`.

        Those are the model's widths. So a size tells whether a dimension runs over vertices.
        """
        sources, targets, weights = edges
        first, num_rows = len(vertices), len(vertices) + 2
        while num_rows in taken:
            num_rows += 1
        ring, size = np.arange(first, num_rows), len(sources) + num_rows - first
        while size in taken or size + num_rows in taken or size == num_rows:
            size += 1
        ring = np.sort(np.resize(ring, size - len(sources)))
        index = np.empty((2, size), np.int64)
        index[0, : len(sources)], index[1, : len(sources)] = sources, targets
        index[0, len(sources) :] = np.where(ring == first, num_rows, ring) - 1
        index[1, len(sources) :] = ring
        index[index < 0] = first
        if weights is not None:
            weights = np.concatenate([weights, np.ones(len(ring), weights.dtype)])
        ids = np.concatenate([vertices, np.zeros(num_rows - first, np.int32)])
        inputs, outputs = (
            Rows.of(vertex_ids, num_local, topology) for vertex_ids in (ids, ids[:num_local])
        )
        device = topology.device
        on_device = upload(index, device), None if weights is None else upload(weights, device)
        return cls(inputs, outputs, *on_device, levels, vertices)

    @classmethod
    def whole(
        cls, graph: CsrGraph, vertices: Ids, device: torch.device, taken: Container[int]
    ) -> "Piece":
        """Return the piece of a worker that owns `vertices`, among which all edges lie."""
        edges, alone = edges_of(graph, vertices), Topology(0, [1], device)
        return cls.of(vertices, len(vertices), edges, [PieceLevel(len(vertices))], alone, taken)

    def level(self, index: int) -> PieceLevel:
        return self.levels[min(index, len(self.levels) - 1)]

    def padded(self, features: Tensor) -> Tensor:
        """Return a row for each of the piece's, starting with `features`."""
        return PieceLevel(len(features)).complete(features, len(self.inputs))


def lay_out_piece(
    view: View, topology: Topology, local: Ids, depth: int, taken: Container[int]
) -> Piece:
    """Return the piece of the worker whose vertices are `local`, in that order. Collective.

    Its server holds the features of `depth` hops, at least one, so nothing crosses servers after
    the first `depth - 1` propagations. The server's workers share that work as under `flx`.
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
    positions, levels = _positions(graph, vertices), []
    for index, count in enumerate(counts):
        wanted = others(counts[min(index + 1, depth - 1)], count)
        ranks = near if index < depth - 1 else topology.ranks
        holders = holders_among(wanted, owners[wanted], ranks)
        exchange, halo = plan_exchange(topology, held[:count], wanted, holders, ranks)
        places = upload(positions[halo].astype(np.int64), topology.device)
        levels.append(PieceLevel(count, exchange, places))
    return Piece.of(vertices, len(local), edges_of(graph, vertices), levels, topology, taken)


def edges_of(graph: CsrGraph, vertices: Ids) -> PieceEdges:
    """Return every edge with an end among `vertices`, by their places, sorted by target."""
    positions, inward = _positions(graph, vertices), graph.select(vertices)
    sources, weights = [positions[inward.indices]], list[Any]([inward.weights])
    targets = [np.repeat(np.arange(len(vertices), dtype=np.int32), np.diff(inward.indptr))]
    outside = where(positions < 0)
    total = np.cumsum(graph.degrees(outside))
    steps = np.arange(_EDGES_AT_ONCE, total[-1] if len(total) else 0, _EDGES_AT_ONCE)
    for rows in np.split(outside, np.searchsorted(total, steps)):
        outward = graph.select(rows)
        ends = positions[outward.indices]
        sources.append(ends[ends >= 0])
        targets.append(np.full_like(sources[-1], -1))
        weights.append(None if outward.weights is None else outward.weights[ends >= 0])
    release_pages(graph.indices)
    joined = None if graph.weights is None else np.concatenate(weights)
    return np.concatenate(sources), np.concatenate(targets), joined


def _positions(graph: CsrGraph, vertices: Ids) -> Ids:
    positions = np.full(graph.num_vertices, -1, np.int32)
    positions[vertices] = np.arange(len(vertices))
    return positions
