"""Reads a typed graph that a Python program holds, recognising it by its attributes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.raw import check_ids
from runners.datasets.base.tensors import as_array
from runners.datasets.base.typed import (
    NO_EDGES,
    ONLY_RELATION,
    ONLY_TYPE,
    RawRelation,
    RawTable,
    RawTyped,
    Reverse,
    bare_rows,
)
from runners.datasets.readers.arrays import (
    FEATURES,
    LABELS,
    SPLITS,
    WEIGHTS,
    NamedArrays,
    edge_ends,
)
from runners.datasets.typed.building import MAX_RELATIONS, REVERSE_PREFIX, pair_keys
from runners.formats.schema import EdgeType

ORIGIN = "The graph"

_EDGE_FEATURES = ("edge_attr", "edge_feat", *FEATURES)
_EDGE_LABELS = ("edge_label", "edge_y", *LABELS)
_TIMES = ("time", "edge_time")
_MASKS = [name for names in SPLITS for name in names if name.endswith("mask")]

_Values = dict[str, Any]
"""The arrays of a type or a relation, by name."""


def has_types(graph: Any) -> bool:
    """Whether `graph` is a `HeteroData`, or a DGL graph with several types."""
    if hasattr(type(graph), "ndata"):
        return not graph.is_homogeneous
    return hasattr(type(graph), "to_homogeneous")


def has_edge_columns(graph: Any) -> bool:
    """Whether `graph` is a `Data` whose edges have types, features or labels."""
    if has_types(graph) or not hasattr(type(graph), "edge_index"):
        return False
    names = set(graph.to_dict())
    has_labels = "edge_label" in names and not names & {"edge_label_index", *LABELS}
    return "edge_index" in names and (has_labels or bool(names & {"edge_type", "edge_attr"}))


def typed_graph_of(graph: Any) -> RawTyped:
    """Take a graph that `has_types`."""
    if hasattr(type(graph), "ndata"):
        of_types = {
            name: (graph.num_nodes(name), dict(graph.nodes[name].data)) for name in graph.ntypes
        }
        of_relations = {
            key: (*map(as_array, graph.edges(etype=key)), dict(graph.edges[key].data))
            for key in graph.canonical_etypes
        }
    else:
        of_types = {name: (store.num_nodes, store.to_dict()) for name, store in graph.node_items()}
        of_relations = {key: _pyg_edges(store.to_dict(), key) for key, store in graph.edge_items()}
    names = list(of_types)
    for key in of_relations:
        if unknown := [name for name in (key[0], key[2]) if name not in names]:
            raise UserError(
                f"{ORIGIN} has edges {key}, but no type {unknown[0]!r}. Set its x, or its "
                "num_nodes."
            )
    types = [_table(name, *found, FEATURES, LABELS) for name, found in of_types.items()]
    relations = [
        _relation(name, names.index(source), names.index(target), *found)
        for (source, name, target), found in of_relations.items()
    ]
    values = [found[-1] for found in (*of_types.values(), *of_relations.values())]
    return _with_times(_typed(types, _with_reverses(relations)), values)


def edge_columns_of(values: _Values, num_vertices: int) -> RawTyped:
    """Take the arrays of a graph that `has_edge_columns`."""
    sources, targets = edge_ends(as_array(values["edge_index"]), ORIGIN)
    vertices = _table(ONLY_TYPE, num_vertices, values, FEATURES, LABELS)
    of_edges = {
        name.removeprefix("edge_") if name.endswith("mask") else name: value
        for name, value in values.items()
        if name.startswith("edge_")
    }
    if "edge_label_index" in values or vertices.is_labelled:
        of_edges.pop("edge_label", None)
    else:
        of_edges = {name: values[name] for name in _MASKS if name in values} | of_edges
    whole = _relation(ONLY_RELATION, 0, 0, sources, targets, of_edges)
    if "edge_type" not in values:
        raw = _typed([vertices], [replace(whole, reverse=Reverse.SAME)])
        return _with_times(raw, [{}, of_edges])
    if whole.table.is_labelled:
        raise UserError(
            f"{ORIGIN} has both edge_type and edge_label, but only one relation can have labels. "
            "Pass a HeteroData."
        )
    numbers = as_array(values["edge_type"])
    if numbers.shape != sources.shape or whole.table.num_rows != len(sources):
        raise UserError(f"{ORIGIN}: edge_type must hold one number for each edge.")
    check_ids(numbers, MAX_RELATIONS // 2, f"{ORIGIN}: edge_type")
    order = np.argsort(numbers, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(numbers, minlength=1))[:-1])
    reverse = Reverse.NONE if _is_reverse(whole, whole) else Reverse.ADDED
    relations = [_some(whole, str(number), rows, reverse) for number, rows in enumerate(groups)]
    return _typed([vertices], relations)


def _some(whole: RawRelation, name: str, rows: NDArray[Any], reverse: Reverse) -> RawRelation:
    features = whole.table.rows.features
    table = RawTable(name, bare_rows(len(rows), None if features is None else features[rows]))
    weights = None if whole.weights is None else whole.weights[rows]
    return RawRelation(table, 0, 0, whole.sources[rows], whole.targets[rows], weights, reverse)


def _typed(types: list[RawTable], relations: list[RawRelation]) -> RawTyped:
    raw = RawTyped(types, relations)
    notes = [f"{table.name}: {note}" for table in raw.tables() for note in table.rows.notes]
    return replace(raw, notes=tuple(notes))


def _with_times(raw: RawTyped, values: list[_Values]) -> RawTyped:
    """Read every table's times, if the labelled one has some, and no split of its own."""
    found = [next((each[name] for name in _TIMES if name in each), None) for each in values]
    tables = raw.tables()
    if not any(
        table.is_labelled and table.rows.split is None and times is not None
        for table, times in zip(tables, found, strict=True)
    ):
        return raw
    for number, (table, times) in enumerate(zip(tables, map(as_array, found), strict=True)):
        if times is None:
            continue
        if times.shape != (table.num_rows,) or times.dtype.kind not in "iuf":
            raise UserError(f"{ORIGIN}, {table.name}: its time must be one number for each row.")
        tables[number] = replace(table, times=times.astype(np.float64))
    return raw.with_tables(tables)


