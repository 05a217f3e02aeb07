"""Parses a whole column as what it holds: numbers, dates, lists or categories."""

import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute
from scipy import sparse

from runners.base.errors import UserError
from runners.datasets.base.columns import shown
from runners.datasets.base.parsed import Column, DateColumn, NumberColumn, WordColumn
from runners.datasets.base.raw import LARGEST_FLOAT
from runners.datasets.tables.cells import dates, lists
from runners.datasets.tables.cells.numbers import GROUPED, NUMBER, Numbers, is_gap
from runners.datasets.tables.cells.rows import RowBatch, as_text, first_true, joined, matches
from runners.formats.encoding import Date, Encoder, Number

FIX = ", name the column in --category-columns, or leave it out with --feature-columns"
FIX_FOR_MODEL = ", or empty the cell"  # A trained model's columns cannot be chosen anew.

_LIKE_NUMBER = rf"(?i){NUMBER}|^({GROUPED}|true|false|[-+]?inf|\x{{2212}}[\d.,]+)$"
_BARE_VECTOR = r"^-?\d+(\.\d+)?([eE][-+]?\d+)?([;|, ]+-?\d+(\.\d+)?([eE][-+]?\d+)?)+$"
_WITH_UNIT = r"^[-+]?([$€£¥] ?-?[\d.,]+|[\d.,]+ ?[$€£¥%])$"
_MAX_STRAY_SHARE = 0.1  # A column with fewer cells of another kind has mistakes, and is not text.
_MAX_LEVELS = 20  # A column such as 1, 2, 3+ with so few values loses nothing as categories.
_ALSO_CATEGORIES = ("na", "none")  # North America, Namibia, or no plan.


