"""Detects labels that are probably not classes, such as quantities, names and placeholders,
targets from which nothing can be learnt, and a split with nothing to validate on."""

import math
from collections import Counter

import numpy as np

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.datasets.base.columns import listing, shown
from runners.datasets.base.raw import FOR_NUMBERS, TRAIN, VAL, target_names
from runners.datasets.base.texts import Texts
from runners.settings.spec import RunSpec

_WORDS_FOR_UNKNOWN = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "nil", "none", "\\n"}
_WORDS_FOR_UNKNOWN |= {"unknown", "unk", "unlabelled", "unlabeled", "missing", "undefined", "tbd"}
_WORDS_FOR_UNKNOWN |= {"?", "??", "???", "-", "--", "."}
_NUMBERS_FOR_UNKNOWN = {-1, -9, -99, -100, -999, -9999}
_FEW_ALONE, _FEW_VALUES = 8, 20
_CHOOSE = "Choose a column of classes with --label-column."


def check_labels(labelling: Arrays, spec: RunSpec, origin: str) -> list[str]:
    """Refuse labels from which no class can be learnt, and return warnings for doubtful ones."""
    labels, texts = labelling["labels"], Texts.among(labelling, "classes")
    if labels.ndim == 2 or labels.max() < 0:
        return []
    counts = np.bincount(labels[labels >= 0])
    if texts is None:
        names = list(map(str, np.flatnonzero(counts)))
        return _too_many_or_few(names, counts[counts > 0], origin, "", is_chosen=True)
    names = texts.strings()
    return [
        *_too_many_or_few(names, counts, origin, _CHOOSE, spec.label_column is not None),
        *([] if spec.unlabelled == "" else _placeholders(names, counts)),
        *_lookalikes(names),
    ]


def check_targets(labelling: Arrays, roles: np.ndarray, origin: str) -> list[str]:
    """Refuse a target that does not vary in training, and warn of a placeholder for unknown."""
    targets, texts, warnings = labelling["labels"], Texts.among(labelling, "classes"), []
    for column, name in enumerate(target_names(targets, texts)):
        values = targets[roles == TRAIN, column]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(distinct) < 2:
            found = f"is {distinct[0]:g} for every" if len(distinct) else "is known for no"
            raise UserError(
                f"{origin}: the target {shown(name)} {found} training vertex, so nothing can be "
                "learnt from a constant. Choose targets that vary; for tables, see --label-column."
            )
        if distinct[0] in _NUMBERS_FOR_UNKNOWN and distinct[1] >= 0 and counts[0] > 1:
            fix = f"give --unlabelled={distinct[0]:g}" if texts else "save it as NaN"
            warnings.append(
                f"The only negative value of {shown(name)} is {distinct[0]:g}, on {counts[0]:,} "
                f"training vertices. If it means that the target is not known, {fix}."
            )
    return warnings


def check_validation(split: Arrays, spec: RunSpec, origin: str) -> list[str]:
    """If there is nothing to validate on, refuse what needs that, and else return a warning."""
    pairs = split.get("val_pairs")
    if spec.no_eval or ((split["split"] == VAL).any() if pairs is None else pairs.size):
        return []
    one, many = ("validation edge", "edges")
    if pairs is None:
        one, many = "labelled validation vertex", "vertices"
    if spec.patience is not None:
        raise UserError(
            f"--patience needs validation, but {origin} has no {one}. Move "
            f"some training {many} to the split `val`, or leave out --patience."
        )
    return [
        f"There is no {one}, so the model is that of the last epoch. To keep "
        f"the best epoch, move some training {many} to the split `val`."
    ]


def _number(name: str) -> float | None:
    try:
        value = float(name.replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _is_word_for_unknown(name: str) -> bool:
    return name.casefold() in _WORDS_FOR_UNKNOWN


def _too_many_or_few(
    names: list[str], counts: np.ndarray, origin: str, fix: str, is_chosen: bool
) -> list[str]:
    if len(names) == 1:
        return [f"There is only one class, so nothing can be learnt. {fix}".strip()]
    # A placeholder may be on most vertices, and says nothing about the other labels.
    meant = [not _is_word_for_unknown(n) and _number(n) not in _NUMBERS_FOR_UNKNOWN for n in names]
    names, counts = [name for name, own in zip(names, meant, strict=True) if own], counts[meant]
    values = [value for value in map(_number, names) if value is not None]
    is_numeric = len(values) == len(names) > 0
    is_whole = all(value.is_integer() for value in values)
    is_numbering = is_numeric and is_whole and min(values) <= 1 and max(values) < 2 * len(values)
    num_alone, total = int((counts == 1).sum()), int(counts.sum())
    found = f"{total:,} vertices have {len(names):,} different labels ({listing(names)})"
    how = f", as --label-bins 5 does. {fix}" if fix else "."
    quantity = f"{FOR_NUMBERS} For classes, group the values into ranges{how}"
    share = 0.5 if is_numeric and not is_numbering else 0.9
    if num_alone > max(share * total, _FEW_ALONE):
        if is_numeric:
            raise UserError(f"{origin}: the label looks like a quantity: {found}. {quantity}")
        raise UserError(f"{origin}: the label looks like a name, not a class: {found}. {fix}")
    if num_alone > max(total / 2, 2):
        return [f"Most vertices have a class of their own: {found}. {fix}".strip()]
    is_doubtful = is_numeric and not is_numbering and not (is_whole and is_chosen)
    if is_doubtful and len(names) > _FEW_VALUES:
        return [f"The label may be a quantity: {found}, and each is a class. {quantity}"]
    return []


def _placeholders(names: list[str], counts: np.ndarray) -> list[str]:
    numbers = {_number(name) for name in names if not _is_word_for_unknown(name)}
    suspects = set() if numbers == {-1, 1} else _NUMBERS_FOR_UNKNOWN
    odd = [i for i, n in enumerate(names) if _is_word_for_unknown(n) or _number(n) in suspects]
    if not odd:
        return []
    words = [names[index] for index in odd]
    return [
        f"{'Each of ' * (len(words) > 1)}{listing(words)} counts as a class, with "
        f"{counts[odd].sum():,} vertices. If that means that the label is not known, give "
        f"--unlabelled '{','.join(words)}'; if it is a class, --unlabelled ''."
    ]


def _lookalikes(names: list[str]) -> list[str]:
    keys = [name.casefold() if (value := _number(name)) is None else value for name in names]
    counts = Counter(keys)
    alike = [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]
    text = f"The classes {listing(alike)} look alike, but count as different ones."
    return [text] if alike else []
