"""The interface that CSV and Parquet tables share: a `Table` yields batches of `Rows`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import shown


@dataclass(frozen=True)
class Rows:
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


class Table(Protocol):
    path: Path
    names: list[str]
    has_header: bool
    delimiter: str
    hints: Hints
    notes: list[str]

    def read(self) -> Iterator[Rows]: ...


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


def joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """Concatenate text with 64-bit offsets, as all the ids of a graph may pass 2 GB."""
    return pa.chunked_array(pieces, pa.string()).cast(pa.large_string()).combine_chunks()
