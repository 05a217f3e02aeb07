"""LightGCN and the ranking loss against PyG, the defaults that the data settles, and honesty."""

import numpy as np
import pytest
import torch
from support.cluster import assert_same_step, first_step, on_trainers, whole_step
from support.data import loader
from torch_geometric.nn import LGConv

from runners.settings.flags import as_flags
from runners.settings.spec import make_spec
from runners.tasks import pairs
from runners.tasks.links import pools
from runners.training.finishing import finish
from runners.training.summary import summary_lines


def two_sides(folder, num_users, num_items, num_edges, skew=0, width=0):
    """Item i is drawn with a chance of (i + 1)^-skew, whoever the user is."""
    random, chances = np.random.default_rng(0), np.arange(1.0, num_items + 1) ** -skew
    items = random.choice(num_items, num_edges, p=chances / chances.sum())
    edges = np.stack([random.integers(num_users, size=num_edges), num_users + items])
    features = {"x": random.normal(size=(num_users + num_items, width))} if width else {}
    np.savez(folder / "g.npz", edge_index=edges, **features)
    return {"dataset": str(folder / "g.npz"), "task": "link"}


@pytest.mark.parametrize(
    ("workers", "pool_size", "width", "more"),
    [
        ([1], 99, 0, {"method": "full-batch"}),
        ([2, 2], 12, 0, {"method": "min-cover", "recompute": True}),
        ([2, 1], 12, 3, {"method": "flx", "negatives": "popular"}),
    ],
    ids=str,
)
def test_a_step_is_pyg_s(tmp_path, monkeypatch, workers, pool_size, width, more):
    monkeypatch.setattr(pools, "SOFTMAX_POOL", pool_size)
    monkeypatch.setattr(pairs, "_NUMBERS_ON_CPU", 4096)
    graph = two_sides(tmp_path, 20, 30, 150, skew=1, width=width)

    def program(trainer):
        for weight in trainer.model.parameters():
            weight.detach().fill_(0.1)
        return first_step(trainer) | {"context": trainer.method.context}

    of_ranks = on_trainers(tmp_path, workers, program, **graph, **more)
    (loss, weights, gradients), context = whole_step(of_ranks), of_ranks[0]["context"]
    links, rows = context.dataset.links, [weights["table"]]
    if width:
        features = torch.tensor(np.load(graph["dataset"])["x"]).float().double()
        rows = [rows[0] + features @ weights["encoder.weight"].T]
    edges = torch.tensor(links.train).long()
    for _ in range(3):
        rows.append(LGConv()(rows[-1], torch.cat([edges, edges.flip(0)], 1)))
    z, known = torch.stack(rows).mean(0), set(map(tuple, links.train.T.tolist()))
    pool, log_weights = pools.Pools(links, context.spec).of_softmax(0)
    assert (len(pool) == len(links.targets)) == (pool_size == 99)
    terms = []
    for user, item in known:
        is_negative = [(user, other) not in known for other in pool]
        others = (z[pool.tolist()] @ z[user] + torch.tensor(log_weights))[is_negative]
        terms.append(-torch.cat([(z[user] @ z[item])[None], others]).log_softmax(0)[0])
    assert_same_step(loss, gradients, torch.stack(terms).mean(), weights)


@pytest.mark.parametrize("negatives", [None, "popular"])
def test_a_pool_stands_for_all_targets(tmp_path, monkeypatch, negatives):
    monkeypatch.setattr(pools, "SOFTMAX_POOL", 20)
    graph = two_sides(tmp_path, 20, 30, 200, skew=1)
    links = loader(tmp_path)(graph["dataset"], task="link").links
    drawing, totals = pools.Pools(links, make_spec(**graph, negatives=negatives)), np.zeros(50)
    for pool, log_weights in map(drawing.of_softmax, range(2000)):
        totals[pool] += np.exp(log_weights) / 2000
    popularity = np.bincount(links.train[1], minlength=50)[links.targets] + 1
    expected = popularity / popularity.mean() if negatives else np.ones(len(popularity))
    assert totals[links.targets] == pytest.approx(expected, rel=0.2)


def test_the_data_settles_only_what_was_not_given():
    given = make_spec(dataset="g", task="link", method="bulk-sampling", lr=0.3, n_hidden=8)
    by_data = {"model": "lightgcn", "ignore_features": True, "weight_decay": 0.01}
    spec = given.settled(by_data, [1])
    assert (spec.model, spec.lr, spec.learned_embeddings) == ("lightgcn", 0.3, 8)
    assert (spec.link_loss, spec.fanout, spec.weight_decay) == ("softmax", (15, 10, 5), 0.01)
    assert spec.settled(by_data, [1]) == spec
    assert "--model" not in as_flags(given)
    assert make_spec(dataset="g", task="link", model="gcn").settled(by_data, [1]).model == "gcn"
    assert given.settled({}, [1]).model_dump() == given.model_dump() | {"left_to_data": None}


@pytest.mark.parametrize("skew", [0, 1])
def test_without_tastes_nothing_beats_popularity(tmp_path, skew):
    def program(trainer):
        trainer.train(show=lambda _: None)
        finish(trainer)
        trainer.record.baselines = trainer.method.task.baselines("ndcg-at-20")
        return trainer.record

    settings = {"edge_shares": "70,10,20", "n_epochs": 30, "dtype": "float32", "n_hidden": 16}
    graph = two_sides(tmp_path, 500, 300, 6000, skew)
    (record,) = on_trainers(tmp_path, [1], program, **graph, **settings, method="full-batch")
    assert (record.spec["model"], record.metric) == ("lightgcn", "ndcg-at-20")
    assert record.val_recall_at_50 > record.val_recall_at_10 and record.val_hits_at_10 is not None
    assert "The model is no better than: popularity." in " ".join(summary_lines(record))
    if skew:
        assert record.test_recall_at_20 > 0.3
    else:
        assert record.test_recall_at_20 == pytest.approx(20 / 290, abs=0.025)
