"""Parses cells as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.datasets.base.columns import shown
from runners.datasets.base.parsed import GAP_WORDS
from runners.datasets.base.raw import LARGEST_FLOAT
from runners.datasets.tables.cells.lists import is_list
from runners.datasets.tables.cells.rows import RowBatch, as_text, first_true, matches

NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"

_COULD_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
GROUPED = "[-+]?\\d{1,3}([.,'’ \xa0\u202f]\\d{3})+([.,]\\d+)?"  # noqa: RUF001
_WORDS = {"true": "1", "false": "0"}
_NUMERIC_KINDS = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean


class Numbers:
    """Reads one table's numbers. Whether 1,234 is a fraction depends on the rest of the file."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[RowBatch, int, str]] = {}
        """For each decimal mark, the first cell that has it."""
        self._is_certain = False

    def read(
        self, rows: RowBatch, columns: Sequence[int], fix: str, gaps: bool = False
    ) -> NDArray[Any]:
        """Return `columns` as a matrix. `fix` ends a bad cell's error; `gaps` allows NaN gaps."""
        values = self._parse(rows, columns)
        bad = ~(np.abs(values) <= LARGEST_FLOAT)
        if gaps and bad.any():
            bad &= np.stack(
                [compute.not_equal(rows.text(column), "") for column in columns], axis=1
            )
        _refuse_any(bad, rows, columns, fix)
        return values.astype(np.float32, order="C")

    def read_with_gaps(
        self, rows: RowBatch, columns: Sequence[int], fix: str, dtype: Any = np.float32
    ) -> NDArray[Any]:
        """Like `read` for columns that are not lists, with NaN for `NA` and other `GAP_WORDS`."""
        values = self._parse(rows, columns)
        bad = ~(np.abs(values) <= LARGEST_FLOAT)
        for place in np.flatnonzero(bad.any(axis=0)).tolist():
            cells = rows.columns[columns[place]].filter(bad[:, place])
            if pa.types.is_floating(cells.type):
                bad[:, place] &= ~np.isnan(values[:, place])
            else:
                bad[bad[:, place], place] = ~is_gap(as_text(cells))
        _refuse_any(bad, rows, columns, fix)
        return values.astype(dtype, order="C")

    def finish(self) -> None:
        """Refuse a file in which every decimal mark could be a thousands separator."""
        for mark, (rows, row, cell) in self._seen.items():
            if not self._is_certain and (mark == ".") == (rows.table.delimiter == ";"):
                raise rows.error(
                    row,
                    f"{shown(cell)} could be a fraction or {cell.replace(mark, '')}, and no other "
                    "number settles it. Save numbers without thousands separators, or with more "
                    "or fewer than three decimals.",
                )

    def _parse(self, rows: RowBatch, columns: Sequence[int]) -> NDArray[np.float64]:
        if all(pa.types.is_string(rows.columns[column].type) for column in columns):
            return self._from_text(rows, columns)
        return np.concatenate([self._from_any(rows, column) for column in columns], axis=1)

    def _from_any(self, rows: RowBatch, column: int) -> NDArray[np.float64]:
        cells = rows.columns[column]
        if is_list(cells):  # A vector per row.
            lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
            if (row := first_true((lengths != lengths[0]) | (lengths == 0))) is not None:
                name = rows.name(column)
                raise rows.error(row, f"the list in {name} is empty, or not as long as the others.")
            return _floats(cells.flatten()).reshape(len(rows), -1)
        if any(is_kind(cells.type) for is_kind in _NUMERIC_KINDS):
            return _floats(cells)[:, None]
        return self._from_text(rows, [column])

    def _from_text(self, rows: RowBatch, columns: Sequence[int]) -> NDArray[np.float64]:
        """Parse text cells, giving NaN for one that is not a number."""
        cells = as_text(pa.concat_arrays([rows.columns[column] for column in columns]))
        content = cells.buffers()[2].to_pybytes() if cells.buffers()[2] else b""
        text = compute.replace_substring(cells, ",", ".") if b"," in content else cells
        try:
            values = _floats(text)
        except pa.ArrowInvalid:
            text = compute.replace_substring(compute.utf8_lower(text), "\N{MINUS SIGN}", "-")
            for word, digit in _WORDS.items():
                text = compute.if_else(compute.equal(text, word), digit, text)
            values = _floats(compute.if_else(matches(text, NUMBER), text, None))
        for mark in ".,":
            if mark.encode() in content and not (self._is_certain and mark in self._seen):
                self._note_mark(mark, rows, cells, ~np.isnan(values))
        return values.reshape(len(columns), -1).T

    def _note_mark(
        self, mark: str, rows: RowBatch, cells: pa.Array, is_number: NDArray[Any]
    ) -> None:
        marked = np.flatnonzero(np.asarray(compute.match_substring(cells, mark)) & is_number)
        if not len(marked):
            return
        first = int(marked[np.argmin(marked % len(rows))])
        self._seen.setdefault(mark, (rows, first % len(rows), cells[first].as_py()))
        self._is_certain |= not matches(cells.take(marked), _COULD_BE_THOUSANDS).all()
        if len(self._seen) > 1:
            (early, early_row, early_cell), (late, late_row, late_cell) = self._seen.values()
            raise late.error(
                late_row,
                f"{shown(late_cell)} and {shown(early_cell)} ({early.place(early_row)}) have "
                "different decimal marks. Use only one, and no thousands separators.",
            )


def _refuse_any(bad: NDArray[np.bool_], rows: RowBatch, columns: Sequence[int], fix: str) -> None:
    """Raise the error for the first cell that is `bad`, if there is one."""
    if (row := first_true(bad.any(axis=1))) is None:
        return
    column = columns[min(bad[row].argmax(), len(columns) - 1)]  # A list gives several values.
    value, name = rows.columns[column][row].as_py(), rows.name(column)
    cell = "" if value is None else str(value).strip()
    if not cell:
        raise rows.error(row, f"the column {name} has a gap. Fill it{fix}.")
    place = f"{shown(cell)} in the column {name}"
    if re.fullmatch(GROUPED, cell):
        raise rows.error(row, f"{place} has thousands separators. Remove them.")
    what = "is too large" if re.match(NUMBER, cell) else "is not a number"
    raise rows.error(row, f"{place} {what}. Correct it{fix}.")


def is_gap(texts: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(compute.is_in(compute.utf8_lower(texts), pa.array(GAP_WORDS, texts.type)))


def _floats(cells: pa.Array) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
