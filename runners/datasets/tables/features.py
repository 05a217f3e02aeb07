"""Parses the feature columns of the table of nodes, for `runners.datasets.encoding`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    Chosen,
    is_called_id,
    is_only_matched,
    listing,
    plain,
    select,
)
from runners.datasets.base.limits import require_memory
from runners.datasets.base.parsed import Column, NumberColumn, Parsed, are_distinct_integers
from runners.datasets.base.raw import MAX_SPARSE_DENSITY, as_dense
from runners.datasets.tables.cells.kinds import FIX, FIX_FOR_MODEL, WholeColumn
from runners.datasets.tables.cells.lists import is_list
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import RowBatch, Table
from runners.formats.encoding import Encoder, Number

# Another task's answer, or Gephi's name to display and the times at which the vertex exists.
_NO_FEATURES = ("label", "timeset")
_CALLED_ROW = re.compile(r"index|idx|level\d+|row(num|number|no|index)?")
_MIN_COUNTED_ROWS = 20


class FeatureReader:
    """Collects a table's features: `add` every batch of rows, and then `finish`.

    Columns that start with numbers are parsed batch by batch. The cells of the others are kept,
    as only the whole column shows what they are.
    """

    def __init__(self, table: Table, columns: list[int], chosen: Chosen, numbers: Numbers) -> None:
        self.columns = columns
        """The columns in use."""
        self.num_bytes = 0
        """The memory that the rows so far will need."""
        self._table, self._chosen, self._numbers = table, chosen, numbers
        self._fix = FIX if chosen.encoding is None else FIX_FOR_MODEL
        self.trained = self._trained_columns()
        self._forced = self._category_columns() if chosen.encoding is None else []
        self.named = {c for c in columns if c in self._forced or _is_named(table.names[c], chosen)}
        """The columns that the user chose one by one."""
        self._ids: list[str] = []
        if chosen.encoding is None:
            self._leave_out_ids()
        else:
            self.columns = list(self.trained)
        self._numeric: list[int] = []
        self._blocks: list[Any] = []
        self._kept: list[RowBatch] = []

    def add(self, rows: RowBatch) -> None:
        if not self._blocks:
            self._numeric = self._numeric_columns(rows)
        block = np.empty((len(rows), 0), np.float32)
        if self._numeric:
            block = self._numbers.read_with_gaps(rows, self._numeric, self._fix)
        is_sparse = np.count_nonzero(block) < MAX_SPARSE_DENSITY * block.size
        self._blocks.append(sparse.csr_array(block) if is_sparse else block)
        self.num_bytes += 8 * self._blocks[-1].size  # Twice, as the blocks are joined.
        if kept := set(self.columns).difference(self._numeric):
            nothing = pa.nulls(len(rows))
            cells = [cells if c in kept else nothing for c, cells in enumerate(rows.columns)]
            self._kept.append(replace(rows, columns=cells))
            self.num_bytes += 4 * sum(rows.columns[column].nbytes for column in kept)

    def finish(self) -> Parsed:
        """Parse the kept cells, and refuse numbers that the whole table leaves ambiguous."""
        parsed = self._number_columns()
        refusals: list[str] = []
        for column in sorted(set(self.columns).difference(self._numeric)):
            whole = WholeColumn(self._kept, column, self._numbers, self._fix)
            if column in self.trained:
                parsed[column] = whole.like(self.trained[column])
            elif column in self._forced:
                parsed[column] = [whole.words(is_forced=True)]
            else:
                parsed[column] = whole.detected(is_text=_is_typed_text(self._table.names[column]))
            refusals += whole.refusals
        self._kept.clear()
        self._numbers.finish()
        if self._chosen.encoding is None and not self._chosen.is_stored_run:
            self._leave_out_row_numbers(parsed)
        named = self.named.intersection(self.columns)
        return Parsed(
            columns=[part for column in self.columns for part in parsed[column]],
            ids=self._ids,
            named=frozenset(part.name for column in named for part in parsed[column]),
            feature_refusals=tuple(refusals),
        )

    def _trained_columns(self) -> dict[int, Encoder]:
        """For a prediction, return the columns that the model takes, each with its encoder."""
        encoders = self._chosen.encoding.columns if self._chosen.encoding else ()
        # A name that is spelled alike wins over one that only differs in case or punctuation.
        by_name = {plain(encoder.name): encoder for encoder in encoders}
        by_name |= {encoder.name: encoder for encoder in encoders}
        found = {}
        for column in self.columns:
            name = self._table.names[column]
            spellings = (name, plain(name), f"{name}[0]", f"{plain(name)}[0]")
            if known := next((spelling for spelling in spellings if spelling in by_name), None):
                found[column] = by_name[known]
        return found

    def _category_columns(self) -> list[int]:
        names, path = self._table.names, self._table.path
        forced = select(names, self._chosen.category, "--category-columns", path)
        if forced and not set(forced) & set(self.columns):
            raise UserError(
                f"{path}: --category-columns names no feature, only "
                f"{listing([names[column] for column in forced])}. See --feature-columns."
            )
        return forced

    def _leave_out_ids(self) -> None:
        """Drop the columns that are no features by their name, unless the user named them."""
        kept = []
        for column in self.columns:
            name = self._table.names[column]
            if column in self.named:
                kept.append(column)
            elif is_called_id(name):
                self._ids.append(name)
            elif plain(name) not in _NO_FEATURES:
                kept.append(column)
        self.columns = kept

    def _leave_out_row_numbers(self, parsed: dict[int, list[Column]]) -> None:
        """In a table that is sorted by its label, they would give the label away."""
        for column in self._numeric:
            (numbers,) = parsed[column]
            assert isinstance(numbers, NumberColumn)
            if column not in self.named and _are_row_numbers(numbers):
                self._ids.append(numbers.name)
                self.columns = [other for other in self.columns if other != column]

    def _numeric_columns(self, rows: RowBatch) -> list[int]:
        """Decide from the first rows which columns are numbers."""
        names = self._table.names
        others = [c for c in self.columns if c not in self._forced and not is_list(rows.columns[c])]
        if self._chosen.encoding is None:
            return _numeric_among(rows, [c for c in others if not _is_typed_text(names[c])])
        return [
            column
            for column in others
            if isinstance(trained := self.trained[column], Number)
            and plain(trained.name) == plain(names[column])
        ]

    def _number_columns(self) -> dict[int, list[Column]]:
        blocks, self._blocks = self._blocks, []
        if all(map(sparse.issparse, blocks)):
            matrix = sparse.vstack(blocks, format="csr").tocsc()
            columns = [matrix[:, place : place + 1] for place in range(len(self._numeric))]
        else:
            ends = np.cumsum([block.shape[0] for block in blocks])
            require_memory(8 * int(ends[-1]) * len(self._numeric), self._table.path)
            matrix = np.empty((len(self._numeric), ends[-1]), np.float32)
            for end, block in zip(ends, blocks, strict=True):
                matrix[:, end - block.shape[0] : end] = as_dense(block).T
            columns = list(matrix)
        return {
            column: [NumberColumn(self._table.names[column], values)]
            for column, values in zip(self._numeric, columns, strict=True)
        }


def _is_named(name: str, chosen: Chosen) -> bool:
    """Whether a feature was chosen by its name or number."""
    return chosen.features is not None and not is_only_matched(name, chosen.features)


def _are_row_numbers(column: NumberColumn) -> bool:
    """Whether a column counts from 0 or 1; or if it is called an index, has distinct integers."""
    values = column.values
    values = values[~np.isnan(values)]  # Vertices that only the edges name have gaps.
    if len(values) < _MIN_COUNTED_ROWS:
        return False
    if values[0] in (0, 1) and values[1] == values[0] + 1:
        counted = np.arange(len(values)) + int(values[0])
        if np.array_equal(values, counted.astype(values.dtype)):
            return True
    return _CALLED_ROW.fullmatch(plain(column.name)) is not None and are_distinct_integers(values)


def _numeric_among(rows: RowBatch, columns: list[int]) -> list[int]:
    """Return the columns that hold some numbers, and otherwise only gaps."""
    try:
        values = Numbers().read_with_gaps(rows, columns, "") if columns else np.empty((0, 0))
    except (UserError, pa.ArrowException):
        if len(columns) == 1:
            return []
        middle = len(columns) // 2
        return _numeric_among(rows, columns[:middle]) + _numeric_among(rows, columns[middle:])
    return [columns[place] for place in np.flatnonzero(~np.isnan(values).all(axis=0)).tolist()]


def _is_typed_text(name: str) -> bool:
    """Whether the header says that the column holds no numbers, as `zip:string` does."""
    return name.lower().endswith(":string")
