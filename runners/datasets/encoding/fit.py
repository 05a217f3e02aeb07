"""Fits an encoding to the vertices that training reads. Each column's depends on it alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.datasets.base.parsed import (
    GAP_WORDS,
    Column,
    DateColumn,
    NumberColumn,
    Parsed,
    WordColumn,
)
from runners.formats.encoding import ENCODING_VERSION, Cycle, Date, Encoder, Encoding, Number, Words

MAX_CATEGORIES, MAX_ITEMS = 1_000, 10_000

LeftOut = dict[str, list[str]]
"""The names of the columns that give no feature, by the reason."""


def fit(
    parsed: Parsed, is_read: NDArray[np.bool_], scale: str | None, table: str
) -> tuple[Encoding, LeftOut]:
    """Return an encoder for each usable column. `scale` is the user's `--scale`."""
    left_out: LeftOut = {"other ids": parsed.ids} if parsed.ids else {}
    encoders: list[Encoder] = []
    previous_gaps = np.zeros(int(is_read.sum()), bool)
    for column in parsed.columns:
        if reason := _why_unusable(column, is_read):
            left_out.setdefault(reason, []).append(column.name)
        elif isinstance(column, WordColumn):
            encoders.append(_words(column, is_read))
        else:
            values = column.values[is_read]
            gaps = np.isnan(values)
            # The places of a list of numbers have the same gaps, and one mark does for all.
            is_repeat = column.name.endswith("]") and np.array_equal(gaps, previous_gaps)
            marks_gaps = bool(gaps.any()) and not is_repeat
            previous_gaps = gaps
            encoders.append(_quantity(column, values[~gaps], marks_gaps, scale))
    return Encoding(format_version=ENCODING_VERSION, columns=tuple(encoders), table=table), left_out


def _why_unusable(column: Column, is_read: NDArray[np.bool_]) -> str | None:
    where = "" if is_read.all() else " on the training vertices"
    if not isinstance(column, WordColumn):
        return f"empty{where}" if np.isnan(column.values[is_read]).all() else None
    counts = np.bincount(column.members[is_read].indices, minlength=len(column.words))
    if not counts[[word != "" for word in column.words]].any():
        return f"empty{where}"
    if column.is_forced:
        return None
    if np.isin(counts, (0, is_read.sum())).all():
        return f"constant{where}"
    is_filled = np.array([len(w) > 4 or w.lower() not in GAP_WORDS for w in column.words], bool)
    filled = counts[is_filled]
    num_unique = (filled == 1).sum()
    return "free text or ids" if num_unique > filled.sum() / 2 else None


def _quantity(
    column: NumberColumn | DateColumn, known: NDArray[Any], marks_gaps: bool, scale: str | None
) -> Number | Date:
    mean = float(known.mean(dtype=np.float64))
    fitted: dict[str, Any] = {"name": column.name, "fill": mean, "marks_gaps": marks_gaps}
    is_flag = ((known == 0) | (known == 1)).all()
    if isinstance(column, DateColumn) or not (is_flag or scale == "none"):
        # Rounding can give a constant a tiny deviation, which would blow up a later value.
        is_constant = known.min() == known.max()
        fitted["centre"] = mean
        fitted["scale"] = 1.0 if is_constant else float(known.std(dtype=np.float64))
    if isinstance(column, DateColumn):
        return Date(kind="date", cycles=_cycles(known), day_first=column.day_first, **fitted)
    return Number(kind="number", **fitted)


def _words(column: WordColumn, is_read: NDArray[np.bool_]) -> Words:
    """Keep the commonest words. Those that one vertex alone has share the feature for others."""
    from sklearn.preprocessing import OneHotEncoder  # It takes a second to import.

    # The encoder gets ranks in sorted order, so that the order of the rows cannot settle a tie.
    codes = column.members[is_read].indices
    seen = sorted(np.unique(codes).tolist(), key=column.words.__getitem__)
    ranks = np.zeros(len(column.words), np.int64)
    ranks[seen] = np.arange(len(seen))
    encoder = OneHotEncoder(
        min_frequency=1 if column.is_forced else 2,
        max_categories=1 + (MAX_CATEGORIES if column.kind == "category" else MAX_ITEMS),
    ).fit(ranks[codes, None])
    (rare,) = encoder.infrequent_categories_
    common = np.setdiff1d(encoder.categories_[0], [] if rare is None else rare)
    return Words(
        kind=column.kind,
        name=column.name,
        values=tuple(column.words[seen[rank]] for rank in common),
        has_other=rare is not None,
        separator=column.separator,
    )


def _cycles(days: NDArray[Any]) -> tuple[Cycle, ...]:
    has_times = (days != np.floor(days)).any()
    return ("year", "week", "day") if has_times else ("year", "week")
