"""Whether a row has learned so little that keeping its score, or reaching it, proves nothing."""

from ae.comparison.collect import Row
from ae.experiments.columns import SCORE_COLUMNS

_ABOVE_CHANCE = 0.1
_CLASS_METRICS = ("accuracy", "micro-f1", "macro-f1")
_CHANCES = {"r2": 0, "roc-auc": 0.5}
"""Regression and links always record one of these, which vouches for their other metrics."""


def is_near_chance(row: Row, metric: str) -> bool:
    if metric in _CLASS_METRICS:
        return _guesses_classes(row)
    return any(_is_below(row, name, chance + _ABOVE_CHANCE) for name, chance in _CHANCES.items())


def _guesses_classes(row: Row) -> bool:
    assert row.first is not None
    data = row.first.data
    chance = 1 / data.num_classes if data.num_classes and not data.multi_label else 0
    # Always predicting the commonest class can reach any accuracy, but no macro-F1 above chance.
    return _is_below(row, "accuracy", chance + _ABOVE_CHANCE) or _is_below(row, "macro-f1", chance)


def _is_below(row: Row, metric: str, bound: float) -> bool:
    _, test_column = SCORE_COLUMNS[metric]
    score = row.sample(test_column).mean
    return score is not None and score < bound
