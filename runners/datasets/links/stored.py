"""A graph's pairs as the cache holds them. Each list of pairs is an array of [2, pairs]."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runners.base.cache import Arrays
from runners.datasets.base.raw import SPLIT_NAMES, TEST, VAL
from runners.graph.csr import Ids


@dataclass(frozen=True)
class HeldOut:
    """The edges of validation or of the test."""

    pairs: Ids
    negatives: Ids
    """Pairs that are no edges, for ROC-AUC and Hits@K."""
    rivals: Ids
    """[pairs, count]: for MRR, the vertices that compete with each pair's second end."""


class Links:
    def __init__(self, arrays: Arrays) -> None:
        self.train: Ids = arrays["train_pairs"]
        """The edges in the loss. The worker that has the first end's row scores a pair."""
        self.held_out = {
            role: HeldOut(*(arrays[f"{SPLIT_NAMES[role]}_{own}"] for own in HeldOut.__match_args__))
            for role in (VAL, TEST)
        }
        self.source = bytes(arrays["source"]).decode()
        """A hash of the files, by which a prediction knows the graph of its run."""
        self._unused = arrays["unused_pairs"]

    def known(self) -> Ids:
        """Return the edges of all splits, and those in none."""
        parts = (self.train, self._unused, *(own.pairs for own in self.held_out.values()))
        return np.concatenate(parts, axis=1)

    def summary(self) -> dict[str, Any]:
        val, test = self.held_out.values()
        pairs = {"train": self.train, "val": val.pairs, "test": test.pairs}
        counts = {f"num_{name}": own.shape[1] for name, own in pairs.items()}
        return counts | {"num_rivals": test.rivals.shape[1], "source": self.source}