def _pyg_edges(values: _Values, key: EdgeType) -> tuple[Any, Any, _Values]:
    if "edge_index" not in values:
        raise UserError(f"{ORIGIN} has no edge_index for {key}. Pass it without ToSparseTensor.")
    if "edge_label_index" in values:
        raise UserError(
            f"{ORIGIN} has an edge_label_index for {key}. Pass it before RandomLinkSplit, with an "
            "edge_label for each edge of edge_index, and a train_mask, val_mask and test_mask if "
            "you choose the split."
        )
    return *edge_ends(as_array(values["edge_index"]), f"{ORIGIN}, {key}"), values


def _table(
    name: str,
    count: int | None,
    values: _Values,
    feature_names: tuple[str, ...],
    label_names: tuple[str, ...],
) -> RawTable:
    origin = f"{ORIGIN}, {name}"
    found = NamedArrays(values, lambda array: as_array(values[array]), origin)
    features, labels = found.first(feature_names), found.first(label_names)
    if count is None:
        raise UserError(f"{origin}: the number of vertices is unknown. Set its num_nodes.")
    if features is not None and features.ndim == 1:
        features = features.reshape(-1, 1)
    if features is not None and features.shape[1:] == (0,):
        features = None
    if not count:
        return RawTable(name, bare_rows(0, features))
    arrays = {key: values[key] for names in SPLITS for key in names if key in values}
    arrays = {} if labels is None else arrays | {LABELS[0]: labels}
    named = NamedArrays(arrays, lambda array: as_array(arrays[array]), origin)
    rows = named.graph(NO_EDGES, NO_EDGES, features, None, count)
    if labels is None:
        return RawTable(name, bare_rows(count, rows.features))
    return RawTable(name, rows, is_labelled=True)


def _relation(
    name: str, source: int, target: int, sources: Any, targets: Any, values: _Values
) -> RawRelation:
    weights = NamedArrays(values, lambda array: as_array(values[array]), ORIGIN).first(WEIGHTS)
    if weights is not None and weights.shape[1:] == (1,):
        weights = weights[:, 0]
    table = _table(name, len(sources), values, _EDGE_FEATURES, _EDGE_LABELS)
    return RawRelation(table, source, target, sources, targets, weights)


def _with_reverses(relations: list[RawRelation]) -> list[RawRelation]:
    """Pair the relations that are each other's reverse, so that none is added for them."""
    paired = list(relations)
    for number, relation in enumerate(relations):
        if paired[number].reverse is not Reverse.ADDED:
            continue
        others = [
            other
            for other in range(number, len(relations))
            if paired[other].reverse is Reverse.ADDED and _is_reverse(relation, relations[other])
        ]
        if not others:
            continue
        named = [other for other in others if _is_called_reverse(relations[other], relation)]
        other = (named or others)[0]
        paired[number] = replace(relation, reverse=other)
        paired[other] = replace(relations[other], reverse=number)
    for number, relation in enumerate(paired):
        forward = paired[relation.reverse] if isinstance(relation.reverse, int) else relation
        if _is_called_reverse(relation, forward) and forward.table.is_labelled:
            table = relation.table  # ToUndirected has copied the labels to it.
            rows = bare_rows(table.num_rows, table.rows.features)
            paired[number] = replace(relation, table=RawTable(table.name, rows))
    return paired


def _is_called_reverse(relation: RawRelation, forward: RawRelation) -> bool:
    return relation.table.name == REVERSE_PREFIX + forward.table.name


def _is_reverse(relation: RawRelation, other: RawRelation) -> bool:
    if (relation.source, relation.target) != (other.target, other.source):
        return False
    if _is_called_reverse(relation, other) or _is_called_reverse(other, relation):
        return True
    if len(relation.sources) != len(other.sources):
        return False
    keys = pair_keys(relation.sources, relation.targets), pair_keys(other.targets, other.sources)
    return np.array_equal(*keys) or np.array_equal(np.sort(keys[0]), np.sort(keys[1]))
