"""The edges of a worker's piece of the graph, as the lists that a plain model is given."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base.mapped import release_pages
from runners.blocks.typed_edges import padded_features
from runners.datasets.loaded import View
from runners.graph.csr import CsrGraph, Ids, Mask, Positions, where
from runners.kernels.base.host import upload

_EDGES_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class PieceEdges:
    """Edges by the places of their ends, sorted by target. An end of -1 has no row."""

    sources: Ids
    targets: Ids
    weights: NDArray[Any] | None = None
    relations: NDArray[Any] | None = None
    edge_rows: NDArray[Any] | None = None
    positions: Positions | None = None
    """In the whole graph's arrays. Only the edges of a typed graph have them."""

    def in_relation(self, relation: int) -> "PieceEdges":
        chosen = np.flatnonzero(self.relations == relation)
        arrays = (getattr(self, field.name) for field in fields(self))
        kept: list[Any] = [None if array is None else array[chosen] for array in arrays]
        return PieceEdges(*kept)

    def features(self, view: View, relations: range) -> NDArray[np.float32] | None:
        """Return a row per edge, padded with zeros to the widest of `relations`, if it has any."""
        if self.relations is None:
            return None
        return padded_features(view.edge_features, relations, self.relations, self.edge_rows)


@dataclass(frozen=True)
class EdgeList:
    """One `edge_index` of the model's, and what comes with it."""

    edge_index: Tensor
    """[2, edges], sorted by target."""
    weights: Tensor | None
    features: Tensor | None
    relations: Tensor | None
    ids: Tensor | None
    """What tells a typed graph's edges apart on every worker, also repeated ones."""
    groups: tuple[int, int]
    """The groups of rows that the sources and the targets index."""
    num_local: int
    """The first edges, which lead into the worker's own vertices."""

    def __len__(self) -> int:
        return self.edge_index.shape[1]

    @classmethod
    def of(
        cls,
        edges: PieceEdges,
        features: NDArray[np.float32] | None,
        groups: tuple[int, int],
        stand_ins: tuple[range, range],
        added_relations: NDArray[Any],
        num_local_targets: int,
        device: torch.device,
    ) -> "EdgeList":
        """Add an edge among the sources' and targets' `stand_ins` for each of `added_relations`."""
        count, (of_sources, of_targets) = len(added_relations), stand_ins
        ring = np.sort(np.resize(np.arange(len(of_targets)), count))
        index = np.empty((2, len(edges.sources) + count), np.int64)
        for row, ends, added, rows in (
            (index[0], edges.sources, (ring - 1) % max(len(of_sources), 1), of_sources),
            (index[1], edges.targets, ring, of_targets),
        ):
            row[: len(ends)], row[len(ends) :] = ends, rows.start + added
            row[row < 0] = rows.start

        def joined(values: NDArray[Any] | None, added: Any, dtype: Any = None) -> Tensor | None:
            if values is None:
                return None
            padding = np.broadcast_to(added, (count, *values.shape[1:])).astype(values.dtype)
            return upload(np.concatenate([values, padding], dtype=dtype), device)

        return cls(
            edge_index=upload(index, device),
            weights=joined(edges.weights, 1),
            features=joined(features, 0.5),
            relations=joined(edges.relations, added_relations, np.int64),
            ids=joined(edges.positions, 0),
            groups=groups,
            num_local=int(np.searchsorted(index[1], num_local_targets)),
        )


def padding_relations(
    counts: NDArray[np.int64],
    is_present: Mask,
    least: int,
    num_rows: int,
    is_free: Callable[[int], bool],
) -> NDArray[np.int64]:
    """Return the relations of `least` or more edges to add to those that `counts` has of each.

    The total then `is_free`. A relation that `is_present` in the whole graph is so here too, and
    none has `num_rows` edges, since a layer may make a list of each.
    """
    added = is_present.astype(np.int64)
    while True:
        added += counts + added == num_rows
        if added.sum() >= least and is_free(int(counts.sum() + added.sum())):
            return np.repeat(np.arange(len(added)), added)
        added[is_present.argmax()] += 1


def present_relations(view: View) -> Mask:
    """Return for each relation whether it has edges. A graph without types has one."""
    graph = view.graph
    if view.schema is None or graph.relations is None:
        return np.ones(1, bool)
    is_present = np.zeros(len(view.schema.relations), bool)
    for start in range(0, graph.num_edges, _EDGES_AT_ONCE):
        is_present[graph.relations[start : start + _EDGES_AT_ONCE]] = True
    release_pages(graph.relations)
    return is_present


def edges_of(graph: CsrGraph, vertices: Ids) -> PieceEdges:
    """Return every edge with an end among `vertices`."""
    places = places_among(graph, vertices)
    sources, targets, positions = list[Ids](), list[Ids](), list[Positions]()
    outside = where(places < 0)
    total = np.cumsum(graph.degrees(outside))
    steps = np.arange(_EDGES_AT_ONCE, total[-1] if len(total) else 0, _EDGES_AT_ONCE)
    for rows in (vertices, *np.split(outside, np.searchsorted(total, steps))):
        inward = graph.without_edge_data().select(rows)
        ends = places[inward.indices]
        is_kept = slice(None) if rows is vertices else ends >= 0
        sources.append(ends[is_kept])
        targets.append(np.repeat(places[rows], np.diff(inward.indptr))[is_kept])
        if graph.has_edge_data:
            positions.append(graph.row_positions(rows)[is_kept])
    release_pages(graph.indices)
    data: dict[str, Any] = {}
    if graph.has_edge_data:
        at = np.concatenate(positions)
        data = graph.edge_data(at) | {"positions": None if graph.relations is None else at}
    return PieceEdges(np.concatenate(sources), np.concatenate(targets), **data)


def places_among(graph: CsrGraph, vertices: Ids) -> Ids:
    """Return each of the graph's vertices' index in `vertices`, or -1."""
    places = np.full(graph.num_vertices, -1, np.int32)
    places[vertices] = np.arange(len(vertices))
    return places
