"""Which graphs have two sides, and that their held-out pairs and negatives cross them."""

import numpy as np
import pytest

from runners.base.errors import UserError
from runners.datasets.base.raw import NEITHER_SIDE, RawGraph
from runners.datasets.links.sides import find_sides
from runners.datasets.links.splitting import SplitRecipe, split_edges
from runners.datasets.links.stored import NO_CANDIDATE

SHARES = (0.6, 0.2, 0.2)


def two_sided(num_sources, num_targets, num_edges):
    random = np.random.default_rng(0)
    sources = random.integers(num_sources, size=num_edges)
    return np.stack([sources, num_sources + random.integers(num_targets, size=num_edges)])


def split(edges, sides=None, **more):
    raw = RawGraph(*edges, None, np.zeros(edges.max() + 1), None, **more)
    return split_edges(raw, SplitRecipe(0, SHARES, sides), "g")[1]


def as_set(pairs):
    return set(map(frozenset, pairs.T.tolist()))


@pytest.mark.parametrize("both_ways", [False, True])
def test_the_sides_are_found_however_the_vertices_are_numbered(both_ways):
    numbers, edges = np.random.default_rng(0).permutation(33), two_sided(20, 10, 120)
    edges = np.c_[edges, [30, 31]]  # Another component. Vertex 32 has no edge.
    edges = np.c_[edges, edges[::-1]] if both_ways else edges
    expected = [0] * 20 + [1] * 10 + [0, 1, NEITHER_SIDE]
    assert find_sides(*numbers[edges], 33)[numbers].tolist() == expected


def test_one_odd_cycle_or_too_few_cycles_make_one_side():
    ring = np.stack([np.arange(40), (np.arange(40) + 1) % 40])
    assert find_sides(*ring, 40) is None
    assert find_sides(*ring, 40, is_certain=True).tolist() == [0, 1] * 20
    assert find_sides(*np.c_[two_sided(20, 10, 120), [0, 1]], 30) is None


def test_the_flag_settles_it_and_leaves_the_split_as_it_is():
    one, two = (split(two_sided(20, 10, 120), sides) for sides in (1, None))
    assert "sides" in two and "sides" not in one
    assert as_set(one["test_pairs"]) == as_set(two["test_pairs"])
    with pytest.raises(UserError, match="--sides 2 does not fit g"):
        split(np.random.default_rng(0).integers(20, size=(2, 60)), sides=2)


@pytest.mark.parametrize("sizes", [(30, 8), (8, 30)])
def test_pairs_and_negatives_go_from_a_source_to_a_target(sizes):
    edges = two_sided(*sizes, 130)
    arrays = split(edges)
    for name in ("val", "test"):
        pairs, candidates = arrays[f"{name}_pairs"], arrays[f"{name}_candidates"]
        drawn = np.c_[arrays[f"{name}_negatives"], [pairs[0].repeat(100), candidates.ravel()]]
        assert not as_set(drawn) & as_set(edges)
        for sources, targets in (pairs, drawn, arrays["train_pairs"]):
            assert 0 <= sources.min() <= sources.max() < sizes[0] <= targets.min()


def test_a_source_that_has_every_target_is_ranked_against_none():
    arrays = split(np.c_[two_sided(30, 12, 60), [[0] * 12, range(30, 42)]])
    is_full = arrays["test_pairs"][0] == 0
    assert is_full.any() and (is_full == (arrays["test_candidates"] == NO_CANDIDATE).T).all()
    assert arrays["test_negatives"].shape == arrays["test_pairs"].shape
    with pytest.raises(UserError, match="too dense"):
        split(two_sided(5, 5, 900))
