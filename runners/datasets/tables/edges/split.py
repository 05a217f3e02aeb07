"""Reads the columns of a table of edges that say which are held out: their split, or their time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    MASKS,
    SPLIT,
    TIME,
    Chosen,
    MissingLabelError,
    Usual,
    is_none,
    select,
    usual_column,
)
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import RowBatch
from runners.datasets.tables.edges.times import Times, look_like_times
from runners.datasets.tables.labels import read_split
from runners.settings.tasks import EDGES

_TIME_OR_OTHER: Usual = (("time", "ts", "year", "created"),)  # A `time` may be a duration.


class EdgeSplit:
    """Collects one table's split, given its `first` rows. It has none unless the task is links."""

    def __init__(self, first: RowBatch, chosen: Chosen, ends: tuple[int, int]) -> None:
        self._table, self._ends = first.table, ends
        self._names = first.table.names if first.table.has_header else [""] * len(first.columns)
        self._pieces: list[NDArray[np.uint8]] = []
        self._masks: list[int | None] = []
        self._split = self._chosen(chosen.edge_split, "--edge-split-column")
        self._time = self._chosen(chosen.time, "--time-column")
        if chosen.label_kind == EDGES and not self.columns and chosen.edge_split is None:
            self._find_split(chosen.is_stored_run)
        if chosen.finds_edge_split and not (self.columns or chosen.time):
            self._find_time(first)
        self._times = None if self._time is None else Times(self._time, first, chosen.is_stored_run)

    @property
    def columns(self) -> list[int]:
        return [column for column in (self._split, self._time, *self._masks) if column is not None]

    @property
    def role(self) -> str:
        return "time" if self._times else "split"

    def add(self, rows: RowBatch) -> None:
        if self._times:
            self._times.add(rows)
        elif self.columns:
            try:
                self._pieces.append(read_split(rows, self._split, self._masks, Numbers(), "edge"))
            except UserError as error:
                raise UserError(f"{error} To ignore it, give --edge-split-column none.") from None

    def finish(self) -> dict[str, NDArray[Any]]:
        """Return the field of `RawGraph` that has a value for each row, if there is one."""
        if self._times:
            return {"edge_times": self._times.finish()}
        return {"edge_roles": np.concatenate(self._pieces)} if self._pieces else {}

    def _chosen(self, choice: str | None, flag: str) -> int | None:
        if choice is None or is_none(choice):
            return None
        if not self._table.has_header and not choice.isdecimal():
            raise MissingLabelError(
                f"{self._table.path} has no header, so {flag} takes a column's number from 1."
            )
        column = select(self._names, choice, flag, self._table.path)[0]
        if column in self._ends:
            raise UserError(f"{self._table.path}: {flag} names a column of ids. Name another.")
        return column

    def _usual(self, role: Usual, flag: str) -> int | None:
        return usual_column(self._names, role, self._table.path, self._ends, f"Choose with {flag}.")

    def _find_split(self, is_stored_run: bool) -> None:
        self._split = self._usual(SPLIT[:1] if is_stored_run else SPLIT, "--edge-split-column")
        if self._split is None and not is_stored_run:
            self._masks = [self._usual(names, "--edge-split-column") for names in MASKS]

    def _find_time(self, first: RowBatch) -> None:
        self._time = self._usual(TIME, "--time-column")
        column = self._usual(_TIME_OR_OTHER, "--time-column") if self._time is None else None
        if column is not None and look_like_times(first.text(column)):
            self._time = column
