"""Choosing each method's best setting in a grid, by its validation score alone."""

import os
from pathlib import Path

from ae.comparison.collect import Group, Row
from ae.experiments.columns import SCORE_COLUMNS
from ae.experiments.grids import CLUSTER_AXES, describe_value
from ae.tables.repeating import command
from runners.settings.metrics import METRICS
from runners.settings.spec import settings_that_affect
from runners.settings.tags import NOT_THE_RESULT, Affects

# These axes give the conditions under which a method runs: cluster, hardware, data, seed,
# precision, and the metric, since scores of different metrics do not compare.
_CONDITIONS = {
    "dtype",
    "metric",
    *CLUSTER_AXES,
    *settings_that_affect(NOT_THE_RESULT | Affects.DATA | Affects.COLUMNS),
}


def conditions_and_setting(row: Row) -> tuple[list[str], list[str]]:
    """Describe the row's point in two parts: what is given, and what may be chosen."""
    words = {axis: describe_value(axis, value) for axis, value in row.point.items()}
    return (
        [text for axis, text in words.items() if axis in _CONDITIONS],
        [text for axis, text in words.items() if axis not in _CONDITIONS],
    )


def best_rows(group: Group) -> list[Row]:
    """Return the best row of each method under each set of conditions, by the metric that picked
    its runs' epochs. A tie goes to the first."""
    best: dict[tuple[str, ...], tuple[float, Row]] = {}
    for row in group.rows:
        conditions, setting = conditions_and_setting(row)
        if not setting or row.first is None:
            continue
        metric, key = row.first.metric, (*conditions, row.series)
        score = row.sample(SCORE_COLUMNS[metric][0]).mean
        if score is None:
            continue
        if key not in best or METRICS[metric].is_better(score, best[key][0]):
            best[key] = score, row
    return [row for _, row in best.values()]


def winner_notes(row: Row, label: str, logs: Path) -> list[str]:
    """Name the folder and the command of the row's trial that is best by validation."""
    assert row.first is not None
    metric, column = METRICS[row.first.metric], SCORE_COLUMNS[row.first.metric][0]
    scored = [(column.figure(run, None), run) for run in row.runs.values()]
    choose = max if metric.higher_is_better else min
    _, run = choose((pair for pair in scored if pair[0] is not None), key=lambda pair: pair[0] or 0)
    folder = os.path.relpath(run.path.parent, logs)  # So a table is the same wherever its logs lie.
    notes = [f"Best run of {label}, in the logs folder: {folder}"]
    if line := command(run):
        notes.append(f"Its command: {line}")
    return notes
