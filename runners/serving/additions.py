"""Adding the caller's vertices and edges to a run's graph, as if its tables had those rows."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import listing, shown
from runners.datasets.base.parsed import GAP_WORDS
from runners.datasets.convert import random_features
from runners.datasets.loaded import Dataset
from runners.datasets.tables.cells.rows import first_repeat, first_true
from runners.datasets.typed.building import pair_keys
from runners.formats.encoding import Encoding
from runners.formats.schema import Schema
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.serving.frames import Frame
from runners.serving.grown_graph import Entries, GrownGraph, NewEdges
from runners.serving.ids import UNKNOWN, KnownIds
from runners.settings.spec import RunSpec

USE_PREDICT = "Add them to the tables, and give those to `halograph predict`."


class Additions:
    """Builds `graph`, and knows the ids of all of its vertices."""

    def __init__(self, spec: RunSpec, dataset: Dataset, known: KnownIds) -> None:
        self._spec, self._dataset, self._known = spec, dataset, known
        self.graph = GrownGraph(dataset)
        self._new_vertices: dict[int, dict[str, int]] = {}
        self._new_names: list[str] = []

    def add(self, nodes: Any, edges: Any, weighted_relations: Sequence[int]) -> None:
        if (schema := self._dataset.schema) is None:
            self._add_without_types(nodes, edges)
        elif schema.is_split_by_time:
            raise UserError(
                "The run is split by time, which decides what new rows may pass on. " + USE_PREDICT
            )
        else:
            self._add_with_types(schema, nodes, edges, weighted_relations)

    def vertices(self, vertex_type: int, cells: pa.Array, what: str, end: int | None = None) -> Ids:
        found, new = self._known.find(vertex_type, cells, end), self._new_vertices.get(vertex_type)
        for row in np.flatnonzero(found == UNKNOWN).tolist():
            if not new or (name := cells[row].as_py()) not in new:
                schema = self._dataset.schema
                kind = f" of the type {schema.types[vertex_type].name}" if schema else ""
                raise UserError(
                    f"{what}: no vertex{kind} has the id {shown(cells[row].as_py())}. Correct it, "
                    "or add the vertex with `nodes`."
                )
            found[row] = new[name]
        return found

    def names(self, vertex_type: int, vertices: Ids) -> list[str]:
        first = self.graph.stored.num_vertices
        stored = iter(self._known.names(vertex_type, vertices[vertices < first]))
        return [
            next(stored) if v < first else self._new_names[v - first] for v in vertices.tolist()
        ]

    def _add_without_types(self, nodes: Any, edges: Any) -> None:
        spec, dataset, graph = self._spec, self._dataset, self.graph
        is_filled = dataset.prepared.has_filled_features and not spec.ignore_features
        if nodes is not None and (frame := Frame(nodes, "nodes")).num_rows:
            if spec.learned_embeddings:
                raise UserError(
                    "The model has learned an embedding for each of its vertices. New vertices "
                    "need a new training."
                )
            if self._known.is_shared_by_sides:
                raise UserError(f"New vertices could be on either side of the graph. {USE_PREDICT}")
            vertices = self._add_vertices(0, frame.ids(spec.id_column), frame)
            if is_filled:
                graph.set_features(vertices, self._filled_features())
            else:
                width = dataset.features.width
                graph.set_features(vertices, frame.features(dataset.encoding, width))
        if edges is not None and (frame := Frame(edges, "edges")).num_rows:
            cells = frame.ends((spec.source_column, spec.target_column), dataset.end_names)
            ends = np.stack([self.vertices(0, cells[end], "edges", end) for end in (0, 1)])
            weights = None if graph.stored.weights is None else frame.weights(spec.weight_column)
            if is_filled:
                self._count_neighbours(ends)
            self._add_distinct(_cleaned(ends, bool(spec.directed), weights), weights is not None)

    def _filled_features(self) -> NDArray[np.float32]:
        """Return the features that a graph without any gives the new vertices, before any edges."""
        if self._dataset.id_texts:
            numbers = [zlib.crc32(name.encode()) for name in self._new_names]
        elif all(map(str.isdecimal, self._new_names)):
            numbers = list(map(int, self._new_names))
        else:
            raise UserError("The graph's vertices are numbered. Give the new ones numbers too.")
        rows = random_features(np.array(numbers))
        rows[:, 0] = 0
        return rows

    def _count_neighbours(self, ends: Ids) -> None:
        """The first filled feature is log(1 + neighbours in either direction)."""
        pairs, graph = _cleaned(ends, False, None), self.graph
        is_known = graph.has(pairs) | graph.has(Entries.of(pairs.targets, pairs.sources))
        vertices, counts = np.unique(pairs.targets[~is_known], return_counts=True)
        rows = graph.features.rows(vertices)
        rows[:, 0] = np.log1p(np.expm1(rows[:, 0].astype(np.float64)).round() + counts)
        graph.set_features(vertices, rows)

    def _add_with_types(
        self, schema: Schema, nodes: Any, edges: Any, weighted: Sequence[int]
    ) -> None:
        given = {n: each for n, each in enumerate(schema.relations) if each.table == n}
        of_types = _frames(nodes, "nodes", {n: [kind.name] for n, kind in enumerate(schema.types)})
        keys = {n: [each.name, schema.edge_type(n)] for n, each in given.items()}
        of_relations, added = _frames(edges, "edges", keys), {}
        for number, frame in of_types.items():
            kind = schema.types[number]
            ids = frame.ids(self._spec.id_column, f"{kind.name}_id")
            added[number] = self._add_vertices(number, ids, frame)
            encoding = self._encoding(f"nodes.{kind.name}")
            self.graph.set_features(added[number], frame.features(encoding, kind.num_features))
        for number, relation in given.items():
            if table := of_types.get(relation.source):
                for rows in self._references(schema, number, table, added[relation.source]):
                    self._add_rows(schema, number, rows, None)
            if table := of_relations.get(number):
                types = relation.source, relation.target
                names = [schema.types[each].name for each in types]
                cells = table.ends(self._dataset.end_names, names, [f"{n}_id" for n in names])
                origin = str(table.path)
                sources, targets = (self.vertices(types[e], cells[e], origin) for e in (0, 1))
                encoding = self._encoding(f"edges.{relation.name}")
                rows = NewEdges(sources, targets, table.features(encoding, relation.num_features))
                weights = self._weights(table, encoding, number in weighted)
                self._add_rows(schema, number, rows, weights)

    def _weights(
        self, table: Frame, encoding: Encoding | None, is_weighted: bool
    ) -> NDArray[np.float32] | None:
        """The stored graph does not tell a relation without weights from one whose are all 1."""
        if is_weighted:
            return table.weights(self._spec.weight_column)
        may_weigh = self.graph.stored.weights is not None and not _is_feature("weight", encoding)
        if may_weigh and "weight" in table.names and (table.weights("weight") != 1).any():
            raise UserError(
                f"{table.path} has weights, but that relation's edges all weigh 1 in the run. Drop "
                "the column, or give the grown tables to `halograph predict`."
            )
        return None

    def _references(
        self, schema: Schema, number: int, nodes: Frame, vertices: Ids
    ) -> Iterator[NewEdges]:
        """Yield the edges of a column that is named after a relation, if `nodes` has one."""
        relation = schema.relations[number]
        encoding = self._encoding(f"nodes.{schema.types[relation.source].name}")
        has_table = relation.num_features or number == schema.labelled_relation
        if has_table or _is_feature(relation.name, encoding):
            return
        if (column := nodes.called(relation.name)) is not None:
            cells = nodes.text(column)
            is_word = np.array([cell.lower() not in GAP_WORDS for cell in cells.to_pylist()])
            is_set = is_word | (self._known.find(relation.target, cells) != UNKNOWN)
            targets = self.vertices(relation.target, cells.filter(is_set), str(nodes.path))
            yield NewEdges(vertices[is_set], targets, np.empty((len(targets), 0), np.float32))

    def _add_rows(
        self, schema: Schema, number: int, rows: NewEdges, weights: NDArray[np.float32] | None
    ) -> None:
        """Follow `runners.datasets.typed.building`."""
        relation, places = schema.relations[number], np.arange(len(rows.sources))
        self.graph.new_edges[number] = rows
        entries = Entries.of(
            rows.sources, rows.targets, weights, number, relation.num_edges + places
        )
        entries = entries.take(entries.weights != 0)
        flipped = entries._replace(sources=entries.targets, targets=entries.sources)
        if relation.reverse == number:
            if relation.keeps_repeats and self.graph.has(entries).any():
                raise UserError(f"New `edges` repeat some of a symmetric relation. {USE_PREDICT}")
            lacks = ~np.isin(pair_keys(*flipped[:2]), pair_keys(*entries[:2]))
            entries = entries.followed_by(flipped.take(lacks))
        elif relation.reverse is not None and schema.relations[relation.reverse].table == number:
            reverses = np.full(len(flipped.sources), relation.reverse)
            entries = entries.followed_by(flipped._replace(relations=reverses))
        if relation.keeps_repeats:
            self.graph.add_entries(entries)
            return
        keys = np.stack([entries.sources, entries.targets, entries.relations])
        _, firsts, groups = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        merged = entries.take(firsts)
        if weights is not None:
            totals = np.bincount(groups.ravel(), entries.weights).astype(np.float32)
            merged = merged._replace(weights=totals)
        self._add_distinct(merged, weights is not None)

    def _add_distinct(self, entries: Entries, has_weights: bool) -> None:
        is_present = self.graph.has(entries)
        if has_weights and is_present.any():  # The graph no longer knows each direction's weight.
            raise UserError(f"Some of the weighted `edges` are in the graph already. {USE_PREDICT}")
        self.graph.add_entries(entries.take(~is_present))

    def _add_vertices(self, vertex_type: int, ids: pa.Array, frame: Frame) -> Ids:
        names, repeat = ids.to_pylist(), first_repeat(ids)
        if "" in names:
            raise UserError(
                f"{frame.path}, row {names.index('') + 1}: the id is empty. Fill it in."
            )
        row = repeat[1] if repeat else first_true(self._known.find(vertex_type, ids) != UNKNOWN)
        if row is not None:
            raise UserError(
                f"{frame.path}, row {row + 1}: another vertex has the id {shown(names[row])}. "
                "Give only new vertices, each once."
            )
        vertices = self.graph.add_vertices(vertex_type, len(names))
        self._new_vertices[vertex_type] = dict(zip(names, vertices.tolist(), strict=True))
        self._new_names += names
        return vertices

    def _encoding(self, table: str) -> Encoding | None:
        encoding = self._dataset.encoding
        return encoding.tables.get(table) if encoding else None


def _is_feature(name: str, encoding: Encoding | None) -> bool:
    return encoding is not None and any(column.name == name for column in encoding.columns)


def _cleaned(ends: Ids, directed: bool, weights: NDArray[np.float32] | None) -> Entries:
    """Return the entries that reading these edges alone would give."""
    vertices, local = np.unique(ends, return_inverse=True)
    sources, targets = as_ids(local).reshape(2, -1)
    graph = CsrGraph.from_edges(sources, targets, len(vertices), directed, weights)
    rows = np.repeat(vertices, np.diff(graph.indptr))
    return Entries.of(vertices[graph.indices], rows, graph.weights)


def _frames(given: Any, argument: str, keys: dict[int, list[Any]]) -> dict[int, Frame]:
    """Return the tables that have rows. `keys` has the names of each type or relation."""
    if given is None:
        return {}
    choices = listing([names[0] for names in keys.values()])
    if isinstance(given, pd.DataFrame) and len(keys) == 1:
        given = {names[0]: given for names in keys.values()}
    if not isinstance(given, Mapping):
        raise UserError(f"`{argument}` takes a dict of DataFrames, under any of {choices}.")
    frames = {}
    for key, frame in given.items():
        numbers = [number for number, names in keys.items() if key in names]
        if len(numbers) != 1 or numbers[0] in frames:
            raise UserError(
                f"`{argument}` has the key {key!r}, which must name one of {choices}, once. "
                "Where relations share a name, give (source, name, target)."
            )
        frames[numbers[0]] = Frame(frame, f"{argument}[{key!r}]")
    return {number: frame for number, frame in frames.items() if frame.num_rows}
