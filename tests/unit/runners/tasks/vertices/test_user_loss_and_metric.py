"""A user's loss and metric, label smoothing and average precision, on one worker."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import average_precision_score
from support import user_functions
from support.data import train_alone
from support.graphs import random_graph, write_npz_with_split
from torch.nn import functional

from runners.base.errors import UserError
from runners.settings.spec import make_spec
from runners.tasks.class_scores import average_precision
from runners.tasks.links import metrics

FILE = user_functions.__file__
STILL = {"lr": 0, "dropout": 0, "n_epochs": 1, "dtype": "float64"}
TOY = random_graph(300)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": f"{FILE}:reduced"}, "single number.*reduction='none'"),
        ({"loss": f"{FILE}:weighed_by_the_batch"}, "mixes examples"),
        ({"loss": f"{FILE}:detached"}, "computed from the outputs"),
        ({"loss": f"{FILE}:focal", "label_smoothing": 0.1}, "which --loss replaces"),
        ({"loss": f"{FILE}:focal", "task": "link"}, "draws its negatives"),
        ({"loss": "focal"}, "as in loss.py:my_loss"),
        ({"metric": f"{FILE}:reduced"}, "Return its negative"),
        ({"metric": "custom"}, "neither built in"),
        ({"optimizer": "adamv"}, "Did you mean"),
        ({"optimizer": f"{FILE}:fixed_rate", "lr": 0.1}, "--lr has no effect"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(small_graph, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train_alone(small_graph, tmp_path, **settings)


def test_the_source_is_part_of_the_key(tmp_path):
    keys = []
    for power in (2, 3):
        (tmp_path / "f.py").write_text(f"def f(outputs, labels): return outputs ** {power}")
        keys.append(make_spec(dataset="cora", loss=f"{tmp_path}/f.py:f").computation())
    assert keys[0] != keys[1]


def test_label_smoothing_is_torchs(tmp_path):
    graph = write_npz_with_split(tmp_path / "graph.npz", TOY)
    record = train_alone(graph, tmp_path, label_smoothing=0.2, **STILL)
    logits, labels = torch.tensor(np.load(tmp_path / "logits.npy")), torch.tensor(TOY.labels)
    rows = TOY.split == 1
    true = functional.cross_entropy(logits[rows], labels[rows].long(), label_smoothing=0.2)
    assert record.loss[0] == pytest.approx(true.item(), abs=1e-10)


def test_a_loss_of_numbers_is_in_their_units_and_skips_unknown_ones(tmp_path):
    targets = np.random.default_rng(0).normal([1000, -2], [30, 1], (300, 2))
    targets[::7, 1] = np.nan
    graph = write_npz_with_split(tmp_path / "graph.npz", replace(TOY, labels=targets))
    record = train_alone(graph, tmp_path, task="regression", loss=f"{FILE}:huber", **STILL)
    scale, mean = record.dataset["target_deviations"], record.dataset["target_means"]
    predicted = np.load(tmp_path / "logits.npy") * scale + mean
    losses = user_functions.huber(torch.tensor(predicted), torch.tensor(targets))[TOY.split == 1]
    assert record.loss[0] == pytest.approx(losses.nan_to_num(0).mean().item(), rel=1e-9)


@pytest.mark.parametrize("names", [["0", "1"], ["fraud", "legit"], ["a", "b", "c"]])
def test_average_precision_is_scikit_learns_with_ties(names):
    random = np.random.default_rng(0)
    labels = np.minimum(random.integers(4, size=200), len(names) - 1)  # The last is the commonest.
    logits = np.log(random.dirichlet(np.ones(len(names)), size=9))[random.integers(9, size=200)]
    each = [average_precision_score(labels == k, logits[:, k]) for k in range(len(names))]
    true = {"0": each[1], "fraud": each[0], "a": np.mean(each)}[names[0]]
    assert average_precision(logits, labels, names, lambda local: [local]) == pytest.approx(true)
    positive, negative = logits[labels == 0, 0], logits[labels != 0, 0]
    assert metrics.average_precision(positive, negative) == pytest.approx(each[0])
