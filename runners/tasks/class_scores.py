"""Accuracy, F1, ROC-AUC and average precision over vertices on all workers. All are exact."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.tasks.base import Array, Scores
from runners.tasks.vertices.labelling import Gather

_CELLS_PER_BLOCK = 1 << 18
_POSITIVE_NAMES = ("1", "1.0", "true", "yes")


def class_scores(
    logits: Array, chosen: Array, labels: Array, gather: Gather, with_roc_auc: bool
) -> Scores | None:
    """Score the `chosen` classes of all workers; None if there are no rows.

    Accuracy is micro-F1, which for one class per vertex is the same thing. Macro-F1 is the mean
    over the classes that occur or are predicted. Without ROC-AUC, this takes one `gather`.
    """
    num_classes = logits.shape[1]
    if labels.ndim == 2:
        true = labels == 1
        counts = [flags.sum(axis=0) for flags in (chosen & true, chosen, true)]
    else:
        classes = (labels[chosen == labels], chosen, labels)
        counts = [np.bincount(indices, minlength=num_classes) for indices in classes]
    local = np.concatenate([*counts, [len(labels)]]).astype(np.int64)
    per_worker = np.stack(gather(local))
    totals = per_worker.sum(axis=0)
    (hits, predicted, actual), num_rows = totals[:-1].reshape(3, -1), int(totals[-1])
    if not num_rows:
        return None
    micro = 2 * int(hits.sum()) / max(int(predicted.sum() + actual.sum()), 1)
    seen = predicted + actual > 0
    macro = float((2 * hits[seen] / (predicted + actual)[seen]).mean()) if seen.any() else 0.0
    positives = per_worker[:, 2 * num_classes : -1]
    roc_auc = _roc_auc(logits, labels, positives, num_rows, gather) if with_roc_auc else None
    return {"accuracy": micro, "micro-f1": micro, "macro-f1": macro, "roc-auc": roc_auc}


def _roc_auc(
    logits: Array, labels: Array, positives: Array, num_rows: int, gather: Gather
) -> float | None:
    """Return the share of (positive, negative) pairs in the right order; a tie counts half.

    It is the mean over the classes that have both kinds, each against the rest.
    `positives` counts them by worker and class. Only their scores travel, one number for each
    label, and every worker ranks them among its own negatives.
    """
    totals = positives.sum(axis=0)
    classes = np.flatnonzero((totals > 0) & (totals < num_rows))
    if not len(classes):
        return None
    scores = _scores_by_class(logits, normalise=labels.ndim == 1)

    def is_in(index: Any) -> Any:
        return labels == index if labels.ndim == 1 else labels[:, index] == 1

    shared = gather(np.concatenate([scores[index][is_in(index)] for index in classes]))
    cuts = positives[:, classes].cumsum(axis=1)[:, :-1]
    pieces = [np.split(values, at) for values, at in zip(shared, cuts, strict=True)]
    twice_ordered = np.zeros(len(classes), dtype=np.int64)
    for place, index in enumerate(classes):
        negative = np.sort(scores[index][~is_in(index)])
        positive = np.sort(np.concatenate([of_worker[place] for of_worker in pieces]))
        twice_ordered[place] = (
            negative.searchsorted(positive, "left") + negative.searchsorted(positive, "right")
        ).sum()
    num_pairs = totals[classes] * (num_rows - totals[classes])
    return float((np.sum(gather(twice_ordered), axis=0) / (2 * num_pairs)).mean())


def average_precision(
    logits: Array, labels: Array, names: list[str], gather: Gather
) -> float | None:
    """Return the mean of each class's against the rest, over the classes that have both kinds.

    Of just two classes, only the positive one counts: that named 1, true or yes, or else the rarer.
    """
    is_in = labels[:, None] == np.arange(len(names)) if labels.ndim == 1 else labels == 1
    *totals, num_rows = np.sum(gather(np.append(is_in.sum(axis=0), len(labels))), axis=0)
    classes = [index for index, total in enumerate(totals) if 0 < total < num_rows]
    if labels.ndim == 1 and len(names) == len(classes) == 2:
        named = [index for index in classes if names[index].casefold() in _POSITIVE_NAMES]
        classes = named[:1] or [int(totals[1] <= totals[0])]
    scores, precisions = _scores_by_class(logits, normalise=labels.ndim == 1), []
    for index in classes:
        positive = np.sort(np.concatenate(gather(scores[index][is_in[:, index]])))
        local = num_at_least(positive, np.sort(scores[index])).astype(np.float64)
        precisions.append(np.mean(num_at_least(positive, positive) / np.sum(gather(local), axis=0)))
    return float(np.mean(precisions)) if precisions else None


def num_at_least(thresholds: Array, ascending: Array) -> Array:
    """Count, for each threshold, the scores that reach it."""
    return np.asarray(len(ascending) - ascending.searchsorted(thresholds))


def _scores_by_class(logits: Array, normalise: bool) -> NDArray[np.float32]:
    """Return [classes, rows] of log-probabilities, since probabilities near 1 round to ties."""
    scores = np.empty(logits.shape[::-1], dtype=np.float32)
    step = max(_CELLS_PER_BLOCK // logits.shape[1], 1)
    for start in range(0, len(logits), step):
        block = logits[start : start + step].astype(np.float64)
        if normalise:
            block -= block.max(axis=1, keepdims=True)
            block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
        scores[:, start : start + step] = block.T
    return scores
