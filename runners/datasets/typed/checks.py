"""The checks that all formats of typed graphs share."""

from dataclasses import replace
from typing import Any

import numpy as np

from runners.base.errors import UserError
from runners.datasets.base.columns import listing
from runners.datasets.base.raw import check_ids, check_weights, checked
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, Reverse
from runners.datasets.sources import Source
from runners.formats.schema import Schema
from runners.settings.spec import RunSpec
from runners.settings.tasks import EDGES, NUMBERS, LabelKind


def checked_tables(raw: RawTyped, origin: str, label_kind: LabelKind, directed: bool) -> RawTyped:
    """Check that the tables fit together, and return them with labels of `label_kind`."""
    if len(labelled := [table.name for table in raw.tables() if table.is_labelled]) > 1:
        raise UserError(
            f"{origin} has labels on {listing(labelled)}, but a run predicts those of one type or "
            "relation. Remove the others."
        )
    types = [_checked(table, origin, label_kind) for table in raw.types]
    relations = []
    for relation in raw.relations:
        _check_ends(relation, types, origin)
        is_one_way = directed and isinstance(relation.reverse, Reverse)
        reverse = Reverse.NONE if is_one_way else relation.reverse
        table = _checked(relation.table, origin, label_kind)
        relations.append(replace(relation, table=table, reverse=reverse))
    return replace(raw, types=types, relations=relations)


def check_settings(schema: Schema, spec: RunSpec, source: Source, for_training: bool) -> None:
    """Refuse the settings under which a typed graph would give a wrong score."""
    if not for_training:
        return
    is_plain = len(schema.types) == 1 and schema.labelled_relation is None
    if spec.inductive and (source.has_columns or not is_plain):
        raise UserError(
            f"{source.origin} is a typed graph, which --inductive does not take. Leave it out. "
            "To hide later rows from training, split by time."
        )
    if schema.is_split_by_time and spec.norm == "batch":
        raise UserError(
            "--norm batch would let the rows of later periods shape training, through its "
            "statistics. Under a split by time, give --norm layer or none."
        )


def with_target(raw: RawTyped, number: int | None) -> RawTyped:
    """If no table has labels, mark the one that a trained model predicts."""
    if any(table.is_labelled for table in raw.tables()):
        return raw
    tables = [replace(table, is_labelled=n == number) for n, table in enumerate(raw.tables())]
    return raw.with_tables(tables)


def without_features(raw: RawTyped) -> RawTyped:
    """Return the graph without the features of its vertices."""
    dropped: dict[str, Any] = dict.fromkeys(("features", "feature_names", "parsed"))
    types = [replace(table, rows=replace(table.rows, **dropped)) for table in raw.types]
    return replace(raw, types=types)


def _checked(table: RawTable, origin: str, label_kind: LabelKind) -> RawTable:
    if table.num_rows:
        rows = checked(table.rows, f"{origin}, {table.name}", label_kind)
        if label_kind == EDGES:  # A relation's split then holds out its links.
            rows = replace(rows, split=table.rows.split)
        return replace(table, rows=rows)
    labels = np.empty((0, 1)) if label_kind == NUMBERS else np.empty(0, np.int32)
    return replace(table, rows=replace(table.rows, labels=labels))


def _check_ends(relation: RawRelation, types: list[RawTable], origin: str) -> None:
    name, num_edges = relation.table.name, len(relation.sources)
    if relation.table.num_rows != num_edges:
        raise UserError(
            f"{origin}: {name} has {num_edges} edges, but features or labels for "
            f"{relation.table.num_rows}. Give one row per edge."
        )
    for ends, number in ((relation.sources, relation.source), (relation.targets, relation.target)):
        what = f"{origin}: among the type {types[number].name}, an edge of {name}"
        check_ids(ends, types[number].num_rows, what)
    if relation.weights is not None:
        check_weights(relation.weights, num_edges, f"{origin}, {name}")
