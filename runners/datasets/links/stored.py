"""A graph's pairs as the cache holds them. Each list of pairs is an array of [2, pairs]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.datasets.base.raw import SOURCE_SIDE, SPLIT_NAMES, TARGET_SIDE, TEST, VAL
from runners.datasets.links.sides import Sides
from runners.graph.csr import Ids, Mask, as_ids, where
from runners.settings.metrics import HITS, METRICS

NO_CANDIDATE = -1


@dataclass(frozen=True)
class HeldOut:
    """The edges of validation or of the test."""

    pairs: Ids
    negatives: Ids
    """Pairs that are no edges, for ROC-AUC and Hits@K."""
    candidates: Ids
    """[pairs, count]: for MRR, the vertices that compete with each pair's second end.
    `NO_CANDIDATE` throughout where the first end is linked to the whole other side."""


def _held_out(arrays: Arrays, split: str) -> HeldOut:
    return HeldOut(
        arrays[f"{split}_pairs"], arrays[f"{split}_negatives"], arrays[f"{split}_candidates"]
    )


class Links:
    def __init__(self, arrays: Arrays) -> None:
        self.train: Ids = arrays["train_pairs"]
        """The edges in the loss. The worker that has the first end's row scores a pair."""
        self.held_out = {role: _held_out(arrays, SPLIT_NAMES[role]) for role in (VAL, TEST)}
        self.sides: Sides | None = arrays.get("sides")
        """None for one kind of vertex. With two, every pair starts on the sources' side."""
        self._members: Ids | None = arrays.get("members")
        """The one kind's vertices, if a typed graph has others."""
        self.source = bytes(arrays["source"]).decode()
        """A hash of the files, by which a prediction knows the graph of its run."""
        self._unused, self._num_vertices = arrays["unused_pairs"], len(arrays["split"])

    @cached_property
    def sources(self) -> Ids:
        """The vertices that a pair may start at, ascending."""
        return self._side(SOURCE_SIDE)

    @cached_property
    def targets(self) -> Ids:
        """The vertices that a pair may end at, ascending."""
        return self._side(TARGET_SIDE)

    @cached_property
    def degrees(self) -> NDArray[np.int64]:
        """Each vertex's number of visible edges."""
        return np.bincount(self.visible().ravel(), minlength=self._num_vertices)

    def is_cold(self, pairs: Ids) -> Mask:
        """Return for each pair whether one of its ends has no visible edge."""
        return np.asarray((self.degrees[pairs] == 0).any(axis=0))

    def visible(self) -> Ids:
        """Return the edges that training sees: those in the loss, and those in no split."""
        return np.concatenate([self.train, self._unused], axis=1)

    def known(self) -> Ids:
        """Return the visible edges and the held-out ones."""
        held_out = [split.pairs for split in self.held_out.values()]
        return np.concatenate([self.visible(), *held_out], axis=1)

    def check_metric(self, metric: str | None, origin: str) -> None:
        """Refuse Hits@K where it would be 1 for any model."""
        for role, split in self.held_out.items():
            count = split.negatives.shape[1]
            if metric in HITS and split.pairs.size and count < HITS[metric]:
                raise UserError(
                    f"{METRICS[metric].title} needs {HITS[metric]} negatives, but the split "
                    f"{SPLIT_NAMES[role]} of {origin} has {count}. Choose another --metric."
                )

    def summary(self) -> dict[str, Any]:
        val, test = self.held_out.values()
        splits = {"train": self.train, "val": val.pairs, "test": test.pairs}
        summary = {f"num_{name}": pairs.shape[1] for name, pairs in splits.items()}
        if self.sides is not None:
            summary |= {"num_sources": len(self.sources), "num_targets": len(self.targets)}
            summary["num_cold_sources"] = int((self.degrees[self.sources] == 0).sum())
            summary["num_cold_targets"] = int((self.degrees[self.targets] == 0).sum())
            summary["num_cold_test"] = int(self.is_cold(test.pairs).sum())
        return summary | {"num_rivals": test.candidates.shape[1], "source": self.source}

    def _side(self, side: int) -> Ids:
        if self.sides is not None:
            return where(self.sides == side)
        return as_ids(np.arange(self._num_vertices)) if self._members is None else self._members
