"""Reads a typed source, and caches its schema, labels, graph and features."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache as once
from functools import partial

import numpy as np

from runners.base import events
from runners.base.cache import Arrays, Cache
from runners.base.files import digest
from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import TRAIN, UNLABELLED, UNUSED, RawGraph, as_dense
from runners.datasets.base.texts import Texts
from runners.datasets.base.typed import ONLY_RELATION, RawRelation, RawTyped
from runners.datasets.convert import Converted
from runners.datasets.encoding.cached import Fitting
from runners.datasets.features import pack_features
from runners.datasets.links.splitting import SplitRecipe
from runners.datasets.sources import Source
from runners.datasets.typed.building import build_graph, schema_for
from runners.datasets.typed.checks import checked_tables, with_target, without_features
from runners.datasets.typed.encoding import Findings, encode_tables
from runners.datasets.typed.periods import split_by_time
from runners.datasets.typed.predicted import hold_out, predicted_relation
from runners.datasets.typed.splitting import DEFAULT_SHARES, split_by_pair
from runners.datasets.typed.stored import cached_schema
from runners.formats.encoding import Encoding
from runners.formats.job import TypedData
from runners.formats.schema import Schema
from runners.graph.csr import as_ids
from runners.settings.spec import RunSpec
from runners.settings.tasks import edge_shares

_READER_VERSION = 4  # Raise it when the same files and flags give other arrays, notes or errors.


@dataclass(frozen=True)
class _Read:
    raw: RawTyped
    schema: Schema
    encoding: Encoding
    findings: Findings
    pairs: Arrays
    """For links."""
    named_relation: RawRelation | None
    """The one after whose columns files of pairs may be named."""


def convert_typed(
    source: Source,
    chosen: Chosen,
    cache: Cache,
    split_of: Callable[[str], str],
    fitting: Fitting,
    spec: RunSpec,
    links: SplitRecipe | None = None,
) -> Converted:
    """Return the names of the cache entries, reading the source only if one is missing."""
    directed, ignore_features = spec.directed, bool(spec.ignore_features)
    table = digest(source.fingerprint)
    trained = chosen.encoding
    shares = edge_shares(spec.edge_shares) if spec.edge_shares else DEFAULT_SHARES
    is_own_table = trained is None or trained.table == table
    # The run's own tables keep the key of their labels, and so their split.
    labels_key = ["typed", _READER_VERSION, table, chosen.label_kind, shares]
    labels_key += [] if is_own_table else [trained and trained.stored()]
    labels_key += [vars(links), spec.predict] if links else []
    key = [labels_key, directed, ignore_features]
    if source.has_columns:
        key += [vars(fitting), trained and trained.stored()]

    @once
    def read() -> _Read:
        events.note(f"Converting {source.origin}")
        found = source.read()
        assert isinstance(found, RawTyped)
        found = with_target(found, trained.labelled_table) if trained else found
        raw = checked_tables(found, source.origin, chosen.label_kind, directed)
        is_plain = [relation.table.name for relation in raw.relations] == [ONLY_RELATION]
        named, pairs = raw.relations[0] if is_plain else None, dict[str, np.ndarray]()
        if links:
            number = predicted_relation(raw, spec.predict, source.origin)
            named, (raw, pairs) = raw.relations[number], hold_out(raw, number, links, source.origin)
        else:
            raw = split_by_time(raw, trained.cutoffs if trained else None, shares, source.origin)
        raw = without_features(raw) if ignore_features else raw
        raw, encoding, findings = encode_tables(raw, fitting, trained, table, source.origin)
        return _Read(raw, schema_for(raw, source.origin), encoding, findings, pairs, named)

    def outline() -> Arrays:
        raw, findings = read().raw, read().findings
        texts = findings | {
            "notes": [*raw.notes, *findings["notes"]],
            "warnings": [*source.warnings, *raw.warnings, *findings["warnings"]],
        }
        arrays = {
            "schema": np.frombuffer(read().schema.model_dump_json().encode(), np.uint8),
            "json": np.frombuffer(json.dumps(read().encoding.stored()).encode(), np.uint8),
        }
        for name, lines in texts.items():
            arrays |= Texts.of(lines).arrays(name)
        return arrays

    def features(number: int) -> Arrays:
        vertex_type, matrix = schema.types[number], read().raw.types[number].rows.features
        if matrix is None:
            matrix = np.empty((vertex_type.num_vertices, 0), np.float32)
        ids = as_ids(np.arange(vertex_type.start, vertex_type.stop))
        return pack_features(matrix, ids) | {"type": np.array([number])}

    def graph() -> Arrays:
        return build_graph(read().raw, schema, source.origin).arrays()

    def vertex_labels() -> Arrays:
        raw, named = read().raw, read().named_relation
        ends = named.table.rows.end_names if named else ()
        names = _ids(raw) | (Texts.of(ends).arrays("ends") if ends else {})
        return _vertex_labels(raw, schema, has_links=links is not None) | names

    def pairs() -> Arrays:
        everyone = np.full(schema.types[-1].stop, TRAIN, np.uint8)
        return read().pairs | {"split": everyone, "source": np.frombuffer(table.encode(), np.uint8)}

    described = cache.entry("schema", key, outline)
    found = cache.open(described)
    schema = cached_schema(found)
    labels = cache.entry("labels", labels_key, vertex_labels)
    edge_labels = edge_split = None
    if schema.labelled_relation is not None:
        of_edges = [labels_key, "edges"]
        edge_labels = cache.entry("labels", of_edges, lambda: _edge_labels(read().raw, schema))
        if "split" in (labelling := cache.open(edge_labels)):
            edge_split = split_of(edge_labels)
        else:
            draw = partial(split_by_pair, labelling, shares, spec.seed)
            edge_split = cache.entry("split", [edge_labels, spec.seed], draw)
    typed = TypedData(
        outline=described,
        edge_features=cache.entry("edge-features", key, lambda: _edge_features(read().raw)),
        edge_labels=edge_labels,
        edge_split=edge_split,
    )
    return Converted(
        labels=labels,
        graph=cache.entry("graph", [labels_key, directed], graph),
        split=cache.entry("split", [labels, "links"], pairs) if links else split_of(labels),
        features=tuple(
            cache.entry("features", [key, number], partial(features, number))
            for number in range(len(schema.types))
        ),
        encoding=described,
        notes=Texts.strings_among(found, "notes"),
        warnings=Texts.strings_among(found, "warnings"),
        typed=typed,
    )


def _labelling(rows: RawGraph) -> Arrays:
    arrays: Arrays = {"labels": rows.labels}
    if rows.split is not None:
        arrays["split"] = rows.split.astype(np.uint8)
    if rows.class_names is not None:
        arrays |= rows.class_names.arrays("classes")
    if rows.benchmark:
        arrays |= Texts.of([rows.benchmark]).arrays("benchmark")
    return arrays


def _vertex_labels(raw: RawTyped, schema: Schema, has_links: bool) -> Arrays:
    """Other types are unlabelled. For a task on edges, all are training vertices of class 0."""
    num_vertices = schema.types[-1].stop
    if has_links or schema.labelled_relation is not None:
        split = np.full(num_vertices, TRAIN, np.uint8)
        return {"labels": np.zeros(num_vertices, np.int32), "split": split}
    number = schema.labelled_type or 0
    rows, vertex_type = raw.types[number].rows, schema.types[number]

    def padded(values: np.ndarray, filler: float) -> np.ndarray:
        whole = np.full((num_vertices, *values.shape[1:]), filler, values.dtype)
        whole[vertex_type.start : vertex_type.stop] = values
        return whole

    labels = padded(rows.labels, np.nan if rows.labels.dtype.kind == "f" else UNLABELLED)
    roles = None if rows.split is None else padded(rows.split, UNUSED)
    return _labelling(replace(rows, labels=labels, split=roles))


def _ids(raw: RawTyped) -> Arrays:
    """Return the user's ids of all types in turn, if there are any."""
    parts = [table.rows.ids for table in raw.types if table.rows.ids is not None]
    if len(parts) < len(raw.types):
        return {}
    lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    utf8 = np.concatenate([part.utf8[part.offsets[0] : part.offsets[-1]] for part in parts])
    return Texts(np.cumsum(lengths, dtype=np.int64), utf8).arrays("ids")


def _edge_labels(raw: RawTyped, schema: Schema) -> Arrays:
    assert schema.labelled_relation is not None
    relation = raw.relations[schema.labelled_relation]
    ids = raw.types[relation.source].rows.ids  # By them, checks know that it is a table.
    return (
        _labelling(relation.table.rows)
        | (Texts.of([]).arrays("ids") if ids else {})
        | {
            "sources": as_ids(relation.sources) + schema.types[relation.source].start,
            "targets": as_ids(relation.targets) + schema.types[relation.target].start,
        }
    )


def _edge_features(raw: RawTyped) -> Arrays:
    matrices = enumerate(relation.table.rows.features for relation in raw.relations)
    return {
        str(number): as_dense(matrix).astype(np.float32, copy=False)
        for number, matrix in matrices
        if matrix is not None
    }
