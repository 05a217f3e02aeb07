"""Finds the column of edge weights, reads it, and stops if it may hold something else."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import GrowingArray, by_blocks, count_by_blocks, selected
from runners.datasets.base.columns import WEIGHT, Chosen, is_none, select, shown, usual_column
from runners.datasets.tables.cells.numbers import NUMBER, Numbers
from runners.datasets.tables.cells.rows import RowBatch, Table, first_true, matches
from runners.datasets.tables.edges.times import FIRST_UNIX_TIME, kind_of_numbers
from runners.settings.tasks import EDGES

THIRD = 2
_SETTLE = "Give --weight-column none to leave it out, or --weight-column 3 if it holds weights."
_MIN_STEPS = 20


class WeightColumn:
    """Collects one table's weights. `taken` are the columns of the ends and of the split."""

    def __init__(self, table: Table, chosen: Chosen, taken: list[int]) -> None:
        self._table, self._chosen, self._numbers = table, chosen.weight, Numbers()
        self._weights = GrowingArray()
        self.key: str | None = None
        """The weight's name, if the column holds dicts of attributes, as networkx writes them."""
        self._has_key = False
        self._fix = _SETTLE
        if chosen.label_kind == EDGES:
            self._fix += " If it holds times, give --time-column 3."
        # Without a header, the third column is a guess only where it follows the two ends.
        is_third_free = max(taken[:2]) < THIRD < len(table.names) and THIRD not in taken
        guesses = chosen.weight is None and not table.has_header and is_third_free
        is_named = chosen.weight is not None or table.has_header
        is_wanted = not is_none(chosen.weight) and (is_named or guesses)
        self.column = self._find_column() if is_wanted else None
        self._checks_guess = guesses and self.key is None and not chosen.is_stored_run
        if self.column in taken:
            raise UserError(
                f"{table.path}: --weight-column names a column of ids or splits. Name another."
            )

    def add(self, rows: RowBatch) -> None:
        if self.column is None:
            if self._checks_guess:
                self._check_unused(rows)
            return
        if self.key is not None:
            rows.columns[self.column] = self._from_dicts(rows.text(self.column), self.key)
        weights = self._numbers.read(rows, [self.column], ", or give --weight-column none")[:, 0]
        if (row := first_true(weights < 0)) is not None:
            raise rows.error(
                row,
                f"the weight {weights[row]:g} is negative. Use 0 or more, or give "
                "--weight-column none.",
            )
        self._weights.append(weights)

    def finish(self) -> NDArray[np.float32] | None:
        self._numbers.finish()
        if self.key is not None and not self._has_key:
            if self._chosen is not None:
                raise UserError(
                    f"{self._table.path}: no edge has the attribute {shown(self.key)}, which "
                    "--weight-column names."
                )
            self.column = self.key = None
        if self.column is None or not self._weights:
            return None
        weights = self._weights.joined()
        if self._checks_guess:
            self._check_guess(weights)
        return weights

    def _find_column(self) -> int | None:
        table, chosen = self._table, self._chosen
        names = table.names  # Without a header, the cells of the first row.
        if table.has_header:
            if chosen is None:
                return usual_column(names, WEIGHT, table.path, fix="Choose with --weight-column.")
            return select(names, chosen, "--weight-column", table.path)[0]
        if chosen is not None and chosen.isdecimal() and 1 <= int(chosen) <= len(names):
            return int(chosen) - 1
        third = names[THIRD] if len(names) > THIRD else ""
        if third.startswith("{"):
            self.key = chosen or "weight"
            return THIRD
        if chosen is None:
            return THIRD if re.match(NUMBER, third) else None
        if chosen == "weight" and third:
            return THIRD
        raise UserError(
            f"{table.path} has no header, and {len(names)} columns. For --weight-column, give a "
            f"column's number, counting from 1, or none, in place of {shown(chosen)}."
        )

    def _from_dicts(self, cells: pa.Array, key: str) -> pa.Array:
        """Extract `key` from each cell's dict. As in networkx, an edge without it weighs 1."""
        pattern = rf"""['"]{re.escape(key)}['"]: *(?:np\.\w+\()?(?P<weight>[^,)}}]*)"""
        found = compute.struct_field(compute.extract_regex(cells, pattern), [0])
        self._has_key |= found.null_count < len(found)
        return found.fill_null("1")

    def _check_unused(self, rows: RowBatch) -> None:
        """Refuse numbers below a first cell that is none, as it may just be a gap."""
        if (row := first_true(matches(rows.text(THIRD), NUMBER))) is not None:
            cause = "the third column has a number, unlike in the first row"
            raise rows.error(row, f"{cause}. {_SETTLE}")

    def _check_guess(self, weights: NDArray[np.float32]) -> None:
        """Refuse an unnamed third column that may be times, row numbers, or marks of non-edges."""
        given = selected(weights, by_blocks(lambda block: block > 0, weights))
        steps = weights[:-1], weights[1:]
        num_rises, num_falls = (count_by_blocks(kind, *steps) for kind in (np.less, np.greater))
        if kind := kind_of_numbers(given):
            doubt = f"looks like {kind} ({given.min():.6g} to {given.max():.6g})"
        elif not num_falls and num_rises >= _MIN_STEPS:
            doubt = "only rises, as times and row numbers do"
        elif len(given) < len(weights):
            doubt = f"has zeros, which as weights remove {len(weights) - len(given):,} of the edges"
        elif count_by_blocks(lambda block: block > FIRST_UNIX_TIME, given) >= len(given) / 2:
            doubt = "is as large as times are"
        else:
            return
        raise UserError(
            f"{self._table.path}: its third column {doubt}, and no header names it. {self._fix}"
        )
