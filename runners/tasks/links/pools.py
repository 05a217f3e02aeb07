"""The targets from which a step's negatives come. They follow from the seed and a draw alone."""

from functools import cached_property

import numpy as np

from runners.base.keys import keyed_hash, make_key
from runners.datasets.links.stored import Links
from runners.graph.csr import Ids, as_ids
from runners.settings.spec import RunSpec
from runners.tasks.base import Array

SMALLEST_POOL, _VERTICES_PER_POOL_ROW = 2048, 32
SOFTMAX_POOL = 1024


class Pools:
    """A target's *popularity* is its number of training edges, plus one."""

    def __init__(self, links: Links, spec: RunSpec) -> None:
        self._links, self._targets, self._seed = links, links.targets, spec.seed
        self._are_hard = spec.negatives == "popular"

    def negatives(self, numbers: Array, key: int) -> Ids:
        """Return a target for each of `numbers`, drawn as `--negatives` says."""
        if self._are_hard:
            return as_ids(self._targets[self._by_popularity(numbers, key)])
        return as_ids(self._targets[keyed_hash(numbers, key) % len(self._targets)])

    def of_pairs(self, draw: int) -> Ids:
        """Return a pool whose entries are all as likely to be a pair's negative."""
        if len(self._targets) <= SMALLEST_POOL and not self._are_hard:
            return self._targets
        slots = np.arange(max(SMALLEST_POOL, len(self._targets) // _VERTICES_PER_POOL_ROW))
        return self.negatives(slots, make_key(self._seed, "pool", draw))

    def of_softmax(self, draw: int) -> tuple[Ids, Array]:
        """Return distinct targets, ascending, and the log of how many each stands for in the sum.

        They are drawn by popularity, since popular targets hold most of the sum, and weighted by
        the inverse of their chances (Bengio and Senécal, 2008). Hard negatives keep that bias.
        """
        size = len(self._targets)
        if size <= SOFTMAX_POOL:
            slots, weights = np.arange(size), np.ones(size)
        else:
            key = make_key(self._seed, "pool", draw)
            drawn = self._by_popularity(np.arange(SOFTMAX_POOL), key)
            slots, counts = np.unique(drawn, return_counts=True)
            weights = counts / (SOFTMAX_POOL * self._chances[slots])
        if self._are_hard:
            weights *= size * self._chances[slots]
        return as_ids(self._targets[slots]), np.log(weights)

    def _by_popularity(self, numbers: Array, key: int) -> Array:
        uniform: Array = keyed_hash(numbers, key) / 2**32
        return np.searchsorted(self._cumulative_chances, uniform, "right")

    @cached_property
    def _chances(self) -> Array:
        popularity = self._links.degrees[self._targets] + 1
        return np.asarray(popularity / popularity.sum())

    @cached_property
    def _cumulative_chances(self) -> Array:
        return np.cumsum(self._chances[:-1])
