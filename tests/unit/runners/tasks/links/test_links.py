"""The metrics, the negatives and the results of link prediction, and its best new neighbours."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.alone import evaluated, make_trainer
from support.data import train_alone
from support.devices import DEVICES
from support.graphs import random_graph, write_arrays
from support.ogb import ogb_scores

from runners.base.errors import UserError
from runners.formats.records import RunFiles
from runners.settings.flags import as_flags
from runners.settings.metrics import record_key
from runners.settings.spec import make_spec
from runners.tasks.links import best_new
from runners.tasks.links.metrics import reciprocal_ranks, scores_among_negatives
from runners.tasks.links.pools import SMALLEST_POOL, Pools
from runners.tasks.table import task_for
from runners.training.verification import verify


@given(st.integers(1, 40), st.integers(1, 130), st.integers(2, 300))
def test_the_metrics_are_ogbs_also_with_ties(num_positive, num_negative, num_values):
    shapes = num_positive, num_negative, (num_positive, 9)
    random = np.random.default_rng(num_values)
    positive, negative, rivals = (random.integers(num_values, size=size) / 8 for size in shapes)
    ours = scores_among_negatives(positive, negative)
    ours["mrr"] = reciprocal_ranks(positive, rivals).mean()
    ours = {record_key("", name)[1:]: score for name, score in ours.items()}
    assert ours == pytest.approx(ogb_scores(positive, negative, rivals), abs=1e-6)


def test_pools_follow_seed_and_epoch_and_reach_every_vertex():
    def pool_of(targets, seed, epoch):
        spec = SimpleNamespace(seed=seed, negatives=None)
        return Pools(SimpleNamespace(targets=targets), spec).of_pairs(epoch)

    targets = 2 * np.arange(3 * SMALLEST_POOL)
    pools = [pool_of(targets, seed, epoch) for seed in range(2) for epoch in range(30)]
    assert len({pool.tobytes() for pool in pools}) == 60
    assert np.unique(pools).tolist() == targets.tolist()
    assert pool_of(targets[:3], 0, 0).tolist() == [0, 2, 4]


@pytest.mark.parametrize("more", [{}, {"learned_embeddings": 16, "decoder": "mlp"}], ids=str)
@pytest.mark.parametrize("has_features", [True, False])
def test_nothing_leaks_on_a_random_graph(tmp_path, has_features, more):
    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(2000, 32))} if has_features else {}
    np.savez(tmp_path / "g.npz", edge_index=random.integers(2000, size=(2, 10_000)), **arrays)
    settings = {"task": "link", "n_hidden": 32, "n_epochs": 40, "lr": 0.02} | more
    record = train_alone(tmp_path / "g.npz", tmp_path / "out", **settings)
    assert record.loss[-1] < 0.65  # It has learnt the training edges.
    assert record.test_roc_auc == pytest.approx(0.5, abs=0.04)


def test_verify_compares_pairs_and_embeddings_too(tmp_path, small_graph):
    settings = {"task": "link", "decoder": "mlp", "learned_embeddings": 4, "n_epochs": 2}
    trainer = make_trainer(tmp_path, dataset=str(small_graph), method="flx", **settings)
    first, second = verify(trainer.method.context).steps
    assert second.loss == pytest.approx(second.true_loss, abs=1e-10) and second.loss != first.loss
    assert max(first.gradient_error, second.gradient_error) < 1e-10


def test_a_model_that_scores_all_pairs_alike_says_so(tmp_path):
    path = write_arrays(tmp_path / "g.npz", random_graph(50), x=np.zeros((50, 2)))
    record = train_alone(path, tmp_path / "out", task="link")
    assert record.test_roc_auc == 0.5 and "every pair the same score" in record.warnings[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("decoder", ["dot", "mlp"])
def test_the_best_new_neighbours_and_the_baseline(tmp_path, monkeypatch, decoder, device):
    monkeypatch.setattr(best_new, "SOURCES_AT_ONCE", 16)
    monkeypatch.setattr(best_new, "CANDIDATES_AT_ONCE", 23)
    toy, files = random_graph(50, degree=6), RunFiles(tmp_path)
    settings = {"task": "link", "decoder": decoder, "device": "cpu" if device == "cpu" else "cuda"}
    trainer = make_trainer(tmp_path, dataset=str(write_arrays(tmp_path / "g.npz", toy)), **settings)
    context, (evaluator, rows) = trainer.method.context, evaluated(trainer)
    with torch.no_grad():
        on_device = rows.to(context.topology.device)
        scores = evaluator.decoder.of_rows(on_device[:, None], on_device).cpu().numpy()
    scores[toy.sources, toy.targets] = scores[toy.targets, toy.sources] = -np.inf
    np.fill_diagonal(scores, -np.inf)
    for count in (4, 1000):
        best_new.write_best_new(files, evaluator, rows, count)
        for source, listed in pd.read_csv(files.predictions).groupby("source"):
            best = np.sort(scores[source][scores[source] > -np.inf])[::-1][:count]
            np.testing.assert_allclose(
                [listed.score, scores[source, listed.target]], [best] * 2, 1e-7
            )
            assert listed["rank"].tolist() == list(range(1, len(best) + 1))

    links, matrix = context.dataset.links, np.zeros((50, 50))
    matrix[*links.train] = matrix[*links.train[::-1]] = 1
    shared, test = matrix @ matrix, links.held_out[3]
    ranked = (
        shared[*test.pairs],
        shared[*test.negatives],
        shared[test.pairs[0, :, None], test.candidates],
    )
    ours = task_for(context).baselines("mrr")["common_neighbours"]
    for name, score in ogb_scores(*ranked).items():
        assert ours.get(f"test_{name}") == pytest.approx(score, abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "eas", "batch_size": 5}, "use --method cob or bulk-sampling"),
        ({"link_loss": "softmax", "decoder": "mlp"}, "Leave out --decoder mlp"),
        ({"model": "lightgcn", "task": None}, "Add --task link"),
        ({"model": "lightgcn", "n_linear": 1}, "Leave out --n-linear"),
        ({"model": "lightgcn", "n_hidden": 8, "learned_embeddings": 9}, "as wide as"),
        ({"inductive": True}, "--inductive has no effect on --task link"),
        ({"metric": "r2"}, "Choose from: roc-auc, mrr"),
        ({"task": None, "decoder": "mlp"}, "give --task link"),
        ({"task": None, "ignore_features": True}, "Add --learned-embeddings"),
        ({"task": None, "learned_embeddings": 4, "inductive": True}, "would never be trained"),
        ({"command": ["true"]}, "A command classifies vertices"),
    ],
)
def test_what_cannot_be_done_is_refused_before_it_starts(settings, words):
    with pytest.raises(UserError, match=words):
        make_spec(**{"dataset": "g", "task": "link"} | settings)


def test_a_given_setting_beats_the_tasks_default_and_classification_is_as_before():
    assert make_spec(dataset="g", task="classification") == make_spec(dataset="g", dropout=None)
    depths = (
        make_spec(dataset="g", task="link", model=name).n_layers for name in (None, "deepgcn")
    )
    assert tuple(depths) == (1, 4)
    spec = make_spec(dataset="g", task="link", dropout=0.5)
    assert spec == make_spec(**spec.model_dump()) and "--dropout 0.5" in as_flags(spec)
