"""F1 and ROC-AUC, the choice of the best epoch, and early stopping."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import plain_scores, train_alone
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError
from runners.settings.metrics import METRICS, Metric
from runners.settings.tasks import TASKS
from runners.tasks.class_scores import average_precision
from runners.tasks.classification import MultiLabel, SingleLabel


def score(logits, labels, gather):
    task = (SingleLabel if labels.ndim == 1 else MultiLabel)([""] * logits.shape[1])
    return task.scores(logits, labels, gather)


def score_on_workers(logits, labels, owners, num_workers, score=score):
    barrier, board = threading.Barrier(num_workers, timeout=20), [None] * num_workers

    def work(rank):
        def gather(values):
            board[rank] = values
            barrier.wait()
            everyone = list(board)
            barrier.wait()
            return everyone

        return score(logits[owners == rank], labels[owners == rank], gather)

    with ThreadPoolExecutor(num_workers) as pool:
        return list(pool.map(work, range(num_workers)))


@given(st.integers(1, 40), st.integers(2, 5), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_scores_follow_their_definitions_however_rows_are_spread(size, width, workers, multi, seed):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(6, width))[random.integers(6, size=size)]  # With ties.
    labels = random.integers(2, size=(size, width)) if multi else random.integers(width, size=size)
    for scores in score_on_workers(logits, labels, random.integers(workers, size=size), workers):
        assert scores.keys() == set(TASKS["classification"].metrics) - {"average-precision"}
        scores = {name.replace("-", "_"): value for name, value in scores.items()}
        assert scores == pytest.approx(plain_scores(logits, labels))


@given(st.integers(1, 4), st.integers(0, 99))
def test_average_precision_is_the_same_however_rows_are_spread(workers, seed):
    def precision(logits, labels, gather):
        return average_precision(logits, labels, ["a", "b", "c"], gather)

    random = np.random.default_rng(seed)
    logits, labels = (
        random.integers(4, size=(12, 3)).astype(float),
        random.integers(2, size=(12, 3)),
    )
    found = score_on_workers(logits, labels, random.integers(workers, size=12), workers, precision)
    assert found == [precision(logits, labels, lambda local: [local])] * workers


def test_no_rows_have_no_score():
    assert score(np.empty((0, 3)), np.empty(0, dtype=int), lambda counts: [counts]) is None


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return write_arrays(tmp_path_factory.mktemp("metrics") / "g.npz", random_graph(120))


def test_the_metric_picks_the_best_epoch(graph, tmp_path):
    records = {
        key: train_alone(graph, tmp_path / key, n_epochs=25, log_every=1, metric=metric, lr=0.05)
        for key, metric in (("accuracy", None), ("macro_f1", "macro-f1"), ("roc_auc", "roc-auc"))
    }
    toy = random_graph(120)
    for key, record in records.items():
        assert record.best_epoch == np.argmax(record.val_scores) + 1
        assert getattr(record, f"val_{key}") == max(record.val_scores)
        logits = np.load(tmp_path / key / "logits.npy")[toy.split == 2]
        assert plain_scores(logits, toy.labels[toy.split == 2])[key] == pytest.approx(
            max(record.val_scores)
        )
    assert records["accuracy"].best_epoch != records["roc_auc"].best_epoch


def test_a_metric_s_direction_picks_the_best_epoch(graph, tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "macro-f1", Metric("macro-F1", higher_is_better=False))
    record = train_alone(graph, tmp_path, n_epochs=8, log_every=1, metric="macro-f1", lr=0.05)
    assert record.val_macro_f1 == min(record.val_scores) < max(record.val_scores)
    assert record.best_epoch == np.argmin(record.val_scores) + 1


def test_patience_stops_a_run_and_also_its_resumption(graph, tmp_path):
    settings = {"n_epochs": 300, "log_every": 2, "patience": 5, "checkpoint_every": 2, "lr": 0.05}
    record = train_alone(graph, tmp_path, **settings)
    assert record.stopped_early and len(record.loss) == record.best_epoch + 6
    again = train_alone(graph, tmp_path, resume=True, **settings)
    assert (again.loss, again.test_roc_auc) == (record.loss, record.test_roc_auc)
    with pytest.raises(UserError, match="--patience needs validation"):
        train_alone(graph, tmp_path, no_eval=True, **settings)


def test_roc_auc_is_refused_where_it_is_undefined(tmp_path):
    toy = random_graph(30)
    path = write_arrays(tmp_path / "g.npz", toy, y=np.where(toy.split == 2, 0, toy.labels))
    assert train_alone(path, tmp_path / "a").val_roc_auc is None
    with pytest.raises(UserError, match="choose another --metric"):
        train_alone(path, tmp_path / "b", metric="roc-auc")
