"""Reads the edges' times, and recognises times in a column that no flag names."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import count_by_blocks
from runners.datasets.base.columns import shown
from runners.datasets.tables.cells.dates import DATE, has_order, read_days
from runners.datasets.tables.cells.numbers import NUMBER, Numbers
from runners.datasets.tables.cells.rows import RowBatch, first_true, matches

FIRST_UNIX_TIME = 1e8

# Unix time from 1973 to 2103 in s, ms, us and ns; and dates as 20240131 or 20240131235959.
_TIMES = [(FIRST_UNIX_TIME * unit, 4.2e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_TIMES += [(1.9e7, 2.1e7), (1.9e13, 2.1e13)]
_YEARS = (1800, 2100)
_SPREADSHEET_DAYS = (29221, 51136)  # 1980 to 2040, counted from 1900.
_MONTH = r"^(0?[1-9]|1[0-2])[-./]((?:19|20)\d\d)$"
_YEAR_LAST = r"^[0-3]?\d[0-3]\d(19|20)\d\d$"  # As in 31012024, which does not sort as a number.
_SECONDS_PER_DAY = 86_400


def kind_of_numbers(values: NDArray[Any]) -> str | None:
    """Return the kind of times that all of `values` look like, or None."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
    if any(first <= low and high <= last for first, last in _TIMES):
        return "times"
    if _YEARS[0] <= low and high <= _YEARS[1] and not count_by_blocks(lambda v: v % 1, values):
        return "years"
    if _SPREADSHEET_DAYS[0] <= low and high <= _SPREADSHEET_DAYS[1]:
        return "a spreadsheet's dates"
    return None


def look_like_times(cells: pa.Array) -> bool:
    cells = cells.filter(compute.not_equal(cells, ""))
    if matches(cells, f"{DATE}|{_MONTH}").sum() > len(cells) / 2:
        return True
    numbers = cells.filter(matches(cells, NUMBER))
    values = compute.replace_substring(numbers, ",", ".").cast(pa.float64()).to_numpy()
    return len(numbers) > len(cells) / 2 and kind_of_numbers(values[values > 0]) is not None


class Times:
    """Collects a column of numbers, months or dates, as numbers in the same order."""

    def __init__(self, column: int, first: RowBatch, is_stored_run: bool) -> None:
        cells = first.text(column)
        self._column, self._numbers, self._is_stored_run = column, Numbers(), is_stored_run
        self._name = f"{first.table.path}: the dates in {first.name(column)}"
        self._has_months = not is_stored_run and matches(cells, _MONTH).all()
        self._has_days = matches(cells, DATE).any()
        self._pieces: dict[bool, list[NDArray[np.float64]]] = {True: [], False: []}
        """The times if the day comes first, and if the month does, until a date rules one out."""
        if matches(cells, _YEAR_LAST).all() and not matches(cells, r"^(19|20)\d{6}$").all():
            raise UserError(f"{self._name} seem to end in the year. Write them as 2024-01-31.")

    @property
    def has_dates(self) -> bool:
        """Whether the times are days since 1970."""
        return bool(self._has_days or self._has_months)

    def add(self, rows: RowBatch) -> None:
        cells = rows.text(self._column)
        if has_order(cells):
            read = {day_first: self._read(rows, day_first) for day_first in self._pieces}
        else:
            read = dict.fromkeys(self._pieces, self._read(rows, day_first=True))
        gaps = {day_first: first_true(np.isnan(times)) for day_first, times in read.items()}
        self._pieces = {
            day_first: [*self._pieces[day_first], times]
            for day_first, times in read.items()
            if gaps[day_first] is None
        }
        if not self._pieces:
            row = max(row for row in gaps.values() if row is not None)
            raise rows.error(
                row,
                f"{shown(cells[row].as_py())} in the column {rows.name(self._column)} is no time. "
                "Give every row a number, or every row a date such as 2024-01-31 12:00. To "
                "split at random, give --time-column none.",
            )

    def finish(self) -> NDArray[np.float64]:
        self._numbers.finish()
        pieces, *others = self._pieces.values()
        if others and not all(map(np.array_equal, pieces, others[0])):
            raise UserError(
                f"{self._name} could start with the day or with the month. Write them as "
                "2024-01-31, or give --time-column none to split at random."
            )
        times = np.concatenate(pieces)
        if self._is_stored_run and self._has_days:  # Its split saw only whole seconds.
            return np.floor(np.round(times * _SECONDS_PER_DAY, 5))
        return times

    def _read(self, rows: RowBatch, day_first: bool) -> NDArray[np.float64]:
        cells = rows.text(self._column)
        if self._has_months:
            return read_days(compute.replace_substring_regex(cells, _MONTH, r"\2-\1-01"), day_first)
        if self._has_days:
            return read_days(cells, day_first)
        fix = ", or give --time-column none"
        return self._numbers.read_with_gaps(rows, [self._column], fix, np.float64)[:, 0]
