"""Reads the column of a table of edges that says which are held out: their split, or their time."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import LABEL, SPLIT, Chosen, plain, select, shown, usual_column
from runners.datasets.tables.cells.dates import DATE, has_order, read_days
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import Rows, Table, first_true
from runners.datasets.tables.labels import read_roles
from runners.settings.tasks import LINK


class EdgeSplit:
    """Collects one table's column. `column` is None if it has none, or the task needs none."""

    def __init__(self, table: Table, chosen: Chosen, ends: tuple[int, int]) -> None:
        self.role = "time" if chosen.time else "split"
        self._numbers, self._pieces = Numbers(), list[NDArray[Any]]()
        self._has_dates: bool | None = None
        self.column: int | None = None
        flag = "--time-column" if chosen.time else "--edge-split-column"
        names = table.names if table.has_header else [""] * len(table.names)
        if found := select(names, chosen.time or chosen.edge_split, flag, table.path):
            self.column = found[0]
        elif chosen.task == LINK:
            self.column = usual_column(names, SPLIT[:1], table.path, ends, f"Choose with {flag}.")
        labels = [own for own in names if chosen.task == LINK and plain(own) in LABEL[0]]
        self.warnings = [
            f"Every row of {table.path.name} counts as an edge, whatever its {shown(own)} is. If "
            "some rows are negatives, delete them: Halograph draws its own."
            for own in labels
        ]
        if self.column in ends:
            raise UserError(f"{table.path}: {flag} names a column of ids. Name another.")

    def add(self, rows: Rows) -> None:
        if self.column is not None:
            read = self._times if self.role == "time" else read_roles
            self._pieces.append(read(rows, self.column))

    def finish(self, kept: NDArray[np.bool_] | slice) -> dict[str, Any]:
        """Return the field of `RawGraph` that has the values of the `kept` edges."""
        self._numbers.finish()
        name = "edge_times" if self.role == "time" else "edge_roles"
        return {name: np.concatenate(self._pieces)[kept]} if self._pieces else {}

    def _times(self, rows: Rows, column: int) -> NDArray[np.float64]:
        cells = rows.text(column)
        if self._has_dates is None:
            self._has_dates = compute.match_substring_regex(cells, DATE).true_count > 0
        if not self._has_dates:
            times = self._numbers.read_with_gaps(rows, [column], "", np.float64)[:, 0]
        elif has_order(cells):
            raise UserError(
                f"{rows.table.path}: the dates in {rows.name(column)} could start with the day or "
                "with the month. Write them as 2024-01-31."
            )
        else:
            times = read_days(cells.cast(pa.string()), day_first=True)
        if (row := first_true(np.isnan(times))) is not None:
            raise rows.error(
                row,
                f"{shown(cells[row].as_py())} in the column {rows.name(column)} is no time. Give "
                "every edge a number, or every edge a date such as 2024-01-31 12:00.",
            )
        return np.asarray(times)