class WholeColumn:
    """One column of every batch of rows. Each method parses it as one kind."""

    def __init__(self, batches: list[RowBatch], column: int, numbers: Numbers, fix: str) -> None:
        self._batches, self._column, self._numbers, self._fix = batches, column, numbers, fix
        self._name = batches[0].table.names[column]
        self.refusals: list[str] = []
        pieces = [rows.columns[column] for rows in batches]
        self._lists = pa.concat_arrays(pieces) if lists.is_list(pieces[0]) else None
        try:
            self._cells = joined([as_text(piece) for piece in pieces if self._lists is None])
            if self._lists is not None:
                self._lists.flatten().cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise UserError(
                f"{batches[0].table.path}: the column {shown(self._name)} holds {pieces[0].type}, "
                "which cannot be a feature. Leave it out with --feature-columns."
            ) from None
        self._is_gap = is_gap(self._cells)

    def detected(self, is_text: bool = False) -> list[Column]:
        """Parse the column as the kind of nearly all its cells, but no numbers if `is_text`."""
        if self._lists is not None:
            return self.vector() or [self.bag(None)]
        filled = self._cells.filter(~self._is_gap)

        def count(pattern: str) -> int:
            return int(matches(filled, pattern).sum())

        def is_nearly_all(number: int) -> bool:
            max_strays = max(_MAX_STRAY_SHARE * len(filled), 1)
            num_strays = len(filled) - number
            return num_strays <= max_strays and num_strays < number

        num_numbers, num_with_units = count(_LIKE_NUMBER), count(_WITH_UNIT)
        is_quantity = 2 * (num_numbers + num_with_units) > len(filled)
        if is_text and is_quantity:
            return [self.words()]
        if not len(filled) or is_nearly_all(num_numbers):
            return [self.numbers()]
        if is_nearly_all(count(dates.DATE)):
            readings = self._readings()
            if is_nearly_all(max(int((~np.isnan(days)).sum()) for days in readings.values())):
                return [self._dates(readings, None)]
        if is_nearly_all(count(lists.BRACKETED)):
            return self.vector() or [self.bag(None)]
        if is_nearly_all(count(_BARE_VECTOR)) and count(r"\.") and (vector := self.vector()):
            return vector
        if not (is_quantity and num_with_units) and (separator := self._separator()):
            return [self.bag(separator)]
        if is_quantity and (num_with_units or len(compute.unique(filled)) > _MAX_LEVELS):
            stray = filled.filter(~matches(filled, NUMBER))[0].as_py()
            self.refusals.append(
                f"the column {shown(self._name)} looks like numbers, but has cells such as "
                f"{shown(stray)}. Leave only plain numbers and gaps in it{self._fix}."
            )
        return [self.words()]

    def like(self, trained: Encoder) -> list[Column]:
        """Parse the column as the kind that it had in training."""
        if isinstance(trained, Number):
            if self._lists is None and not re.search(r"\[\d+\]$", trained.name):
                return [self.numbers()]
            if vector := self.vector():
                return vector
        elif trained.kind == "list":
            return [self.bag(trained.separator)]
        elif self._lists is None and isinstance(trained, Date):
            return [self._dates(self._readings(), trained.day_first)]
        elif self._lists is None:
            return [self.words()]
        raise UserError(
            f"{self._batches[0].table.path}: the column {shown(self._name)} must hold what it held "
            f"in training: {trained.kind} values, as many in every row that has any."
        )

    def numbers(self) -> NumberColumn:
        parts = [
            self._numbers.read_with_gaps(rows, [self._column], self._fix) for rows in self._batches
        ]
        return NumberColumn(self._name, np.concatenate(parts)[:, 0])

    def words(self, is_forced: bool = False) -> Column:
        if self._lists is not None:
            return replace(self.bag(None), is_forced=is_forced)
        is_word = np.asarray(
            compute.is_in(compute.utf8_lower(self._cells), _texts(_ALSO_CATEGORIES))
        )
        cells = compute.if_else(self._is_gap & ~is_word, _texts([""])[0], self._cells)
        column = self._coded("category", cells, np.arange(len(cells)), len(cells))
        return replace(column, is_forced=is_forced)

    def bag(self, separator: str | None) -> WordColumn:
        if self._lists is None and separator is None:  # A prediction's table may lack brackets.
            separator = self._separator()
        split = self._split(separator)
        items, owners = _items(split), np.asarray(compute.list_parent_indices(split))
        is_item = np.asarray(compute.not_equal(items, ""))
        column = self._coded("list", items.filter(is_item), owners[is_item], len(split))
        return replace(column, separator=separator)

    def vector(self) -> list[Column]:
        """Return a column for each place of lists of numbers; none if their lengths differ."""
        split = self._split(None, brackets_vectors=True)
        lengths = compute.list_value_length(split).fill_null(0).to_numpy()
        items = split.flatten()
        if self._lists is None:
            is_empty = matches(self._cells, r"^[\[{]\s*[\]}]$")
            lengths = np.where(self._is_gap | is_empty, 0, lengths)
            items = _items(split.filter(lengths > 0))
            items = compute.if_else(is_gap(items), None, items)
        width = int(lengths.max())
        try:
            values = items.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return []
        if not width or not np.isin(lengths, (0, width)).all():
            return []
        if (place := first_true(np.abs(values) > LARGEST_FLOAT)) is not None:
            row = int(np.flatnonzero(lengths)[place // width])
            raise self._error(row, f"a number in the column {shown(self._name)} is too large.")
        matrix = np.full((width, len(split)), np.nan, np.float32)
        matrix[:, lengths > 0] = values.reshape(-1, width).T
        if width == 1 and self._lists is not None:
            return [NumberColumn(self._name, matrix[0])]
        return [NumberColumn(f"{self._name}[{index}]", row) for index, row in enumerate(matrix)]

    def _split(self, separator: str | None, brackets_vectors: bool = False) -> pa.Array:
        if self._lists is not None:
            return self._lists
        cells = compute.if_else(self._is_gap, _texts([""])[0], self._cells)
        if brackets_vectors:
            spaced = compute.replace_substring_regex(cells, r"[;|, ]+", " ")
            bracketed = compute.replace_substring_regex(spaced, "^(.+)$", r"[\1]")
            cells = compute.if_else(matches(cells, _BARE_VECTOR), bracketed, cells)
        return lists.split_cells(cells, separator)

    def _separator(self) -> str | None:
        cells = self._cells.filter(~matches(self._cells, lists.BRACKETED) & ~self._is_gap)
        return lists.separator_of(cells) if len(cells) else None

    def _coded(
        self, kind: Literal["category", "list"], items: pa.Array, owners: Any, num_rows: int
    ) -> WordColumn:
        # pandas writes 7 as 7.0 once a column has a gap.
        coded = compute.dictionary_encode(
            compute.replace_substring_regex(items, r"^(-?\d+)\.0$", r"\1")
        )
        entries = np.ones(len(items), np.float32), (owners, np.asarray(coded.indices))
        members = sparse.csr_array(entries, shape=(num_rows, len(coded.dictionary)))
        members.data[:] = 1  # An item that a list repeats counts once.
        return WordColumn(self._name, kind, coded.dictionary.to_pylist(), members)

    def _readings(self) -> dict[bool | None, NDArray[np.float64]]:
        """Return the days for each answer to whether the day comes before the month."""
        orders = (True, False) if dates.has_order(self._cells) else (None,)
        return {order: dates.read_days(self._cells, bool(order)) for order in orders}

    def _dates(self, readings: dict[bool | None, Any], trained: bool | None) -> DateColumn:
        failures = {order: int(np.isnan(days).sum()) for order, days in readings.items()}
        best = [order for order in readings if failures[order] == min(failures.values())]
        order = trained if trained in best else best[0]
        days, name = readings[order], shown(self._name)
        if (row := first_true(np.isnan(days) & ~self._is_gap)) is not None:
            cell = shown(self._cells[row].as_py())
            raise self._error(
                row, f"{cell} in the column {name} is not a date. Correct it{self._fix}."
            )
        if len(best) > 1 and trained is None:
            if (row := first_true(np.abs(readings[True] - readings[False]) > 0)) is not None:
                raise self._error(
                    row,
                    f"{shown(self._cells[row].as_py())} in the column {name} could start with the "
                    "day or the month, and no other date settles it. Write the dates as in "
                    f"2024-01-31{self._fix}.",
                )
            order = None
        return DateColumn(self._name, days, order)

    def _error(self, row: int, cause: str) -> UserError:
        for rows in self._batches:
            if row < len(rows):
                break
            row -= len(rows)
        return rows.error(row, cause)


def _texts(words: Any) -> pa.Array:
    return pa.array(words, pa.large_string())


def _items(split: pa.Array) -> pa.Array:
    items = split.flatten()
    if pa.types.is_floating(items.type):
        items = compute.if_else(compute.is_nan(items), None, items)
    return compute.utf8_trim_whitespace(items.cast(pa.large_string()).fill_null(""))
