"""Reads the labels and the split from the table of nodes."""

import math
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import SPLIT_WORDS, Chosen, listing, mask_role, shown, words_of
from runners.datasets.base.limits import MAX_CLASSES, require_memory
from runners.datasets.base.parsed import ZERO_DECIMALS, is_literal, placeholders_in, without_zeros
from runners.datasets.base.raw import (
    CLASS_SEPARATOR,
    FOR_NUMBERS,
    TEST,
    TRAIN,
    UNLABELLED,
    UNUSED,
    VAL,
)
from runners.datasets.base.typed_names import typed_name
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import RowBatch, as_text, first_true, joined

_ROLES = (
    dict.fromkeys(("", "none", "unused", "unlabelled", "unlabeled", "predict"), UNUSED)
    | dict.fromkeys(("train", "training", "tr"), TRAIN)
    | dict.fromkeys(("val", "valid", "validation", "dev", "va"), VAL)
    | dict.fromkeys(("test", "testing", "te"), TEST)
)
_SPLIT_NAMES = SPLIT_WORDS | {"val", "validation", "heldout", "held"}
# Beside those, these words leave a name's meaning as it is, unlike `passed` or `score`.
_FILLERS = {"is", "in", "for", "use", "set", "mask", "flag", "data", "node", "out", "cv", "k"}
_MAX_FOLDS, _CELLS_SCREENED = 12, 200


class Placeholders:
    """Empties the labels that `--unlabelled` lists, also as pandas writes them: -1 as -1.0."""

    def __init__(self, text: str | None) -> None:
        self._words = placeholders_in(text)
        self._whole = (text or "").strip()  # A placeholder may have a comma in it.
        self._met: set[str] = set()

    def empty(self, rows: RowBatch, labels: Sequence[int]) -> None:
        if not self._words:
            return
        spellings = pa.array([self._whole, *map(without_zeros, self._words)])
        for column in labels:
            cells = rows.text(column)
            whole_numbers = compute.replace_substring_regex(cells, ZERO_DECIMALS, r"\1")
            is_unknown = compute.is_in(whole_numbers, spellings)
            self._met.update(compute.unique(whole_numbers.filter(is_unknown)).to_pylist())
            rows.columns[column] = compute.if_else(is_unknown, "", cells)

    def refusals(self, classes: list[str]) -> list[str]:
        """Refuse a list that changes nothing, or has a slip that leaves its placeholder a class."""
        absent = [w for w in self._words if not self._met & {without_zeros(w), self._whole}]
        spelled = {name.casefold(): name for name in classes}
        for word in absent:
            if close := get_close_matches(word.casefold(), spelled, n=1, cutoff=0.8):
                return [
                    f"no label is {shown(word)}, which --unlabelled names, but some are "
                    f"{shown(spelled[close[0]])}. Correct the flag."
                ]
        if absent and not self._met:
            return [f"no label is {listing(absent)}. Correct --unlabelled, or leave it out."]
        return []


