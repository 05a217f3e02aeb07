"""Reads the ids, foreign keys and times of the tables, and turns ids into vertices."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, listing, shown
from runners.datasets.base.limits import require_memory
from runners.datasets.tables.cells.id_index import IdIndex, as_integers
from runners.datasets.tables.cells.rows import Table, first_true, joined
from runners.datasets.tables.edges.alone import check_spellings, vertex_names
from runners.datasets.tables.edges.dangling import check_spelling, similar_id, without_gaps
from runners.datasets.tables.edges.sides import unfloated
from runners.datasets.tables.edges.times import Times
from runners.graph.csr import Ids


@dataclass(frozen=True)
class KeyColumn:
    """A column of ids of some type, with each different id stored once."""

    distinct: pa.Array
    codes: Ids
    name: str
    path: Path
    chosen: Chosen
    is_optional: bool
    """Whether a gap in it means that the row has no edge, as in a foreign key."""
    times: NDArray[np.float64] | None


@dataclass(frozen=True)
class Scanned:
    """What one pass over a table finds."""

    ids: pa.Array
    keys: list[KeyColumn]
    times: NDArray[np.float64] | None
    has_dates: bool


def scan(
    table: Table, chosen: Chosen, id_column: int | None, keys: list[int], time: int | None
) -> Scanned:
    """A table of edges has no `id_column`."""
    ids: list[pa.Array] = []
    pieces: list[list[pa.Array]] = [[] for _ in keys]
    times, size = None, 0
    for rows in table.read():
        if id_column is not None:
            ids.append(rows.text(id_column))
            if (row := first_true(compute.equal(ids[-1], ""))) is not None:
                name = rows.name(id_column)
                raise rows.error(row, f"the id in {name} is empty. Fill it in, or delete the row.")
        for column, collected in zip(keys, pieces, strict=True):
            collected.append(rows.text(column))
            size += 3 * collected[-1].nbytes
        require_memory(size, table.path)
        if time is not None:
            times = times or Times(time, rows, is_stored_run=False)
            times.add(rows)
    found = times.finish() if times else None if time is None else np.empty(0)
    columns = []
    for column in keys:
        coded = compute.dictionary_encode(joined(pieces.pop(0)))
        name, is_optional = table.names[column], id_column is not None
        codes = np.asarray(coded.indices)
        columns.append(
            KeyColumn(coded.dictionary, codes, name, table.path, chosen, is_optional, found)
        )
    return Scanned(joined(ids), columns, found, bool(times and times.has_dates))


@dataclass
class Vertices:
    """The vertices of one type: the rows of its `file`, and then the ids that only edges name."""

    name: str
    file: Path | None
    listed: pa.Array
    listed_index: IdIndex = field(init=False)
    index: IdIndex = field(init=False)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.index = self.listed_index = IdIndex(self.listed)

    @property
    def added(self) -> pa.Array:
        return self.index.cells[len(self.listed) :]

    def add(self, columns: list[KeyColumn]) -> None:
        """Add the unknown ids of the `columns` that may bring new ones."""
        found = []
        for column in columns:
            if self.file is None:
                found.append(vertex_names(unfloated(column.distinct, column.path), column.chosen))
            elif column.chosen.dangling == "add":
                unknown = column.distinct.filter(self.index.rows(column.distinct) < 0)
                found.append(without_gaps(as_integers(unknown)))
        if not found:
            return
        added = compute.unique(pa.concat_arrays(found)).sort()
        added = _by_first_mention(added, columns)
        if self.file is None:
            self.notes += check_spellings(added, columns[0].path)
        elif len(added):
            check_spelling(added, self.listed, columns[0].path, self.file)
            self.notes.append(f"Unknown ids added to {self.name}, without labels: {len(added):,}.")
        self.index = IdIndex(pa.concat_arrays([self.listed, added]))

    def find(self, column: KeyColumn, reopen: Callable[[], Table]) -> Ids:
        """Return the vertex of each row, or -1 where it makes no edge.

        `reopen` returns the column's table again, to find the line of an error.
        """
        found = self.index.rows(column.distinct)
        unknown = column.distinct.filter(found < 0)
        dangling = without_gaps(unknown)
        vertices: Ids = found[column.codes]
        wrong = dangling if column.is_optional else unknown
        if len(wrong) and column.chosen.dangling is None:
            is_wrong = np.asarray(compute.is_in(column.distinct, wrong))[column.codes]
            row = int(is_wrong.argmax())
            cause = self._explain(column, column.distinct[column.codes[row]].as_py())
            extent = f" Such rows: {is_wrong.sum():,} of {len(is_wrong):,}."
            raise UserError(f"{column.path}, {place_of(reopen(), row)}: {cause}{extent}")
        if len(dangling) and self.file is not None:
            if (found < 0).all():
                raise UserError(
                    f"{column.path}: no id in the column {shown(column.name)} is in "
                    f"{self.file.name}. It has {listing(dangling[:3].to_pylist())}. Check the "
                    "column, and the type that it names."
                )
            check_spelling(dangling, self.listed, column.path, self.file)
        if count := int((vertices < 0).sum()):
            cause = f"ids such as {listing(dangling[:3].to_pylist())}" if len(dangling) else "gaps"
            self.notes.append(
                f"Rows of {column.path.name} without an edge, for {cause} in "
                f"{shown(column.name)}: {count:,} of {len(vertices):,}."
            )
        return vertices

    def _explain(self, column: KeyColumn, cell: str) -> str:
        name = shown(column.name)
        if not cell:
            return f"the column {name} is empty. Fill it in, or give --dangling drop."
        if self.file is None:
            return (
                f"{shown(cell)} in the column {name} could be a gap or an id. Give --dangling drop "
                "to leave out such edges, or --dangling add to make it a vertex."
            )
        similar = similar_id(cell, self.listed)
        return (
            f"{shown(cell)} in the column {name} is not an id in {self.file.name}. "
            + (f"Did you mean {shown(similar)}? " if similar else "")
            + "Add it there, or give --dangling drop to leave out such edges, or --dangling add "
            "to make it a vertex."
        )


def _by_first_mention(ids: pa.Array, columns: list[KeyColumn]) -> pa.Array:
    """Sort `ids` by the time of their first row, so that later rows renumber no earlier id."""
    if all(column.times is None for column in columns):
        return ids
    index, first = IdIndex(ids), np.full(len(ids) + 1, np.inf)  # The last is for other ids.
    for column in columns:
        places = index.rows(column.distinct)[column.codes]
        np.minimum.at(first, places, -np.inf if column.times is None else column.times)
    return ids.take(np.argsort(first[:-1], kind="stable"))


def place_of(table: Table, row: int) -> str:
    """Read `table` to find where a row is in its file."""
    for rows in table.read():
        if row < len(rows):
            return rows.place(row)
        row -= len(rows)
    return "its last row"
