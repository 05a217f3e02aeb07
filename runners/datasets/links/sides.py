"""Finds the two sides of a graph whose edges all join one kind of vertex to another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from runners.datasets.base.raw import NEITHER_SIDE, SOURCE_SIDE, TARGET_SIDE
from runners.graph.csr import Ids, Mask

Sides = NDArray[np.uint8]

# A tree or a ring has two colours too. This many cycles are not all even by chance.
_FEWEST_CYCLES = 20


def find_sides(
    sources: NDArray[Any], targets: NDArray[Any], size: int, is_certain: bool = False
) -> Sides | None:
    """Return each vertex's side, or None for one kind of vertex. One without edges has neither.

    There are two if no vertex is both a source and a target. Edges that are listed both ways hide
    that, so a bipartite graph has two as well, if it has many cycles or it `is_certain`.
    """
    sides = np.full(size, NEITHER_SIDE, np.uint8)
    sides[sources] = SOURCE_SIDE
    if not (sides[targets] == SOURCE_SIDE).any():
        sides[targets] = TARGET_SIDE
        return sides if len(sources) else None
    # In the double cover each vertex has two copies, which only a cycle of odd length connects.
    ends = np.r_[sources, targets].astype(np.int64), np.r_[targets, sources] + np.int64(size)
    cover = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (2 * size, 2 * size))
    num_parts, parts = connected_components(cover, directed=False)
    of_first, of_second = parts.reshape(2, size)
    num_cycles = (cover.nnz - 2 * size + num_parts) // 2
    if (of_first == of_second).any() or not (is_certain or num_cycles >= _FEWEST_CYCLES):
        return None
    sides[targets] = SOURCE_SIDE
    # In each component, the first edge says which side the sources are on.
    first_edge = np.full(num_parts, len(sources))
    np.minimum.at(first_edge, of_first[sources], np.arange(len(sources)))
    sides[first_edge[of_second] < first_edge[of_first]] = TARGET_SIDE
    return sides


def source_first(pairs: Ids, sides: Sides) -> Ids:
    is_reversed = (sides[pairs[0]] == TARGET_SIDE) | (sides[pairs[1]] == SOURCE_SIDE)
    return np.where(is_reversed, pairs[::-1], pairs)


def within_a_side(pairs: Ids, sides: Sides) -> Mask:
    """A vertex without edges may be of either kind, so its pairs do not count."""
    of_first, of_second = sides[pairs]
    return np.asarray((of_first == of_second) & (of_first != NEITHER_SIDE))
