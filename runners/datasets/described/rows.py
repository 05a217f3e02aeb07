"""Reads the features, labels and split of a table's rows, be they vertices or edges."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    TIME,
    TIME_WORDS,
    WEIGHT,
    Chosen,
    MissingLabelError,
    is_none,
    is_only_matched,
    plain,
    select,
    shown,
    usual_column,
    words_of,
)
from runners.datasets.base.raw import RawGraph, check_zero_weights
from runners.datasets.base.typed import bare_rows
from runners.datasets.described import layouts
from runners.datasets.described.description import NodeEntry
from runners.datasets.described.keys import Vertices
from runners.datasets.tables.cells.combined import WithMoreRows
from runners.datasets.tables.cells.id_index import as_texts
from runners.datasets.tables.cells.rows import Table
from runners.datasets.tables.edges.weights import WeightColumn
from runners.datasets.tables.feature_files import read_matrix, with_feature_table
from runners.datasets.tables.node_columns import NodeColumns, node_columns
from runners.datasets.tables.nodes import read_nodes
from runners.settings.tasks import CLASSES, EDGES


def vertex_rows(entry: NodeEntry, vertices: Vertices) -> RawGraph:
    ids = as_texts(vertices.index.cells)
    if entry.file is None:
        return replace(bare_rows(len(ids)), ids=ids)
    table, matrix = layouts.open_node_table(entry), None
    id_column = layouts.id_column(table, entry)
    others: dict[str, list[int]] = {"references": layouts.reference_columns(table, entry)}
    table = WithMoreRows(table, id_column, vertices.added)
    chosen = _as_present(table, entry.chosen)
    if entry.features is not None:
        matrix = read_matrix(entry.features, vertices.index, len(vertices.added), entry.file)
    if entry.features is not None and matrix is None:
        layout = _layout(table, replace(chosen, features="none"), id_column, others, False)
        joined = table, layout, entry.features, vertices.index, chosen, len(vertices.added)
        table, layout = with_feature_table(*joined)
        layout = _without(layout, table, chosen)
    else:
        layout = _layout(table, chosen, id_column, others, has_matrix=matrix is not None)
    return replace(read_nodes(table, layout, matrix, chosen)[1], ids=ids)


def edge_rows(
    table: Table, ends: tuple[int, int], chosen: Chosen, kept: NDArray[np.bool_]
) -> RawGraph:
    """Read the `kept` rows. Edges have only the features that are chosen."""
    roles = {"source": [ends[0]], "target": [ends[1]]}
    if not table.has_header:
        table.names = [f"column {column + 1}" for column in range(len(table.names))]
    has_links = chosen.label_kind == EDGES
    table, chosen = layouts.Numbered(table, kept), _as_present(table, chosen, has_links)
    chosen = replace(chosen, features=chosen.features or "none")
    if (weight := _weight_column(table, chosen)) is not None:
        roles["weight"] = [weight]
    layout = _layout(table, chosen, len(table.names) - 1, roles, has_matrix=False)
    if layout.labels and chosen.encoding is None and not has_links:
        _refuse_unread_time(table, layout, chosen)
    if has_links:  # Its labels are not read, but its split is, as that of any rows.
        layout, chosen = replace(layout, labels=[]), replace(chosen, label_kind=CLASSES)
    if kept.any() and (layout.labels or layout.features or (has_links and _has_split(layout))):
        rows = replace(read_nodes(table, layout, None, chosen)[1], ids=None)
        return _with_known(rows, chosen, table)
    used = {column for columns in layout.others.values() for column in columns}
    unused = [c for c, name in enumerate(table.names[:-1]) if name and c not in used]
    note = table.describe(layout.others | {"not used": unused})
    return replace(bare_rows(int(kept.sum())), notes=(note, *table.notes))


def _with_known(rows: RawGraph, chosen: Chosen, table: Table) -> RawGraph:
    """Edges' features are always named, so that does not vouch for them. `known_columns` does."""
    if rows.parsed is None or chosen.encoding is not None:
        return rows
    names = [column.name for column in rows.parsed.columns]
    known = select(names, chosen.edge_known, "--known-columns", table.path)
    return replace(rows, parsed=replace(rows.parsed, named=frozenset(names[c] for c in known)))


