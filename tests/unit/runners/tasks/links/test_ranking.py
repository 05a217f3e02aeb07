"""Recall@K and NDCG@K against a brute-force ranking, and what a run says of them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.thread_ranks import on_ranks

from runners.datasets.base.raw import TEST, VAL
from runners.datasets.links.stored import Links
from runners.datasets.loaded import View
from runners.graph.csr import CsrGraph, as_ids, where
from runners.tasks.links import ranking
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.evaluation import PairEvaluator

NUM_USERS, NUM_ITEMS = 12, 850
SIZE = NUM_USERS + NUM_ITEMS


def random_links(has_sides):
    """User 0 has every item, and user 1 only held-out ones."""
    random = np.random.default_rng(0)
    is_edge = random.random((NUM_USERS, NUM_ITEMS)) < 0.1
    is_edge[0] = True
    users, items = is_edge.nonzero()
    roles = np.where(users == 1, TEST, random.integers(4, size=len(users)))
    pairs, arrays = as_ids(np.stack([users, items + NUM_USERS])), {}
    for role, name in enumerate(("unused", "train", "val", "test")):
        arrays |= {f"{name}_{part}": pairs[:, roles == role] for part in ("pairs", "negatives")}
        arrays[f"{name}_candidates"] = None
    sides = {"sides": np.uint8(np.arange(SIZE) >= NUM_USERS)} if has_sides else {}
    return Links(arrays | sides | {"source": b"", "split": np.ones(SIZE)})


def brute_force(links, rows, role, is_counted):
    def partners(pairs):
        both = pairs if links.sides is not None else np.c_[pairs, pairs[::-1]]
        return [set(both[1, both[0] == user].tolist()) for user in range(SIZE)]

    held_out, found = links.held_out[role].pairs, {}
    earlier = np.c_[links.visible(), links.held_out[VAL].pairs if role == TEST else held_out[:, :0]]
    every, counted = partners(held_out), partners(held_out[:, is_counted])
    for user, (known, wanted) in enumerate(zip(partners(earlier), counted, strict=True)):
        if not wanted:
            continue
        items = list(set(links.targets.tolist()) - known - {user} - (every[user] - wanted))
        is_wanted = np.isin(items, list(wanted))
        hits = is_wanted[np.lexsort([is_wanted, -rows[items] @ rows[user]])]
        for k in (10, 20, 50):
            gains = 1 / np.log2(np.arange(k) + 2)
            found.setdefault(f"recall-at-{k}", []).append(hits[:k].sum() / len(wanted))
            ndcg = gains[hits[:k].nonzero()].sum() / gains[: len(wanted)].sum()
            found.setdefault(f"ndcg-at-{k}", []).append(ndcg)
    return {name: np.mean(values) for name, values in found.items()}


def ranked(links, rows, role, workers):
    owners = as_ids(np.random.default_rng(1).integers(sum(workers), size=SIZE))
    view = View(CsrGraph.from_edges(*links.train, SIZE), owners, None, "")

    def program(topology):
        owned = where(owners == topology.rank)
        context = SimpleNamespace(topology=topology, evaluation_offload=None, owned=lambda _: owned)
        evaluator = PairEvaluator(context, links, PairDecoder("dot", rows.shape[1]), view)
        return evaluator.rank(torch.from_numpy(rows[owned]), role)

    first, *others = on_ranks(workers, program)
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    ("has_sides", "role", "workers", "at_once"),
    [(True, VAL, [1], 1000), (True, TEST, [2, 2], 200), (False, TEST, [2, 1], 1000)],
)
def test_metrics_equal_a_brute_force_ranking(monkeypatch, has_sides, role, workers, at_once):
    monkeypatch.setattr(ranking, "CANDIDATES_AT_ONCE", at_once)
    monkeypatch.setattr(PairDecoder, "numbers_at_once", at_once)
    links = random_links(has_sides)
    rows = np.random.default_rng(2).integers(-4, 5, (SIZE, 3)).astype(np.float32)  # Many ties.
    scores, pairs = ranked(links, rows, role, workers), links.held_out[role].pairs
    is_cold = ~np.isin(pairs, links.visible()).all(axis=0)
    for prefix, is_counted in {"": slice(None), "cold-": is_cold, "warm-": ~is_cold}.items():
        expected = brute_force(links, rows, role, is_counted)
        assert expected["ndcg-at-50"] > 0
        assert {name: scores[prefix + name] for name in expected} == pytest.approx(expected)


def test_equal_scores_earn_nothing_but_from_the_user_who_has_every_item():
    links = random_links(has_sides=True)
    rows = np.tile(np.random.default_rng(3).normal(size=37).astype(np.float32), (SIZE, 1))
    assert ranked(links, rows, TEST, [1])["ndcg-at-50"] == pytest.approx(1 / NUM_USERS)


def test_validation_on_a_large_graph_ranks_for_a_fixed_sample(monkeypatch):
    monkeypatch.setattr(ranking, "MOST_PAIRS_IN_VALIDATION", 9 * NUM_ITEMS)
    monkeypatch.setattr(ranking, "FEWEST_USERS_IN_VALIDATION", 5)
    links = random_links(has_sides=True)
    (users, num_users), rows = ranking.ranked_users(links, VAL), np.eye(SIZE, 5)[::-1] + 1
    assert (len(users), num_users) == (9, NUM_USERS - 1)
    assert len(ranking.ranked_users(links, TEST)[0]) == NUM_USERS
    expected = brute_force(links, rows, VAL, np.isin(links.held_out[VAL].pairs[0], users))
    assert ranked(links, rows, VAL, [2])["ndcg-at-20"] == pytest.approx(expected["ndcg-at-20"])
