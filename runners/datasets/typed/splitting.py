"""The random split of labelled edges."""

from collections.abc import Sequence

import numpy as np

from runners.base.cache import Arrays
from runners.base.keys import make_key, shuffled
from runners.datasets.base.raw import TRAIN, is_labelled
from runners.datasets.typed.building import pair_keys

DEFAULT_SHARES = (0.6, 0.2, 0.2)


def split_by_pair(labelling: Arrays, shares: Sequence[float], seed: int) -> Arrays:
    """Give all labelled edges between two vertices one split, whichever way they point.

    Otherwise a repeat or a reverse would train the model on the label of a test edge.
    """
    rows = np.flatnonzero(is_labelled(labelling["labels"]))
    ends = labelling["sources"][rows], labelling["targets"][rows]
    pairs, pair_of_row = np.unique(
        pair_keys(np.minimum(*ends), np.maximum(*ends)), return_inverse=True
    )
    places = np.argsort(shuffled(np.arange(len(pairs)), make_key(seed, "split")))
    bounds = np.round(np.cumsum(shares[:2]) / sum(shares) * len(pairs))
    split = np.zeros(len(labelling["labels"]), np.uint8)
    split[rows] = TRAIN + np.searchsorted(bounds, places[pair_of_row], side="right")
    return {"split": split}