def read_flags(
    rows: RowBatch, columns: Sequence[int], numbers: Numbers, hint: str = ""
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


def read_split(
    rows: RowBatch, column: int | None, masks: Sequence[int | None], numbers: Numbers, item: str
) -> NDArray[np.uint8]:
    """Read the `column` of split names, or else the masks of training, validation and test.

    `item` is what a row stands for.
    """
    if column is None:
        split = np.full(len(rows), UNUSED, dtype=np.uint8)
        for role, mask in zip((TRAIN, VAL, TEST), masks, strict=True):
            if mask is not None:
                members = read_flags(rows, [mask], numbers)[:, 0] == 1
                if (row := first_true(members & (split != UNUSED))) is not None:
                    raise rows.error(row, f"the {item} is in two splits. Keep it in only one.")
                split[members] = role
        return split
    words = rows.text(column)
    found = compute.index_in(compute.utf8_lower(words), pa.array(list(_ROLES)))
    if (row := first_true(found.is_null())) is not None:
        raise rows.error(
            row,
            f"{shown(words[row].as_py())} in the column {rows.name(column)} is no "
            "split. Write train, val or test or leave it empty, or rename the column.",
        )
    return np.asarray(np.take(list(_ROLES.values()), found.to_numpy()), dtype=np.uint8)


def unread_split(rows: RowBatch, taken: Collection[int]) -> list[str]:
    """Return a refusal if a column that is not `taken` may hold the split, by name or by words."""
    names = rows.table.names
    found = [
        names[column]
        for column, cells in enumerate(rows.columns)
        if column not in taken and _may_be_split(names[column], cells)
    ]
    if not found:
        return []
    choice = ",".join(found) if None not in map(mask_role, found) else found[0]
    return [
        f"the column {shown(found[0])} may say which vertices are held out, and a random split "
        f"would train on those. If it does, give --split-column {choice!r}; to split at random, "
        "--split-column none."
    ]


def _may_be_split(name: str, cells: pa.Array) -> bool:
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    words = {word for word in words_of(name) if not word.isdecimal()} - _FILLERS
    if words and words <= _SPLIT_NAMES and (is_text or pa.types.is_primitive(cells.type)):
        return len(compute.unique(cells)) <= _MAX_FOLDS
    if not is_text:
        return False
    for sample in (cells[:_CELLS_SCREENED], cells):  # Nearly every column fails on the first.
        values = set(compute.unique(compute.utf8_lower(as_text(sample))).to_pylist())
        if not values <= _ROLES.keys():
            return False
    return bool(values & SPLIT_WORDS) or {"tr", "te"} <= values


def number_classes(
    pieces: list[Any], columns: list[str], path: Path, chosen: Chosen
) -> tuple[Any, list[str]]:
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
    written = distinct.to_pylist()
    places = compute.index_in(cells, distinct).to_numpy()
    meant = written
    if not (is_literal(chosen.unlabelled) or chosen.is_stored_run):
        if separator := _separator_of_classes(written, columns[0]):
            return _as_flags(written, places, separator, path)
        meant = _in_one_spelling(written)
    names = sorted(set(meant) - {""}, key=sort_key)
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers.get(name, UNLABELLED) for name in meant], np.int32)[places], names


def _in_one_spelling(written: list[str]) -> list[str]:
    """Give labels such as 1 and 1.0 the shortest of their spellings."""
    shortest: dict[str, str] = {}
    for name in sorted(written, key=lambda name: (len(name), name)):
        shortest.setdefault(without_zeros(name), name)
    return [shortest[without_zeros(name)] for name in written]


def _separator_of_classes(written: list[str], column: str) -> str | None:
    """Return what joins several classes in a cell: in Neo4j's column, or if each is also alone."""
    if typed_name(column).role == "label" and any(";" in name for name in written):
        return ";"
    alone = set(written) - {""}
    for separator in (CLASS_SEPARATOR, ";"):
        if any(_classes_in(name, separator) <= alone for name in written if separator in name):
            return separator
    return None


def _classes_in(cell: str, separator: str) -> set[str]:
    return {name.strip() for name in cell.split(separator)}


def _as_flags(
    written: list[str], places: NDArray[Any], separator: str, path: Path
) -> tuple[Any, list[str]]:
    members = [_classes_in(cell, separator) - {""} for cell in written]
    names = sorted(set().union(*members), key=sort_key)
    require_memory(2 * len(places) * len(names), f"{path}, with {len(names):,} classes,")
    numbers = {name: number for number, name in enumerate(names)}
    flags = np.zeros((len(written), len(names)), np.int8)
    for row, classes in zip(flags, members, strict=True):
        row[[numbers[name] for name in classes]] = 1
        if not classes:
            row[:] = UNLABELLED
    return flags[places], names


def bin_values(values: NDArray[Any], num_bins: int, path: Path) -> tuple[Any, list[str]]:
    """Return labels and class names for ranges with equally many values. Equal values share one."""
    if values.ndim > 1:
        raise UserError(f"{path}: --label-bins takes one label column. Name only one.")
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.full(len(values), UNLABELLED), []
    last_of_each = (np.arange(1, num_bins + 1) * len(known) - 1) // num_bins
    highs = np.unique(known[last_of_each])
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
