"""A new task is one file, support/counts_task.py, and one line in the table."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.alone import make_trainer
from support.graphs import random_graph, write_npz
from support.shell import ROOT
from support.thread_ranks import on_ranks

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.settings.tasks import TASKS, TaskRules
from runners.training.finishing import finish
from runners.training.setup import set_up_trainer
from runners.training.summary import summary_lines

COUNTS = TaskRules(
    "count", "support.counts_task:CountRegression", labels="numbers", metrics=("mae",)
)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "count", COUNTS)
    toy = random_graph(100, degree=1)
    counts = np.random.default_rng(0).poisson(np.exp(1 + toy.features[:, 0])).astype(float)
    dataset = str(write_npz(tmp_path / "counts.npz", replace(toy, labels=counts)))
    model = {"n_layers": 3, "n_hidden": 8, "dtype": "float64", "dropout": 0}
    return {"dataset": dataset, "task": "count", "device": "cpu", "threads": 1} | model


def first_step(trainer):
    loss = next(trainer.steps(0))
    return loss.item(), trainer.optimizer.gradients.clone()


def by_hand(trainer):
    """Return the loss and the gradients from the outputs of all vertices, by torch's formula."""
    batch, dataset = trainer.method.batch, trainer.method.context.dataset
    ids, outputs = batch.blocks[-1].outputs.ids, trainer.model(batch.inputs.fetch(), batch.blocks)
    is_training = dataset.split[ids] == 1
    labels = torch.tensor(dataset.labels[ids])[is_training]
    loss = torch.nn.functional.poisson_nll_loss(outputs[is_training], labels)
    loss.backward()
    return loss.item(), trainer.optimizer.gradients


def test_it_trains_exactly_under_flx_on_three_workers(tmp_path, settings):
    alone = make_trainer(tmp_path, method="full-batch", **settings)
    spec = make_spec(method="flx", flexible_hop=1, **settings).fitted([2, 1])
    data = prepare(spec, [2, 1], Cache())

    def share(topology):
        context = Context(spec, Dataset(data, Cache()), topology, 10**10)
        trainer = set_up_trainer(context, RunFiles(tmp_path))
        trainer.model.load_state_dict(alone.model.state_dict())  # Threads share one generator.
        return first_step(trainer)

    losses, gradients = zip(*on_ranks([2, 1], share), strict=True)
    expected_loss, expected_gradients = by_hand(alone)
    assert sum(losses) == pytest.approx(expected_loss, abs=1e-12)
    torch.testing.assert_close(gradients[2], expected_gradients, rtol=0, atol=1e-12)


def test_it_trains_in_minibatches_under_bulk_sampling(tmp_path, settings):
    expected, _ = by_hand(make_trainer(tmp_path, method="full-batch", **settings))
    sampling = {"method": "bulk-sampling", "fanout": -1, "batch_size": 20, "n_epochs": 20}
    trainer = make_trainer(tmp_path, **settings, **sampling)
    losses = [loss.item() for loss in trainer.steps(0, updates=False)]
    assert len(losses) == 3 and np.mean(losses) == pytest.approx(expected, abs=1e-12)
    trainer.train()
    finish(trainer)
    baselines = trainer.method.task.baselines("mae")
    assert trainer.record.test_mae < baselines["mean"]["test_mae"]
    assert (tmp_path / "predictions.csv").read_text().startswith("id,split,label,prediction\n")


def test_it_needs_no_more_than_its_rules_to_be_right(tmp_path, settings):
    trainer = make_trainer(tmp_path, n_epochs=1, **settings)
    assert not trainer.model.drops_features and trainer.record.metric == "mae"
    trainer.train()
    finish(trainer)
    trainer.record.baselines = {"median": {"test_mae": 0.0}}
    assert "no better than: median." in list(summary_lines(trainer.record))[-1]
    with pytest.raises(UserError, match="pinball in METRICS"):
        replace(COUNTS, metrics=("pinball",))


CORE = "blocks comm context.py graph inquiry.py kernels methods models planning sampling step"
CORE += " training worker.py"
# A network's link is always one, and `pair_bytes` is a record's key for traffic between two ranks.
OF_LINKS = re.compile(r"links|link.?predict|pair(?!wise|_bytes)|\.task [=!]=", re.I)


def test_nothing_but_the_readers_and_the_tasks_knows_of_links_or_pairs():
    folders = [ROOT / "runners" / name for name in CORE.split()]
    files = [file for path in folders for file in (path.rglob("*.py") if path.is_dir() else [path])]
    lines = ((file, line) for file in files for line in file.read_text().splitlines())
    assert len(files) > 100
    assert [f"{file.name}: {line}" for file, line in lines if OF_LINKS.search(line)] == []
