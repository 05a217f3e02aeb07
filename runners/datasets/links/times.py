"""Splits pairs by the time at which each first appears."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.raw import SPLIT_NAMES, TEST, TRAIN, VAL
from runners.graph.csr import Ids

Times = NDArray[np.float64]


def by_time(
    times: Times, pair_of: NDArray[Any], groups: Ids | None, counts: list[int], origin: str
) -> tuple[NDArray[np.uint8], Times]:
    """Return each pair's role, and the last time of its training period.

    The roles have `counts` pairs. With `groups`, each group is split by itself in those
    proportions, and trains on at least one pair. Equal times share a split, which may make it
    larger than its share.
    """
    if np.isnan(times).any():
        raise UserError(f"{origin}: an edge has no time. Give it one, or delete it.")
    firsts = np.full(sum(counts), np.inf)
    np.minimum.at(firsts, pair_of, times)
    members = np.zeros(len(firsts), np.int32) if groups is None else groups
    sizes = np.bincount(members)
    num_before = np.rint(np.cumsum(counts[:2])[:, None] / len(firsts) * sizes).clip(1).astype(int)
    in_order = firsts[np.lexsort([firsts, members])]
    ends = in_order[(np.cumsum(sizes) - sizes + num_before - 1)[:, members]]
    roles = (TRAIN + (firsts > ends).sum(axis=0)).astype(np.uint8)
    for role in (VAL, TEST):
        if counts[role - TRAIN] and not (roles == role).any():
            cause = (
                "so many edges have the same time"
                if groups is None
                else "sources have so few times"
            )
            raise UserError(
                f"{origin}: {cause} that none is left for the "
                f"split {SPLIT_NAMES[role]}. Give finer times, or choose other --edge-shares."
            )
    return roles, ends[0]
