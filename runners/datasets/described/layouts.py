"""Opens the tables of a description, and gives their columns roles."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    MASKS,
    SOURCE,
    SPLIT,
    TARGET,
    WEIGHT,
    Chosen,
    count_roles,
    is_called_id,
    is_none,
    is_unnamed,
    kind_of,
    listing,
    plain,
    select,
    shown,
    usual_column,
)
from runners.datasets.described.description import EdgeEntry, NodeEntry
from runners.datasets.tables.cells.combined import TableWrapper
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.opening import open_nodes
from runners.datasets.tables.cells.rows import RowBatch, Table
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.datasets.tables.node_columns import named_id_column

NO_IDS = pa.array([], pa.large_string())
ROW_NUMBERS = "(row number)"


class Numbered(TableWrapper):
    """The rows of `table` that are `kept`, with a last column that counts all rows from 1."""

    def __init__(self, table: Table, kept: NDArray[np.bool_] | None = None) -> None:
        super().__init__(table)
        self.names, self._kept = [*table.names, ROW_NUMBERS], kept

    def read(self) -> Iterator[RowBatch]:
        start = 0
        for rows in self._table.read():
            numbers = np.arange(start, start + len(rows))
            columns = [*rows.columns, pa.array(numbers + 1).cast(pa.string())]
            start += len(rows)
            if self._kept is None or self._kept[numbers].all():
                yield RowBatch(self, columns, rows.place)
            elif len(kept := np.flatnonzero(self._kept[numbers])):
                place = partial(_place_among, rows, kept)
                yield RowBatch(self, [column.take(kept) for column in columns], place)

    def describe(self, roles: dict[str, list[int]]) -> str:
        has_ids = roles.get("id") != [len(self.names) - 1]
        return super().describe(roles if has_ids else roles | {"id": []})


def _place_among(rows: RowBatch, kept: NDArray[np.int64], row: int) -> str:
    return rows.place(int(kept[row]))


def open_node_table(entry: NodeEntry) -> Table:
    assert entry.file is not None
    is_numbered = is_none(entry.chosen.id)
    table = open_nodes(entry.file, replace(entry.chosen, id=None) if is_numbered else entry.chosen)
    table.pads_short_rows = entry.pads_short_rows
    return Numbered(table) if is_numbered else table


def reference_columns(table: Table, entry: NodeEntry) -> list[int]:
    return [one_column(table, each.column, "references") for each in entry.references]


def time_column(table: Table, chosen: Chosen) -> int | None:
    if chosen.time is None or is_none(chosen.time):
        return None
    return select(table.names, chosen.time, "--time-column", table.path)[0]


def one_column(table: Table, name: str, key: str) -> int:
    column, *others = select(table.names, name, key, table.path)
    if others:
        raise UserError(f"{table.path}: {shown(name)} in {key} matches several columns. Name one.")
    return column


def id_column(table: Table, entry: NodeEntry) -> int:
    """Return the chosen column, or that called `id` or after the type, or another usual one."""
    names, path, chosen = table.names, table.path, entry.chosen
    if is_none(chosen.id):
        return len(names) - 1
    if chosen.id or not table.has_header:
        return select(names, chosen.id or "1", "--id-column", path)[0]
    taken, fix = reference_columns(table, entry), "Choose with --id-column."
    after_type = called_after(entry.name, names, taken)
    usual = usual_column(names, ID[:2], path, taken, fix)
    found = (
        after_type if usual is None else [usual, *(c for c in after_type if is_called_id(names[c]))]
    )
    if len(columns := list(dict.fromkeys(found))) > 1:
        raise UserError(
            f"{path}: each of the columns {listing([names[column] for column in columns])} could "
            f"hold the ids. {fix}"
        )
    if columns:
        return columns[0]
    for column in (named_id_column(names, taken), usual_column(names, ID, path, taken, fix)):
        if column is not None:
            return column
    raise UserError(
        f"{path} has no column of ids among {listing(names)}. Name it with --id-column, or give "
        "--id-column none to number the rows."
    )


def called_after(type_name: str, names: list[str], taken: Collection[int] = ()) -> list[int]:
    """Return the columns such as `paper` and `paperId`, for the type `paper` or `papers`."""
    stem = plain(type_name)
    stems = {stem, stem.removesuffix("s")}
    with_id = [
        column
        for column, name in enumerate(names)
        if column not in taken and plain(name) in {stem + "id" for stem in stems}
    ]
    alone = [c for c, name in enumerate(names) if c not in taken and plain(name) in stems]
    return with_id or alone


def open_edge_table(entry: EdgeEntry, ids: IdIndex) -> tuple[Table, tuple[int, int]]:
    """Return the table and the columns of its ends. `ids` of the sources help to find a header."""
    chosen = replace(entry.chosen, sides=2)
    table = open_edges(entry.file, ids, chosen)
    if entry.source != entry.target and not (chosen.source and chosen.target):
        sources, targets = (called_after(end, table.names) for end in (entry.source, entry.target))
        by_types = replace(
            chosen,
            source=chosen.source or (table.names[sources[0]] if len(sources) == 1 else None),
            target=chosen.target or (table.names[targets[0]] if len(targets) == 1 else None),
        )
        if by_types != chosen:
            chosen, table = by_types, open_edges(entry.file, ids, by_types)
    table.pads_short_rows = entry.pads_short_rows
    ends = end_columns(table, chosen)
    if not (chosen.source or chosen.target):
        _check_guess(table, ends, entry)
    return table, ends


def end_columns(table: Table, chosen: Chosen) -> tuple[int, int]:
    """Find the ends among the columns that have no other role."""
    if not table.has_header or (chosen.source and chosen.target):
        return ends_of(table, chosen)
    taken = {usual_column(table.names, role, table.path) for role in (SPLIT[:1], WEIGHT, *MASKS)}
    for choice in (chosen.label, chosen.split, chosen.time, chosen.weight, chosen.features):
        if choice and "*" not in choice:
            with suppress(UserError):  # It is reported when that column is read.
                taken.update(select(table.names, choice, "", table.path))
    rest = copy(table)
    rest.names = ["" if column in taken else name for column, name in enumerate(table.names)]
    with suppress(UserError):
        return ends_of(rest, chosen)
    return ends_of(table, chosen)


def _check_guess(table: Table, ends: tuple[int, int], entry: EdgeEntry) -> None:
    """Refuse ends that only their order tells apart, or a first row that may be a header."""
    names = [table.names[column] for column in ends]
    if table.has_header:
        is_clear = entry.source == entry.target or count_roles(names, (SOURCE, TARGET)) == 2
        is_clear |= list(map(kind_of, names)) == [kind_of(entry.source), kind_of(entry.target)]
    else:
        has_numbers = all(any(map(str.isdecimal, name)) for name in names)
        is_clear = has_numbers and len(table.names) == 2
    if not is_clear:
        named = [name for name in table.names if not is_unnamed(name)]
        raise UserError(
            f"{table.path} starts with {listing(named)}. Say which column is the source and which "
            "the target, with --source-column and --target-column: by name, or by number from 1."
        )
