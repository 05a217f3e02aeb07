"""A stored graph with some more vertices and edges. Nothing here costs as much as the graph."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from runners.datasets.features import Features, pack_features
from runners.datasets.loaded import Dataset
from runners.graph.csr import SELF_LOOP, CsrGraph, Ids, as_ids, rows_of_entries


class Entries(NamedTuple):
    """Entries of the graph's matrix, with the values that a graph without any implies."""

    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[Any]
    relations: NDArray[Any]
    edge_rows: NDArray[Any]

    @classmethod
    def of(
        cls, sources: Any, targets: Any, weights: Any = None, relations: Any = 0, rows: Any = 0
    ) -> "Entries":
        weights = np.asarray(1 if weights is None else weights, np.float32)
        return cls(*np.broadcast_arrays(as_ids(sources), as_ids(targets), weights, relations, rows))

    def take(self, chosen: NDArray[Any]) -> "Entries":
        return Entries(*(values[chosen] for values in self))

    def identities(self) -> list[tuple[int, ...]]:
        """Return what each entry shares with its repeats alone."""
        return list(map(tuple, np.c_[self.sources, self.targets, self.relations].tolist()))

    def followed_by(self, other: "Entries") -> "Entries":
        return Entries(*map(np.concatenate, zip(self, other, strict=True)))


class NewEdges(NamedTuple):
    """The rows that a relation's table gains."""

    sources: Ids
    targets: Ids
    features: NDArray[np.float32]


class GrownGraph:
    """New vertices are numbered after all stored ones, whatever their type."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.stored = dataset, dataset.evaluation_views[1].graph
        self.new_types = np.empty(0, np.int64)
        self.new_edges: dict[int, NewEdges] = {}
        self._added = Entries.of([], [])
        self._feature_shards: list[dict[str, NDArray[Any]]] = []

    @property
    def num_vertices(self) -> int:
        return self.stored.num_vertices + len(self.new_types)

    @property
    def has_grown(self) -> bool:
        return bool(len(self._added.sources) or self.new_edges)

    def add_vertices(self, vertex_type: int, count: int) -> Ids:
        vertices = as_ids(self.num_vertices + np.arange(count))
        self.new_types = np.append(self.new_types, np.full(count, vertex_type))
        self.add_entries(Entries.of(vertices, vertices, None, SELF_LOOP, SELF_LOOP))
        return vertices

    def add_entries(self, entries: Entries) -> None:
        self._added = self._added.followed_by(entries)

    def set_features(self, vertices: Ids, rows: NDArray[np.float32]) -> None:
        """`vertices` ascend."""
        self._feature_shards.insert(0, pack_features(rows, vertices))

    @property
    def features(self) -> Features:
        features = self.dataset.features
        return features.replacing(self._feature_shards) if self._feature_shards else features

    def is_stored(self, vertices: NDArray[Any]) -> NDArray[np.bool_]:
        return vertices < self.stored.num_vertices

    def types(self, vertices: Ids) -> NDArray[np.int64]:
        assert self.dataset.schema is not None
        types, is_new = self.dataset.schema.type_of(vertices), ~self.is_stored(vertices)
        types[is_new] = self.new_types[vertices[is_new] - self.stored.num_vertices]
        return types

    def entries_into(self, vertices: Ids) -> Entries:
        """Return the rows of the distinct `vertices` in turn, each starting with its self-loop.

        The `targets` are places in `vertices`.
        """
        graph, places = self.stored, np.flatnonzero(self.is_stored(vertices))
        edges = graph.neighbours(vertices[places])
        at: Any = edges.positions()
        entries = Entries.of(
            edges.sources,
            places[rows_of_entries(edges.indptr)],
            graph.weights_at(at),
            0 if graph.relations is None else graph.relations_at(at),
            0 if graph.edge_rows is None else graph.edge_rows_at(at),
        )
        if not self.has_grown:
            return entries
        entries = entries.followed_by(self._added_into(vertices))
        return entries.take(np.argsort(entries.targets, kind="stable"))

    def has(self, wanted: Entries) -> NDArray[np.bool_]:
        """Return whether each entry is there already, in the same relation."""
        vertices = np.unique(wanted.targets)
        present = self.entries_into(vertices)
        present = present._replace(targets=vertices[present.targets])
        known = set(present.take(np.isin(present.sources, wanted.sources)).identities())
        return np.array([key in known for key in wanted.identities()], bool)

    def weighted_degrees(self, vertices: Ids) -> NDArray[np.float64]:
        degrees, is_stored = np.zeros(len(vertices)), self.is_stored(vertices)
        degrees[is_stored] = self.stored.weighted_degrees(vertices[is_stored])
        if self.has_grown:
            added = self._added_into(vertices)
            np.add.at(degrees, added.targets, added.weights)
        return degrees

    def edge_features(self, relation: int, rows: NDArray[Any]) -> NDArray[np.float32]:
        assert self.dataset.schema is not None
        table = self.dataset.schema.relations[relation].table
        stored = self.dataset.edge_features(table)
        features, is_new = np.empty((len(rows), stored.shape[1]), np.float32), rows >= len(stored)
        features[~is_new] = stored[rows[~is_new]]
        if is_new.any():
            features[is_new] = self.new_edges[table].features[rows[is_new] - len(stored)]
        return features

    def whole(self) -> CsrGraph:
        """Return a graph without types as one matrix, which does copy all of it."""
        entries = self.entries_into(as_ids(np.arange(self.num_vertices)))
        entries = entries.take(entries.sources != entries.targets)
        weights = None if self.stored.weights is None else entries.weights
        return CsrGraph.from_edges(*entries[:2], self.num_vertices, True, weights)

    def _added_into(self, vertices: Ids) -> Entries:
        places = pd.Index(vertices).get_indexer(self._added.targets)
        return self._added._replace(targets=places).take(places >= 0)
