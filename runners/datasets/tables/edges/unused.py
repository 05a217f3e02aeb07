"""Watches the columns of the edges that have no role, and stops if one bears on the task."""

import re
from typing import NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import GrowingArray
from runners.datasets.base.columns import (
    LABEL,
    SPLIT_WORDS,
    TIME_WORDS,
    Chosen,
    is_none,
    plain,
    shown,
    words_of,
)
from runners.datasets.base.typed_names import typed_name
from runners.datasets.tables.cells.rows import RowBatch
from runners.datasets.tables.edges.times import look_like_times
from runners.settings.tasks import EDGES

_MAX_VALUES = 12
_NO = {"0", "0.0", "-1", "-1.0", "false", "no", "neg", "negative"}
_YES = {"1", "1.0", "+1", "true", "yes", "pos", "positive"}
_LABEL_NAMES = {name for group in LABEL for name in group} | {"exists", "isedge", "link", "edge"}
_ATTRIBUTE = re.compile(r"""['"](\w+)['"]:""")


class UnusedColumns:
    """`used` are the columns that have a role, and `is_split` whether one holds edges out."""

    def __init__(self, first: RowBatch, used: list[int], is_split: bool, chosen: Chosen) -> None:
        self._first, self._chosen = first, chosen
        self._is_random = chosen.finds_edge_split and not is_split
        self._columns = columns = [
            column
            for column, cells in enumerate(first.columns)
            if column not in used and not chosen.is_stored_run and _is_scalar(cells.type)
        ]
        self._values: dict[int, set[str]] = {column: set() for column in columns}
        """The values of each column, in lower case, as long as it has few."""
        self._gephi_type = next((c for c in columns if plain(self._name(c)) == "type"), None)
        self._is_undirected = GrowingArray()

    def add(self, rows: RowBatch) -> None:
        if self._gephi_type is not None:
            kinds = compute.utf8_lower(rows.text(self._gephi_type))
            self._is_undirected.append(np.asarray(compute.equal(kinds, "undirected")))
        for column, values in list(self._values.items()):
            distinct = compute.unique(rows.text(column))[: _MAX_VALUES + 1]
            values.update(compute.utf8_lower(distinct).to_pylist())
            if len(values) > _MAX_VALUES:
                del self._values[column]

    def finish(self) -> NDArray[np.bool_] | None:
        """Return which rows say that they are undirected, as Gephi's do; None if none does."""
        if self._is_random:
            for column in self._columns:
                self._check_name_and_times(column)
        for column, values in self._values.items():
            has_split_words = values & SPLIT_WORDS or {"tr", "te"} <= values
            if self._is_random and self._chosen.edge_split is None and has_split_words:
                self._refuse_split(column)
            self._check_marks(column, values - {""})
        is_undirected = self._is_undirected.joined()
        return is_undirected if is_undirected.any() else None

    def _check_name_and_times(self, column: int) -> None:
        cells, words = self._first.text(column), set(words_of(self._name(column)))
        if self._chosen.edge_split is None and words & SPLIT_WORDS:
            self._refuse_split(column)
        if self._chosen.time is None and (words & TIME_WORDS or look_like_times(cells)):
            self._refuse(
                column,
                "may hold times, and a random split lets the future predict the past. Give "
                f"--time-column {self._as_flag(column)} to hold out the latest edges, or "
                "--time-column none to split at random.",
            )

    def check_attributes(self, column: int) -> None:
        """Refuse a split or times among the attributes in a column of networkx's dicts."""
        cells = self._first.text(column)[:1000].to_pylist()
        keys = {key.lower() for cell in cells for key in _ATTRIBUTE.findall(cell)}
        for choice, flag, words in (
            (self._chosen.edge_split, "--edge-split-column", SPLIT_WORDS | {"set"}),
            (self._chosen.time, "--time-column", TIME_WORDS),
        ):
            if self._is_random and choice is None and keys & words:
                self._refuse(
                    column,
                    f"has the attribute {shown(min(keys & words))}, which a random split would "
                    f"ignore. Save it as a column of its own, or give {flag} none.",
                )

    def _check_marks(self, column: int, values: set[str]) -> None:
        """Refuse a column of yes and no, which may say that some rows are not edges."""
        chosen, is_label = self._chosen, plain(self._name(column)) in _LABEL_NAMES
        if not values & _NO or not values <= _NO | _YES or is_none(chosen.weight):
            return
        if is_label or (chosen.label_kind == EDGES and values & _YES and chosen.weight is None):
            no = min(values & _NO)
            is_weight = values & _NO <= {"0", "0.0", "false"}
            fix = f"give --weight-column {self._as_flag(column)}" if is_weight else "delete them"
            self._refuse(
                column,
                f"may say which rows are edges. If those with {shown(no)} are none, {fix}. If "
                "every row is an edge, give --weight-column none, or delete the column.",
            )

    def _refuse_split(self, column: int) -> NoReturn:
        self._refuse(
            column,
            "may say which edges are held out, and a random split would train on those. Give "
            f"--edge-split-column {self._as_flag(column)} if it holds train, val and test, or "
            "--edge-split-column none to split at random.",
        )

    def _refuse(self, column: int, cause: str) -> NoReturn:
        raise UserError(f"{self._first.table.path}: the column {self._as_flag(column)} {cause}")

    def _name(self, column: int) -> str:
        table = self._first.table
        return typed_name(table.names[column]).name if table.has_header else ""

    def _as_flag(self, column: int) -> str:
        return shown(name) if (name := self._name(column)) else str(column + 1)


def _is_scalar(kind: pa.DataType) -> bool:
    is_binary = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return not (pa.types.is_nested(kind) or is_binary or pa.types.is_fixed_size_binary(kind))