def edge_weights(
    table: Table, ends: tuple[int, int], chosen: Chosen
) -> tuple[NDArray[Any] | None, list[str]]:
    """Return all rows' weights, and notes. Without a header, a column of weights must be named."""
    column = _weight_column(table, _as_present(table, chosen))
    if column is None:
        return None, []
    name = table.names[column] if table.has_header else str(column + 1)
    weights = WeightColumn(table, replace(chosen, weight=name), list(ends))
    for rows in table.read():
        weights.add(rows)
    if (found := weights.finish()) is None or found.all():
        return found, []
    if chosen.weight is None:
        check_zero_weights(found, table.path)
    return found, [f"Rows of {table.path.name} that weigh 0: {(found == 0).sum():,}."]


def _weight_column(table: Table, chosen: Chosen) -> int | None:
    """A column called `weight` is none if it has another role."""
    if chosen.weight is not None:
        return None if is_none(chosen.weight) else _selected(table, chosen.weight, "weight")[0]
    taken = _selected(table, chosen.label, "label") + _selected(table, chosen.time, "time")
    taken += _selected(table, chosen.features, "feature")
    return usual_column(table.names, WEIGHT, table.path, taken, "Choose with --weight-column.")


def _selected(table: Table, choice: str | None, role: str) -> list[int]:
    flag = "--feature-columns" if role == "feature" else f"--{role}-column"
    return [] if is_none(choice) else select(table.names, choice, flag, table.path)


def _as_present(table: Table, chosen: Chosen, has_links: bool = False) -> Chosen:
    """Leave out a split where there are no labels, and what a table to predict need not have."""
    for name in ("label", "split") if chosen.encoding else ():
        try:
            _selected(table, getattr(chosen, name), name)
        except MissingLabelError:
            missing: dict[str, Any] = {name: None}
            chosen = replace(chosen, **missing)
    return chosen if chosen.label or has_links else replace(chosen, split="none")


def _layout(
    table: Table, chosen: Chosen, id_column: int, others: dict[str, list[int]], has_matrix: bool
) -> NodeColumns:
    """`others` are the columns that have further roles."""
    if (time := layouts.time_column(table, chosen)) is not None:
        others = others | {"time": [time]}
    chosen = replace(chosen, id=table.names[id_column] or str(id_column + 1))
    layout = node_columns(table.names, chosen, table.path, has_matrix, finds_label=False)
    for role, columns in ({"id": [id_column]} | others).items():
        if shared := set(columns) & set(layout.labels):
            raise UserError(
                f"{table.path}: the column {shown(table.names[shared.pop()])} is both the label "
                f"and the {role.removesuffix('s')}, which would give the answer away. Keep one."
            )
    return _without(replace(layout, others=others), table, chosen)


def _without(layout: NodeColumns, table: Table, chosen: Chosen) -> NodeColumns:
    """A column with another role is no feature. A time or a weight is one if it is named."""
    taken = {
        column
        for role, columns in layout.others.items()
        for column in columns
        if role not in ("time", "weight")
        or chosen.features is None
        or is_only_matched(table.names[column], chosen.features)
    }
    return replace(layout, features=[column for column in layout.features if column not in taken])


def _has_split(layout: NodeColumns) -> bool:
    return layout.split is not None or any(mask is not None for mask in layout.masks)


def _refuse_unread_time(table: Table, layout: NodeColumns, chosen: Chosen) -> None:
    if _has_split(layout) or chosen.time or chosen.split:
        return
    used = {*layout.labels, *layout.features, *chain.from_iterable(layout.others.values())}
    for column, name in enumerate(table.names):
        is_usual = column not in layout.labels and plain(name) in TIME[0]
        if not (is_usual or (column not in used and TIME_WORDS.intersection(words_of(name)))):
            continue
        raise UserError(
            f"{table.path}: the column {shown(name)} may hold times, and a random "
            "split lets the future predict the past. Give --time-column "
            f"{shown(name)} to hold out the latest edges, or --time-column none to "
            "split at random."
        )
