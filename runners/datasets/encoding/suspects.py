"""Finds what a table holds by mistake: a feature that gives the label away, or a row of totals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from runners.datasets.base.columns import listing, shown
from runners.datasets.base.parsed import (
    Column,
    NumberColumn,
    Parsed,
    WordColumn,
    are_distinct_integers,
)
from runners.datasets.base.raw import RawGraph, is_labelled

_WORDS_FOR_TOTAL = {"total", "totals", "grand total", "sum", "average", "mean", "all"}
_MIN_VERTICES_PER_VALUE = 10
_MAX_CHANCE = 1e-6  # That a column which has nothing to do with the label agrees with it so well.
_NUM_SCREENED = 500


def row_of_totals(raw: RawGraph) -> Iterator[str]:
    """Yield a refusal if the table ends in a row that sums the others up, and that no edge has."""
    assert raw.parsed is not None and raw.ids is not None
    has_edges = np.zeros(len(raw.labels), bool)
    has_edges[raw.sources] = has_edges[raw.targets] = True
    if has_edges.all():
        return
    last = int(np.flatnonzero(~has_edges)[-1])
    if is_labelled(raw.labels)[last + 1 :].any():  # Only what --dangling adds may follow it.
        return
    (name,) = raw.ids.strings(last, last + 1)
    if name.casefold().rstrip(":") in _WORDS_FOR_TOTAL or _sums_up(raw.parsed, last):
        yield (
            f"the last row, {shown(name)}, has no edges and looks like a row of totals. Delete "
            "it, or if it is a vertex, move it up."
        )


def _sums_up(parsed: Parsed, row: int) -> bool:
    has_sum = False
    for column in parsed.columns:
        if not isinstance(column, NumberColumn):
            continue
        values = column.values
        if np.isnan(values[row]):
            continue
        above = np.nan_to_num(values[:row])
        if not np.isclose(values[row], above.sum(dtype=np.float64), rtol=1e-4):
            return False
        if values[row] and np.count_nonzero(above) >= _MIN_VERTICES_PER_VALUE:
            has_sum = True
    return has_sum


def giveaways(
    parsed: Parsed, labels: NDArray[Any], has_bins: bool, are_edges: bool = False
) -> Iterator[str]:
    """Yield a refusal if a column that the user did not name is the label in another form."""
    vertices = np.flatnonzero(is_labelled(labels))
    # Nearly every column is cleared by a few vertices, which keeps wide tables quick.
    screened = vertices[:: len(vertices) // _NUM_SCREENED + 1]
    if labels.dtype.kind != "f" and len(np.unique(labels[vertices])) < 2:
        return
    found = [
        column.name
        for column in parsed.columns
        if column.name not in parsed.named
        and (values := _values(column)) is not None
        and _settles(values[screened], labels[screened], has_bins, needs_evidence=False)
        and _settles(values[vertices], labels[vertices], has_bins, needs_evidence=True)
    ]
    if found:
        which = "the column" if len(found) == 1 else "each of the columns"
        fix = "Choose the features with --feature-columns: without it, or by its name"
        if are_edges:
            fix = "Take it out of --feature-columns, or name it in --known-columns"
        yield (
            f"{which} {listing(found)} settles the label by itself, so the scores would only show "
            f"that the model can copy it. {fix} if it is known before the label is."
        )


def _values(column: Column) -> NDArray[Any] | None:
    """Return a number for each vertex, and NaN for a gap; None for lists."""
    if not isinstance(column, WordColumn):
        return column.values
    if column.kind == "list":
        return None
    codes = np.where([word == "" for word in column.words], np.nan, np.arange(len(column.words)))
    return np.asarray(codes[column.members.indices])


def _settles(
    values: NDArray[Any], labels: NDArray[Any], has_bins: bool, needs_evidence: bool
) -> bool:
    """Whether `values` give the target, the class, or who belongs to one of the classes."""
    gaps = np.isnan(values)
    if labels.dtype.kind == "f":
        return any(_is_copy(values, target, needs_evidence) for target in labels.T)
    if labels.ndim == 1 and 2 * gaps.sum() < len(gaps):
        filled, classes = values[~gaps], labels[~gaps]
        if _decides(filled, classes, needs_evidence):
            return True
        if _is_numbered_by_class(filled, classes, needs_evidence):
            return True
        if has_bins and _is_sorted_by(filled, classes):
            return True
    # A column of two values, or the mere presence of one, as of the day on which a customer left.
    flags = [gaps] if gaps.any() else []
    if not gaps.any() and ((values == values.min()) | (values == values.max())).all():
        flags.append(values == values.min())
    return any(_marks_a_class(flag, labels, needs_evidence) for flag in flags)


def _is_copy(values: NDArray[Any], target: NDArray[Any], needs_evidence: bool) -> bool:
    both = ~np.isnan(values) & ~np.isnan(target)
    if needs_evidence and both.sum() < max(_MIN_VERTICES_PER_VALUE, len(both) / 2):
        return False
    return bool(np.allclose(values[both], target[both], rtol=1e-6, atol=0))


def _is_sorted_by(values: NDArray[Any], classes: NDArray[Any]) -> bool:
    steps = np.diff(classes[np.argsort(values, kind="stable")])
    is_varied = len(np.unique(values)) > 2 * _MIN_VERTICES_PER_VALUE
    return is_varied and bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _is_numbered_by_class(
    values: NDArray[Any], classes: NDArray[Any], needs_evidence: bool
) -> bool:
    """Whether the values number the vertices one class after another, as in a sorted table.

    A measurement may also keep the classes apart, but it has fractions or repeats.
    """
    if not are_distinct_integers(values):
        return False
    sizes = np.unique(classes, return_counts=True)[1]
    num_changes = np.count_nonzero(np.diff(classes[np.argsort(values)]))
    log_chance = gammaln(len(sizes) + 1) + gammaln(sizes + 1).sum() - gammaln(len(values) + 1)
    is_evident = log_chance < np.log(_MAX_CHANCE)
    return bool(num_changes < len(sizes) and (is_evident or not needs_evidence))


def _marks_a_class(flag: NDArray[np.bool_], labels: NDArray[Any], needs_evidence: bool) -> bool:
    if flag.all() or not flag.any():
        return not needs_evidence
    if labels.ndim == 2:
        matches = (labels == 1) == flag[:, None]
        is_marked = (matches.all(axis=0) | ~matches.any(axis=0)).any()
    else:
        is_marked = any(((labels == labels[side.argmax()]) == side).all() for side in (flag, ~flag))
    return bool(is_marked) and _decides(flag, flag.astype(np.int8), needs_evidence)


def _decides(values: NDArray[Any], classes: NDArray[Any], needs_evidence: bool) -> bool:
    """Whether vertices with equal values have equal classes, and chance does not explain that."""
    _, firsts, groups, sizes = np.unique(
        values, return_index=True, return_inverse=True, return_counts=True
    )
    if (classes[firsts][groups] != classes).any():
        return False
    if not needs_evidence:
        return True
    shares = np.bincount(classes) / len(classes)
    if len(sizes) > max(len(values) / _MIN_VERTICES_PER_VALUE, len(shares)):
        return False  # A measurement that tells the classes apart is no code for them.
    # By chance, each further vertex of a group has the class of its first with that class's share.
    log_chance = ((sizes - 1) * np.log(shares[classes[firsts]])).sum()
    return bool(log_chance < np.log(_MAX_CHANCE))
