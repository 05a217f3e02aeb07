"""Looks through a folder's tables for their ids, and for columns that hold those of others."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    PARTS,
    Chosen,
    count_roles,
    is_called_id,
    kind_of,
    plain,
    words_of,
)
from runners.datasets.base.raw import reading
from runners.datasets.described.layouts import called_after
from runners.datasets.tables.cells.dates import DATE
from runners.datasets.tables.cells.id_index import INTEGER, IdIndex, as_integers
from runners.datasets.tables.cells.numbers import NUMBER
from runners.datasets.tables.cells.opening import open_nodes
from runners.datasets.tables.cells.rows import ShortRowError, joined, matches
from runners.datasets.tables.edges.dangling import without_gaps

TABLE_FILE = r"[^._].*\.((csv|tsv|tab)(\.gz)?|parquet|pq)"

_MAX_CELLS = 20_000_000
_SHARE_WITH_NAME, _SHARE_WITHOUT_NAME = 0.5, 0.95
_MUCH_COVERED, _LITTLE_COVERED = 0.8, 0.5
_NO_ROLES = ("subject", "object", "name", "index", "idx", "key", "first", "second", "other")


@dataclass
class Survey:
    """A table's header, and the different values in the columns of its first rows."""

    path: Path
    name: str
    """For its type or relation."""
    columns: list[str]
    values: list[pa.Array]
    num_rows: int
    is_whole: bool
    has_short_rows: bool
    key: int | None = field(init=False)
    """The column of its ids."""

    def __post_init__(self) -> None:
        names = self.columns
        candidates = [column for column, name in enumerate(names) if count_roles([name], [ID[:2]])]
        candidates += called_after(self.name, names) + [0] * is_called_id(names[0])
        self.key = next((c for c in candidates if len(self.values[c]) == self.num_rows), None)
        self._ids = None if self.key is None else IdIndex(self.values[self.key])

    def has(self, column: int, pattern: str) -> bool:
        """Whether all of a column's values match."""
        return len(self.values[column]) > 0 and bool(matches(self.values[column], pattern).all())

    def dates(self) -> list[int]:
        return [column for column in range(len(self.columns)) if self.has(column, DATE)]

    def share_of(self, values: pa.Array) -> float:
        """Return the share of `values` that are this table's ids."""
        if self._ids is None or not len(values):
            return 0
        return float((self._ids.rows(values) >= 0).mean())

    def is_named_by(self, column_name: str, is_key: bool) -> bool:
        """Another table's own ids must have just this table's name, as `userId` has."""
        if self.key is None:
            return False
        key = self.columns[self.key]
        is_like_key = plain(column_name) == plain(key) and bool(kind_of(key))
        return is_like_key or self.is_called_like(column_name, is_key)

    def is_called_like(self, column_name: str, is_key: bool) -> bool:
        kind = kind_of(self.name)
        has_kind = bool(kind) and not is_key and kind_of(column_name)[-len(kind) :] == kind
        return has_kind or bool(called_after(self.name, [column_name]))


def survey(path: Path) -> Survey:
    try:
        return _survey(path, pads_short_rows=False)
    except ShortRowError:
        return _survey(path, pads_short_rows=True)


def _survey(path: Path, pads_short_rows: bool) -> Survey:
    with reading(path):
        table = open_nodes(path, Chosen())
        if all(re.match(NUMBER, name) for name in table.names[:2]):
            raise UserError(f"{path} has no header.")
        table.pads_short_rows = pads_short_rows
        pieces: list[list[pa.Array]] = [[] for _ in table.names]
        num_rows, is_whole = 0, True
        for rows in table.read():
            if num_rows * len(pieces) > _MAX_CELLS:
                is_whole = False
                break
            num_rows += len(rows)
            for column, cells in enumerate(rows.columns):
                if not (pa.types.is_nested(cells.type) or "binary" in str(cells.type)):
                    pieces[column].append(compute.unique(rows.text(column)))
    values = [without_gaps(compute.unique(joined(found))) for found in pieces]
    name = singular(path.name.partition(".")[0])
    return Survey(path, name, table.names, values, num_rows, is_whole, pads_short_rows)


def singular(word: str) -> str:
    if word.endswith("ies"):
        return word.removesuffix("ies") + "y"
    return word if word.endswith(("ss", "us", "is")) or len(word) < 3 else word.removesuffix("s")


def referred_tables(table: Survey, column: int, tables: list[Survey]) -> list[Survey]:
    """Return the tables whose ids a column may hold, judging by its name and its values."""
    name, values = table.columns[column], table.values[column]
    others = [other for other in tables if other is not table or column != table.key]
    named = [
        other
        for other in others
        if other.is_named_by(name, column == table.key)
        and (other.share_of(values) >= _SHARE_WITH_NAME or not other.is_whole)
    ]
    if called := [other for other in named if other.is_called_like(name, column == table.key)]:
        longest = max(len(kind_of(other.name)) for other in called)
        return [other for other in called if len(kind_of(other.name)) == longest]
    if named:
        return named
    # Small whole numbers are ids of nearly every table, so only a name such as `sender` counts.
    are_numbers = matches(as_integers(values), INTEGER).all()
    if column == table.key or len(values) < 2 or (are_numbers and not is_role(name)):
        return []
    return holding(values, others)


def holding(values: pa.Array, tables: list[Survey]) -> list[Survey]:
    return [table for table in tables if table.share_of(values) >= _SHARE_WITHOUT_NAME]


def best_covered(values: pa.Array, tables: list[Survey]) -> Survey | None:
    """Return the only table, or the one of which `values` have most ids, and few of any other."""
    if len(tables) == 1:
        return tables[0]
    shares = [table.share_of(values) * len(values) / max(table.num_rows, 1) for table in tables]
    second, first = sorted(shares)[-2:]
    is_clear = first >= _MUCH_COVERED and second <= _LITTLE_COVERED
    return tables[shares.index(first)] if is_clear and all(t.is_whole for t in tables) else None


def is_role(name: str) -> bool:
    """Whether a column's name is like `sender` or `parent_id`, which name no kind of thing."""
    is_part = bool(PARTS.difference(_NO_ROLES).intersection(words_of(name)))
    return is_part and not kind_of(name)
