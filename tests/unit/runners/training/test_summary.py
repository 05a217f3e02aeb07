"""What tells a user whether a run worked: baselines, the choice of the epoch, and curves."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.data import read_curves
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError
from runners.formats.job import Job
from runners.formats.records import RunRecord
from runners.settings.spec import make_spec
from runners.tasks.vertices import edgeless
from runners.training.summary import summary_lines
from runners.worker import run_job


def run(dataset, out, resume=False, **chosen):
    settings = {"method": "full-batch", "n_epochs": 3, "n_hidden": 8, "threads": 1} | chosen
    spec = make_spec(dataset=str(dataset), device="cpu", **settings)
    return run_job(Job(spec=spec, out=str(out), resume=resume))


def test_baselines_see_no_edges_and_change_nothing_else(tmp_path, capsys):
    toy = replace(random_graph(300), labels=np.arange(300) % 3 // 2)
    path = write_arrays(tmp_path / "g.npz", toy)
    record = run(path, tmp_path / "a")
    scores = {name: scored["test_accuracy"] for name, scored in record.baselines.items()}
    assert scores["majority"] == np.mean(toy.labels[toy.split == 3] == 0) < scores["features_only"]
    assert (
        f"model {record.test_accuracy:.4f}, features only (no edges) "
        f"{scores['features_only']:.4f}, majority class {scores['majority']:.4f}"
    ) in capsys.readouterr().out
    rewired = write_arrays(tmp_path / "h.npz", replace(toy, targets=toy.targets[::-1]))
    assert run(rewired, tmp_path / "b", model="gcn").baselines == record.baselines
    plain = run(path, tmp_path / "c", no_baselines=True)
    assert (plain.baselines, plain.loss) == ({}, record.loss)


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_the_baseline_learns_what_no_line_separates_at_any_scale(
    tmp_path, monkeypatch, capsys, is_multi_label
):
    monkeypatch.setattr(edgeless, "BATCH_SIZE", 200)
    monkeypatch.setattr(edgeless, "_MAX_BYTES_HELD", 0)
    toy, points = random_graph(1200), np.random.default_rng(0).normal(size=(1200, 2))
    labels = (points.prod(axis=1) > 0).astype(int)
    labels = np.c_[labels, points[:, 0] > 0] if is_multi_label else labels
    toy = replace(toy, features=points * [1e4, 1e-3] + [1e6, 0], labels=labels)
    record = run(write_arrays(tmp_path / "g.npz", toy), tmp_path, n_epochs=1)
    assert record.baselines["features_only"]["test_accuracy"] > 0.93
    assert "no better than: features only" in capsys.readouterr().out


def test_the_baseline_is_as_good_as_logistic_regression_on_cora(real_data, tmp_path):
    """scikit-learn's `LogisticRegression(max_iter=300)` reaches 0.576."""
    record = run(real_data / "cora", tmp_path, n_epochs=0)
    assert record.baselines["features_only"]["test_accuracy"] == pytest.approx(0.576, abs=0.015)


def test_without_validation_the_test_labels_choose_nothing(tmp_path, capsys):
    toy = random_graph(120)
    toy = replace(toy, split=np.where(toy.split == 2, 3, toy.split))
    path = write_arrays(tmp_path / "g.npz", toy)
    record = run(path, tmp_path / "a", n_epochs=6, log_every=1, lr=0.3)
    assert (record.best_epoch, record.val_epochs, record.val_accuracy) == (None, [], None)
    assert record.test_accuracy > 0 and record.baselines["features_only"]["test_accuracy"] > 0.4
    assert "Kept epoch 6: the last" in capsys.readouterr().out
    run(path, tmp_path / "b", n_epochs=6, lr=0.3, no_eval=True)
    torch.testing.assert_close(*(torch.load(tmp_path / name / "model.pt") for name in "ab"))
    with pytest.raises(UserError, match="--patience needs validation"):
        run(path, tmp_path / "c", patience=3)


def test_tensorboard_reads_each_epoch_once_after_a_resume(small_graph, tmp_path):
    settings = {"tensorboard": True, "no_baselines": True, "log_every": 2, "lr_warmup": 2}
    run(small_graph, tmp_path, checkpoint_every=2, **settings)
    record = run(small_graph, tmp_path, resume=True, n_epochs=5, **settings)
    curves = read_curves(tmp_path)
    assert curves["train/loss"] == ([1, 2, 3, 4, 5], pytest.approx(record.loss))
    assert curves["train/learning_rate"][1] == pytest.approx([0.005] + [0.01] * 4)
    assert curves["validation/accuracy"] == ([2, 4, 5], pytest.approx(record.val_scores))
    assert read_curves(tmp_path / "attempt-1")["train/loss"][0] == [1, 2, 3]


def test_a_baseline_that_would_not_fit_is_left_out(tmp_path, small_graph, monkeypatch, capsys):
    monkeypatch.setattr(edgeless, "BATCH_SIZE", 10**9)
    record = run(small_graph, tmp_path, n_epochs=1, device_memory="1GB")
    assert list(record.baselines) == ["majority"]
    assert "features only is left out" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "is_better"),
    [
        ("ndcg-at-20", (0.0476, 0.0067), (0.0338, 0.0059), False),
        ("ndcg-at-20", (0.0520, 0.0067), (0.0338, 0.0059), True),
        ("custom", (0.3385,), (0.3333,), False),
        ("accuracy", (0.60,), (0.56,), False),
        ("accuracy", (0.71,), (0.56,), True),
    ],
)
def test_a_lead_counts_from_two_standard_errors_of_both_scores(metric, ours, theirs, is_better):
    keys = [f"test_{metric.replace('-', '_')}{end}" for end in ("", "_error")]
    record = RunRecord(status="ok", spec={"task": "classification"}, dataset={"num_test": 113})
    record.metric, record.baselines = metric, {"majority": dict(zip(keys, theirs, strict=False))}
    record.set_scores("test", dict(zip([metric, f"{metric}-error"], ours, strict=False)))
    assert ("no better than" not in " ".join(summary_lines(record))) == is_better
