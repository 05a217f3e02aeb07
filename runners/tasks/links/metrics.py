"""The metrics of link prediction, as OGB defines them."""

import numpy as np

from runners.settings.metrics import HITS
from runners.tasks.base import Array, Scores
from runners.tasks.class_scores import num_at_least


def scores_among_negatives(positive: Array, negative: Array) -> Scores:
    """Return ROC-AUC, in which a tie counts half, and each Hits@K.

    That is the share of `positive` scores above the K-th best `negative` one, if there is one.
    """
    negative = np.sort(negative)
    below, up_to = (negative.searchsorted(positive, side) for side in ("left", "right"))
    hits = {
        name: float(np.mean(len(negative) - below < k)) if len(negative) >= k else None
        for name, k in HITS.items()
    }
    return {"roc-auc": float(np.mean(below + up_to) / (2 * len(negative))), **hits}


def average_precision(positive: Array, negative: Array) -> float:
    hits, misses = (num_at_least(positive, np.sort(scores)) for scores in (positive, negative))
    return float(np.mean(hits / (hits + misses)))


def reciprocal_ranks(positive: Array, negatives: Array) -> Array:
    """Rank each `positive` score in its row of `negatives`. A tie gets the mean of its ranks."""
    above, level = (
        compare(negatives, positive[:, None]).sum(1) for compare in (np.greater, np.equal)
    )
    return np.asarray(1 / (1 + above + level / 2))
