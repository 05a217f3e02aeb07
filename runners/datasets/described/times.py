"""Gives each row its time: its own, or else the latest among the rows that it refers to."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.typed import RawRelation, RawTable

Times = NDArray[np.float64]

_MAX_RATIO = 100  # Times that are further apart are in different units.


def with_inherited_times(
    types: list[RawTable], references: list[RawRelation], timeless: set[int]
) -> list[RawTable]:
    """A type that refers to one with times gets times too, unless it is `timeless`."""
    times = [table.times for table in types]
    inheriting = [
        reference
        for reference in references
        if times[reference.source] is None and reference.source not in timeless
    ]
    for _ in types:  # No chain of types is longer.
        for reference in inheriting:
            if (referred := times[reference.target]) is None:
                continue
            known = times[reference.source]
            latest = np.full(types[reference.source].num_rows, np.nan) if known is None else known
            rows = reference.sources
            latest[rows] = np.fmax(latest[rows], referred[reference.targets])
            times[reference.source] = latest
    return [replace(table, times=found) for table, found in zip(types, times, strict=True)]


def check_units(columns: dict[str, tuple[Times, bool]], origin: object) -> None:
    """Refuse times that cannot be compared. Each comes with whether it is dates, by its key."""
    filled = [(key, times, is_date) for key, (times, is_date) in columns.items() if len(times)]
    for (key, times, is_date), (other, others, is_other_date) in pairwise(filled):
        low, high = sorted((abs(times).max(), abs(others).max()))
        is_apart = times.max() < others.min() or others.max() < times.min()
        if is_date != is_other_date or (not is_date and is_apart and high > _MAX_RATIO * low):
            raise UserError(
                f"{origin}: the times of {key} and of {other} are in different units. Write all as "
                "dates, or all as numbers of one unit."
            )
