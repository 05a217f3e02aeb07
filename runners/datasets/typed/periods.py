"""Splits a typed graph by time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from runners.base.errors import UserError
from runners.datasets.base.raw import TRAIN, UNUSED, is_labelled
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped

_SECONDS_PER_DAY = 86_400


def split_by_time(
    raw: RawTyped, trained: tuple[float, float] | None, shares: Sequence[float], origin: str
) -> RawTyped:
    """Mark the rows after the training period, and split the labelled ones, if there are times.

    The periods begin where the source says, or where those of a `trained` model did, or else so
    that they have these `shares` of the labelled rows. A row without a time counts as late.
    """
    raw = replace(raw, relations=[_with_times_of_ends(each, raw.types) for each in raw.relations])
    timed = [table for table in raw.tables() if table.times is not None]
    labelled = next((table for table in raw.tables() if table.is_labelled), None)
    if not timed or labelled is None:
        return raw
    if labelled.times is None:
        raise UserError(
            f"{origin}: {timed[0].name} has times, so the split is by time, but {labelled.name} "
            "has the labels and no times. Give it a time_column, or a reference to a type with "
            "times. Or remove every time_column, to split at random."
        )
    if labelled.rows.split is not None:
        raise UserError(
            f"{origin}: {labelled.name} has both times and a column with its split. To split by "
            "time, give --split-column none; to keep that split, --time-column none."
        )
    cutoffs = raw.cutoffs or trained or _cutoffs(labelled, shares)
    if cutoffs is None:
        return raw
    val_from, test_from = (_shown(time, raw.has_dates) for time in cutoffs)
    if trained is None and not (labelled.times < cutoffs[0]).any():
        raise UserError(
            f"{origin}: no row of {labelled.name} is earlier than {val_from}, when validation "
            "begins, so none is left to train on. Check the column of times, and the periods."
        )

    def split(table: RawTable) -> RawTable:
        if table.times is None:
            return table
        rows = table.rows
        if table.is_labelled:
            roles = TRAIN + np.searchsorted(cutoffs, table.times, side="right")
            rows = replace(rows, split=np.where(np.isnan(table.times), UNUSED, roles))
        return replace(table, rows=rows, is_late=~(table.times < cutoffs[0]))

    raw = replace(raw.with_tables(list(map(split, raw.tables()))), cutoffs=cutoffs)
    late = [
        f"{each.name} ({each.is_late.sum():,})" for each in raw.tables() if each.is_late is not None
    ]
    notes = [
        f"Validation begins at {val_from}, and the test at {test_from}.",
        f"Rows that send no messages, as they are later or have no time: {', '.join(late)}.",
    ]
    return replace(raw, notes=(*notes, *raw.notes))


def _cutoffs(table: RawTable, shares: Sequence[float]) -> tuple[float, float] | None:
    assert table.times is not None
    times = np.sort(table.times[is_labelled(table.rows.labels) & ~np.isnan(table.times)])
    if not len(times):
        return None
    places = np.round(np.cumsum(shares[:2]) * len(times)).astype(np.int64)
    val_from, test_from = times[np.minimum(places, len(times) - 1)].tolist()
    return val_from, test_from


def _shown(time: float, is_date: bool) -> str:
    if not is_date:
        return np.format_float_positional(time, trim="-")
    moment = np.datetime64(round(time * _SECONDS_PER_DAY), "s")
    return str(np.datetime_as_string(moment, unit="D" if time.is_integer() else "s"))


def _with_times_of_ends(relation: RawRelation, types: list[RawTable]) -> RawRelation:
    """An edge that has a time or a label is no earlier than its ends."""
    table, times = relation.table, relation.table.times
    if times is None and not table.is_labelled:
        return relation
    for number, ends in ((relation.source, relation.sources), (relation.target, relation.targets)):
        if (of_type := types[number].times) is not None:
            times = of_type[ends] if times is None else np.fmax(times, of_type[ends])
    return replace(relation, table=replace(table, times=times))
