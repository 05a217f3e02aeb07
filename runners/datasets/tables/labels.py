"""Reads the labels and the split from the table of nodes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import NodeColumns, listing, shown
from runners.datasets.base.limits import MAX_CLASSES
from runners.datasets.base.raw import (
    CLASS_SEPARATOR,
    FOR_NUMBERS,
    TEST,
    TRAIN,
    UNLABELLED,
    UNUSED,
    VAL,
)
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import Rows, first_true, joined

_ROLES = (
    dict.fromkeys(("", "none", "unused", "unlabelled", "unlabeled", "predict"), UNUSED)
    | dict.fromkeys(("train", "training", "tr"), TRAIN)
    | dict.fromkeys(("val", "valid", "validation", "dev", "va"), VAL)
    | dict.fromkeys(("test", "testing", "te"), TEST)
)


class Placeholders:
    """Empties the labels that `--unlabelled` lists, also as pandas writes them: -1 as -1.0."""

    def __init__(self, text: str | None) -> None:
        self._text = (text or "").strip()
        self._words = [word.strip() for word in self._text.split(",") if word.strip()]
        self._met: set[str] = set()

    def empty(self, rows: Rows, labels: Sequence[int]) -> None:
        if not self._words:
            return
        spellings = pa.array([self._text, *self._words, *(f"{word}.0" for word in self._words)])
        for column in labels:
            cells = rows.text(column)
            is_unknown = compute.is_in(cells, spellings)
            self._met.update(compute.unique(cells.filter(is_unknown)).to_pylist())
            rows.columns[column] = compute.if_else(is_unknown, "", cells)

    def warnings(self) -> list[str]:
        absent = [word for word in self._words if not self._met & {word, f"{word}.0", self._text}]
        return [f"No label is {listing(absent)}, which --unlabelled names."] if absent else []


def read_flags(
    rows: Rows, columns: Sequence[int], numbers: Numbers, hint: str = ""
) -> NDArray[np.int8]:
    """Read columns of 0 and 1. A row that is empty in all of them becomes `UNLABELLED`."""
    values = numbers.read(rows, columns, ", as 0 or 1", gaps=True)
    unknown = np.isnan(values).all(axis=1)
    wrong = (values != 0) & (values != 1) & ~unknown[:, None]
    if (row := first_true(wrong.any(axis=1))) is not None:
        column = columns[wrong[row].argmax()]
        cell, name = shown(rows.text(column)[row].as_py()), rows.name(column)
        raise rows.error(row, f"the column {name} holds {cell}, but must hold 0 or 1.{hint}")
    return np.where(unknown[:, None], UNLABELLED, values).astype(np.int8)


def read_split(rows: Rows, columns: NodeColumns, numbers: Numbers) -> NDArray[np.uint8]:
    """Read the column of split names, or else the true/false mask columns."""
    if columns.split is None:
        split = np.full(len(rows), UNUSED, dtype=np.uint8)
        for role, column in zip((TRAIN, VAL, TEST), columns.masks, strict=True):
            if column is not None:
                members = read_flags(rows, [column], numbers)[:, 0] == 1
                if (row := first_true(members & (split != UNUSED))) is not None:
                    raise rows.error(row, "the vertex is in two splits. Keep it in only one.")
                split[members] = role
        return split
    return read_roles(rows, columns.split)


def read_roles(rows: Rows, column: int) -> NDArray[np.uint8]:
    """Read a column of split names."""
    words = rows.text(column)
    found = compute.index_in(compute.utf8_lower(words), pa.array(list(_ROLES)))
    if (row := first_true(found.is_null())) is not None:
        raise rows.error(
            row,
            f"{shown(words[row].as_py())} in the column {rows.name(column)} is no "
            "split. Write train, val or test or leave it empty, or rename the column.",
        )
    return np.asarray(np.take(list(_ROLES.values()), found.to_numpy()), dtype=np.uint8)


def number_classes(pieces: list[Any], columns: list[str], path: Path) -> tuple[Any, list[str]]:
    """Return the labels and the class names, which are sorted so that row order does not matter."""
    if len(columns) > 1:
        if wrong := [name for name in columns if CLASS_SEPARATOR in name]:
            raise UserError(
                f"{path}: the label column {shown(wrong[0])} has {CLASS_SEPARATOR!r} in its name, "
                "which separates classes in predictions.csv. Rename it."
            )
        return np.concatenate(pieces), columns
    cells = joined(pieces)
    distinct = compute.unique(cells)
    if len(distinct) > MAX_CLASSES:
        raise UserError(
            f"{path}: the column {shown(columns[0])} has {len(distinct):,} classes; the limit is "
            f"{MAX_CLASSES:,}. Choose another with --label-column. {FOR_NUMBERS}"
        )
    names = sorted(filter(None, distinct.to_pylist()), key=sort_key)
    found = compute.index_in(cells, pa.array(names, pa.large_string()))
    return found.fill_null(UNLABELLED).to_numpy(), names


def bin_values(values: NDArray[Any], num_bins: int, path: Path) -> tuple[Any, list[str]]:
    """Return labels and class names for ranges with equally many values. Equal values share one."""
    if values.ndim > 1:
        raise UserError(f"{path}: --label-bins takes one label column. Name only one.")
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.full(len(values), UNLABELLED), []
    highs = np.unique(known[(np.arange(1, num_bins + 1) * len(known) - 1) // num_bins])
    lows = known[[0, *np.searchsorted(known, highs[:-1], side="right")]]
    ranges = (
        dict.fromkeys(np.format_float_positional(end, trim="-") for end in ends)
        for ends in zip(lows, highs, strict=True)
    )
    labels = np.where(np.isnan(values), UNLABELLED, np.searchsorted(highs, values))
    return labels, [" to ".join(ends) for ends in ranges]


def sort_key(name: str) -> tuple[float, str]:
    """Sort numbers by their value, ahead of words."""
    try:
        value = float(name)
    except ValueError:
        value = math.inf
    return value if math.isfinite(value) else math.inf, name
