"""Refuses labels and splits that would give a wrong score, such as a placeholder for a class."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.datasets.base.columns import listing, shown
from runners.datasets.base.parsed import is_literal
from runners.datasets.base.raw import FOR_NUMBERS, TRAIN, VAL, is_labelled, target_names
from runners.datasets.base.texts import Texts
from runners.settings.spec import RunSpec
from runners.settings.tasks import NUMBERS

_WORDS_FOR_UNKNOWN = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "nil", "none", "\\n"}
_WORDS_FOR_UNKNOWN |= {"unknown", "unk", "unlabelled", "unlabeled", "missing", "undefined", "tbd"}
_WORDS_FOR_UNKNOWN |= {"?", "??", "???", "-", "--", "."}
_NUMBERS_FOR_UNKNOWN = (-99999, -9999, -999, -100, -99, -9, -1, 99, 255, 999, 9999, 99999)
_FAR = 5  # A placeholder lies this many times the other values' range away from them.
_FEW_TRAINING, _FEW_ALONE, _FEW_VALUES = 5, 8, 20


@contextmanager
def naming_edges(are_edges: bool, origin: str) -> Iterator[None]:
    """Let the checks of labels speak of edges, if those are what is labelled."""
    try:
        yield
    except UserError as error:
        if not are_edges:
            raise
        cause = re.sub(
            r"\bvert(ex|(ices))\b",
            lambda word: "edges" if word[2] else "edge",
            str(error).removeprefix(origin),
        )
        raise UserError(origin + cause) from None


def check_split(labelling: Arrays, roles: NDArray[np.uint8], spec: RunSpec, origin: str) -> None:
    """Refuse a graph that has no labelled vertex to train on."""
    label = "target" if spec.task_rules.labels == NUMBERS else "label"
    if (roles == TRAIN).any():
        return
    if is_labelled(labelling["labels"]).any():
        fix = f"Give some vertices both a {label} and the split `train`, or give no split."
    elif Texts.among(labelling, "ids") is None:
        fix = f"Give it an array of {label}s, or predict its edges with --task link."
    elif spec.label_column is None and Texts.among(labelling, "classes") is None:
        fix = f"Name the {label}s' column with --label-column, or predict edges with --task link."
    else:
        fix = f"Fill in the {label}s' column, which has only gaps."
    raise UserError(f"{origin} has no labelled training vertex. {fix}")


def check_classes(
    labelling: Arrays, roles: NDArray[np.uint8], spec: RunSpec, origin: str
) -> list[str]:
    """Refuse labels that are no classes, and return a warning if they are hard to learn."""
    labels, texts = labelling["labels"], Texts.among(labelling, "classes")
    warnings: list[str] = []
    if labels.ndim == 1 and labels.max() >= 0 and not spec.label_bins:
        counts = np.bincount(labels[labels >= 0])
        used = np.flatnonzero(counts).tolist()
        all_names = texts.strings() if texts else list(map(str, range(len(counts))))
        names = [all_names[number] for number in used]
        is_table = Texts.among(labelling, "ids") is not None
        warnings = _check_variety(names, counts[used], spec, origin, is_table)
        if not is_literal(spec.unlabelled):
            _refuse_placeholders(names, counts[used], spec, origin)
            _refuse_lookalikes(names, spec, origin)
    known = labels[roles == TRAIN]
    if len(known) < _FEW_TRAINING:  # In a toy graph, the other splits show that classes differ.
        known = labels[is_labelled(labels)]
    if (known == known[0]).all():
        raise UserError(
            f"{origin}: all training vertices are of one class, so nothing can be learnt. Label "
            "some of another class, or in a table choose another column with --label-column."
        )
    return warnings


def check_targets(labelling: Arrays, roles: NDArray[np.uint8], spec: RunSpec, origin: str) -> None:
    """Refuse a target that does not vary in training, or has a placeholder for unknown."""
    targets = labelling["labels"]
    for column, name in enumerate(target_names(targets, Texts.among(labelling, "classes"))):
        values, is_known = targets[:, column], ~np.isnan(targets[:, column])
        distinct = np.unique(values[is_known & (roles == TRAIN)])
        if len(distinct) < 2:
            found = f"is {distinct[0]:g} for every" if len(distinct) else "is known for no"
            raise UserError(
                f"{origin}: the target {shown(name)} {found} training vertex, so nothing can be "
                "learnt from a constant. Choose targets that vary; for tables, see --label-column."
            )
        is_signed_score = np.abs(values[is_known]).max() <= 1  # Then -1 is the end of its scale.
        odd = [] if is_signed_score else _odd_numbers(values[is_known])
        if odd and not is_literal(spec.unlabelled):
            words, count = [f"{value:g}" for value in odd], np.isin(values, odd).sum()
            raise UserError(
                f"{origin}: the target {shown(name)} is {' or '.join(words)} on {count:,} "
                f"vertices, unlike all others. If that means that it is not known, give "
                f"{_unlabelled(spec, *words)}; if it is a value, {_unlabelled(spec, '')}."
            )


def check_validation(split: Arrays, is_given: bool, spec: RunSpec, origin: str) -> list[str]:
    """If there is nothing to validate on, refuse what needs that, and else return a warning.

    `is_given` says whether the vertices' split is the source's own.
    """
    pairs = split.get("val_pairs")
    has_validation = (split["split"] == VAL).any() if pairs is None else pairs.size > 0
    if spec.no_eval or has_validation:
        return []
    if pairs is not None:
        missing, fix = "validation edge", "give `val` a share in --edge-shares, or in your split"
    elif is_given:
        missing, fix = "labelled validation vertex", "move some training vertices to `val`"
    else:
        missing, fix = "labelled validation vertex", "label more vertices"
    if spec.patience is not None:
        raise UserError(
            f"--patience needs validation, but {origin} has no {missing}. Leave it out, or {fix}."
        )
    return [
        f"There is no {missing}, so the model is that of the last epoch. To keep "
        f"the best epoch, {fix}."
    ]


def _unlabelled(spec: RunSpec, *more: str) -> str:
    """Return the flag as the user gave it, with `more` at its end."""
    words = [spec.unlabelled, *more] if spec.unlabelled else more
    return f"--unlabelled='{','.join(words)}'"


def _number(name: str) -> float | None:
    try:
        value = float(name.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _odd_numbers(values: NDArray[np.float64]) -> list[float]:
    """Return the usual numbers for unknown that do not fit in with the other `values`."""
    distinct, counts = np.unique(values, return_counts=True)
    is_usual = np.isin(distinct, _NUMBERS_FOR_UNKNOWN)
    if distinct.tolist() == [-1, 1]:
        return []
    others = distinct[~is_usual]
    low, high = (others[0], others[-1]) if len(others) else (0, 0)
    reach = _FAR * max(high - low, 1)
    is_far = (distinct < low - reach) | ((distinct > high + reach) & (counts > 1))
    is_only_negative = (distinct < 0) & (low >= 0) & ((counts > 1) | (distinct < -1))
    return list(distinct[is_usual & (is_far | is_only_negative)])


def _placeholders(names: list[str]) -> list[str]:
    numbers = {name: value for name in names if (value := _number(name)) is not None}
    words = [name for name in names if name.casefold() in _WORDS_FOR_UNKNOWN]
    # Each counts twice, as a class of -1 is odd even on one vertex.
    odd = _odd_numbers(np.repeat(list(numbers.values()), 2))
    if len(numbers) + len(words) < len(names):  # Among names, 255 may be one too.
        odd = [value for value in odd if value < 0]
    return [*(name for name, value in numbers.items() if value in odd), *words]


def _check_variety(
    names: list[str], counts: NDArray[np.int64], spec: RunSpec, origin: str, is_table: bool
) -> list[str]:
    # A placeholder may be on most vertices, and says nothing about the other labels.
    placeholders = set(_placeholders(names))
    counts = counts[[name not in placeholders for name in names]]
    names = [name for name in names if name not in placeholders]
    values = [value for value in map(_number, names) if value is not None]
    is_numeric = len(values) == len(names) > 0
    is_whole = all(value.is_integer() for value in values)
    is_numbering = is_numeric and is_whole and min(values) <= 1 and max(values) < 2 * len(values)
    num_alone, total = int((counts == 1).sum()), int(counts.sum())
    found = f"{total:,} vertices have {len(names):,} different labels ({listing(names)})"
    choose = " Or choose another column with --label-column." if is_table else ""
    bins = " For classes, group the values into ranges"
    if is_table:
        bins += ", as --label-bins 5 does"
    quantity = f"{origin}: the label looks like a quantity: {found}. {FOR_NUMBERS}{bins}."
    share = 0.5 if is_numeric and not is_numbering else 0.9
    if num_alone > max(share * total, _FEW_ALONE):
        if is_numeric:
            raise UserError(quantity + choose)
        raise UserError(
            f"{origin}: the label looks like a name, not a class: {found}. "
            "Choose a column of classes with --label-column."
        )
    is_settled = is_literal(spec.unlabelled) or (is_whole and (spec.label_column or not is_table))
    if is_numeric and not is_numbering and not is_settled and len(names) > _FEW_VALUES:
        raise UserError(f"{quantity} If each value is a class, give {_unlabelled(spec, '')}.")
    if num_alone > max(total / 2, 2):
        return [f"Most vertices have a class of their own, which no model can learn: {found}."]
    return []


def _refuse_placeholders(
    names: list[str], counts: NDArray[np.int64], spec: RunSpec, origin: str
) -> None:
    if words := _placeholders(names):
        raise UserError(
            f"{origin}: {counts[np.isin(names, words)].sum():,} vertices have the label "
            f"{listing(words)}. If that means that their class is not known, give "
            f"{_unlabelled(spec, *words)}; if it is a class, {_unlabelled(spec, '')}."
        )


def _meaning(name: str) -> float | str:
    value = _number(name)
    return " ".join(normalize("NFKC", name).casefold().split()) if value is None else value


def _refuse_lookalikes(names: list[str], spec: RunSpec, origin: str) -> None:
    keys = list(map(_meaning, names))
    counts = Counter(keys)
    if alike := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        raise UserError(
            f"{origin}: the labels {listing(alike)} look like spellings of one class. Write each "
            f"class in one way, or if they differ, give {_unlabelled(spec, '')}."
        )
