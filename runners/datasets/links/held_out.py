"""The negatives against which the held-out edges are scored."""

import numpy as np

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.base.keys import make_key
from runners.datasets.base.raw import SOURCE_SIDE, TARGET_SIDE
from runners.datasets.links.negatives import NonEdges
from runners.datasets.links.sides import Sides
from runners.datasets.links.stored import NO_CANDIDATE
from runners.graph.csr import Ids

_MOST_CANDIDATES, _FEWEST_CANDIDATES, _CANDIDATES_IN_ALL = 100, 10, 20_000_000
_SPLITS = ("val", "test")


def missing_negatives(
    arrays: Arrays, size: int, sides: Sides | None, seed: int, origin: str
) -> Arrays:
    """Return the negatives and candidates that `arrays` lacks, and any pairs that had to turn."""
    known = np.concatenate([pairs for name, pairs in arrays.items() if name.endswith("_pairs")], 1)
    draw = _OneSide(known, size) if sides is None else _TwoSides(known, sides)
    num_held_out = sum(arrays[f"{split}_pairs"].shape[1] for split in _SPLITS)
    affordable = _CANDIDATES_IN_ALL // max(num_held_out, 1)
    count = min(max(affordable, _FEWEST_CANDIDATES), _MOST_CANDIDATES)
    found = {}
    for split in _SPLITS:
        listed, candidates = arrays[f"{split}_pairs"], arrays.get(f"{split}_candidates")
        if candidates is not None:
            found[f"{split}_negatives"] = np.stack([listed[0], candidates[:, 0]])
            continue
        if (pairs := draw.with_negatives(listed)) is None:
            raise UserError(
                f"{origin} is too dense to predict links: the ends of held-out edges are linked "
                "to every vertex that they could be, which leaves no negative to compare them with."
            )
        found[f"{split}_pairs"] = pairs
        key = make_key(seed, split, "rivals")  # Stored runs drew theirs under this name.
        found[f"{split}_candidates"] = draw.candidates(pairs, count, key)
        if f"{split}_negatives" not in arrays:
            found[f"{split}_negatives"] = draw.shared(pairs, make_key(seed, split, "negatives"))
    return found


class _OneSide:
    def __init__(self, known: Ids, size: int) -> None:
        self._non_edges = NonEdges(known, size)

    def with_negatives(self, pairs: Ids) -> Ids | None:
        """Turn a pair around if its first end has no negative. None if neither end has one."""
        counts = self._non_edges.counts
        pairs = np.where(counts[pairs[0]], pairs, pairs[::-1])
        return pairs if counts[pairs[0]].all() else None

    def candidates(self, pairs: Ids, count: int, key: int) -> Ids:
        return self._non_edges.partners(pairs[0], count, key)

    def shared(self, pairs: Ids, key: int) -> Ids:
        return self._non_edges.pairs(pairs.shape[1], key)


class _TwoSides:
    """A shared negative keeps a held-out edge's end on the larger side, and redraws the other.

    That side's vertices have few edges, so one that has lost an edge to the split stands out by
    its degree. Against evenly drawn pairs, that alone would move ROC-AUC away from 0.5.
    """

    def __init__(self, known: Ids, sides: Sides) -> None:
        self._of_sources = self._of_kept = NonEdges(known, len(sides), sides == TARGET_SIDE)
        self._kept = SOURCE_SIDE
        if (sides == TARGET_SIDE).sum() > (sides == SOURCE_SIDE).sum():
            self._kept, self._of_kept = (
                TARGET_SIDE,
                NonEdges(known, len(sides), sides == SOURCE_SIDE),
            )

    def with_negatives(self, pairs: Ids) -> Ids | None:
        has_candidates = self._of_sources.counts[pairs[0]].any()
        has_shared = self._of_kept.counts[pairs[self._kept]].any()
        return pairs if (has_candidates and has_shared) or not pairs.size else None

    def candidates(self, pairs: Ids, count: int, key: int) -> Ids:
        candidates = np.full((pairs.shape[1], count), NO_CANDIDATE, np.int32)
        has_some = self._of_sources.counts[pairs[0]] > 0
        candidates[has_some] = self._of_sources.partners(pairs[0, has_some], count, key)
        return candidates

    def shared(self, pairs: Ids, key: int) -> Ids:
        kept = pairs[self._kept]
        kept = np.resize(kept[self._of_kept.counts[kept] > 0], len(kept))
        drawn = self._of_kept.partners(kept, 1, key)[:, 0]
        return np.stack([kept, drawn] if self._kept == SOURCE_SIDE else [drawn, kept])
