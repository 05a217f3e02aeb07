"""What all tables share: a `Table` yields one `RowBatch` after another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import listing, shown

CELLS_PER_BATCH = 1 << 20


class ShortRowError(UserError):
    """A row has fewer cells than the header."""


@dataclass(frozen=True)
class RowBatch:
    """Some consecutive rows of a table, none of them empty."""

    table: "Table"
    columns: list[pa.Array]
    place: Callable[[int], str]
    """Returns where a row is in the file, such as "line 7". It may be slow."""

    def __len__(self) -> int:
        return len(self.columns[0])

    def error(self, row: int, cause: str) -> UserError:
        return UserError(f"{self.table.path}, {self.place(row)}: {cause}")

    def name(self, column: int) -> str:
        """Return the column's name, quoted for a message."""
        return shown(self.table.names[column])

    def text(self, column: int) -> pa.Array:
        """Return the column's cells without their padding, and "" for a gap."""
        return as_text(self.columns[column])


@dataclass(frozen=True)
class Hints:
    """What a file says about its edges, outside of its cells."""

    is_undirected: bool = False
    has_two_sides: bool = False
    may_have_pandas_header: bool = False
    """Whether the first row, `0,1`, may be the header that pandas gives unnamed columns."""


class Table(ABC):
    """A file of rows. Only text has a delimiter, and may lack a header."""

    has_header, delimiter, hints = True, "", Hints()
    pads_short_rows = False
    """Whether the cells that a row of text lacks at its end are gaps."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self.names = path, names
        self.notes: list[str] = []

    @abstractmethod
    def read(self) -> Iterator[RowBatch]: ...

    def describe(self, roles: dict[str, list[int]]) -> str:
        """Return a note that names the columns of each role."""
        parts = [
            f"{role} {listing([self.names[column] for column in columns])}"
            for role, columns in roles.items()
            if columns
        ]
        return f"Columns of {self.path.name}: {'; '.join(parts)}."


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # pandas makes whole numbers floats if some are missing.
        cells = compute.if_else(compute.is_nan(cells), None, cells)
        is_whole = compute.equal(cells, compute.floor(cells))
        if compute.all(compute.and_(is_whole, compute.less(compute.abs(cells), 2.0**63))).as_py():
            cells = cells.cast(pa.int64())
    return compute.utf8_trim_whitespace(cells.cast(pa.string()).fill_null(""))


def first_true(flags: Any) -> int | None:
    found = np.flatnonzero(np.asarray(flags))
    return int(found[0]) if len(found) else None


def first_repeat(cells: pa.Array) -> tuple[int, int] | None:
    """Return the two rows of the first cell that occurs again, or None if all differ."""
    first_rows = compute.index_in(cells, cells).to_numpy()
    row = first_true(first_rows != np.arange(len(cells)))
    return None if row is None else (int(first_rows[row]), row)


def matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return which cells match a regular expression. They must have no nulls."""
    return np.asarray(compute.match_substring_regex(cells, pattern))


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """Concatenate text with 64-bit offsets, as all the ids of a graph may pass 2 GB."""
    return pa.chunked_array(pieces, pa.string()).cast(pa.large_string()).combine_chunks()
