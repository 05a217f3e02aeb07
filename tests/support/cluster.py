"""Trainers on a cluster whose ranks are threads of the test's process."""

from contextlib import nullcontext
from threading import Lock
from unittest import mock

import numpy as np
import torch

from runners.base.cache import Cache
from runners.context import Context
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.formats.records import RunFiles
from runners.methods.base import Method
from runners.settings.spec import make_spec
from runners.step.embeddings import table_view
from runners.training import setup
from support.thread_ranks import on_ranks

_BUILDING = Lock()  # The random generator and torch's hooks are the process's.


def on_trainers(folder, workers, program, **settings):
    """Returns `program(trainer)` of every rank."""
    usual = {"dtype": "float64", "n_hidden": 6, "device": "cpu", "partition": "random"}
    if settings.get("method") == "bulk-sampling":
        del usual["partition"]
    spec, cache = make_spec(**usual | settings).fitted(workers), Cache(folder / "cache")
    data = prepare(spec, workers, cache)
    spec = spec.settled(data.settled, workers)

    backgrounds = on_ranks(workers, lambda topology: topology)

    def run(topology):
        topology.background = lambda: backgrounds[topology.rank]
        context = Context(spec, Dataset(data, cache), topology, 10**12)
        return program(setup.set_up_trainer(context, RunFiles(folder)))

    def one_at_a_time(task, build=setup.model_on_device):
        with _BUILDING:
            return build(task)

    with (
        # Before Python 3.12, all instances share a cached property's lock. This one is collective.
        mock.patch.object(Method.whole_objective, "lock", nullcontext(), create=True),
        mock.patch.object(setup, "model_on_device", one_at_a_time),
        mock.patch.object(setup, "RunWatch"),
    ):
        return on_ranks(workers, run)


def first_step(trainer):
    """Trains an epoch, and returns the `snapshot` of its first step."""
    first, *_ = (snapshot(trainer, loss) for loss in trainer.steps(0))
    return first


def snapshot(trainer, loss):
    """This rank's loss, weights and gradients in a step, for `whole_step`."""
    weights = dict(trainer.model.named_parameters())
    if trainer.table:
        weights["table"] = trainer.method.store.embeddings.table
    return {
        "loss": loss.item(),
        "weights": {name: weight.detach().clone() for name, weight in weights.items()},
        "gradients": {name: weight.grad.clone() for name, weight in weights.items()},
        "table_owners": trainer.table and table_view(trainer.method.context).owners,
    }


def whole_step(of_ranks):
    """The cluster's loss, its weights as leaves of autograd, and their gradients."""

    def whole(kind):
        tensors = dict(of_ranks[0][kind])
        if "table" in tensors:
            places = np.argsort(np.argsort(of_ranks[0]["table_owners"], kind="stable"))
            tensors["table"] = torch.cat([rank[kind]["table"] for rank in of_ranks])[places]
        return tensors

    weights = {name: weight.requires_grad_() for name, weight in whole("weights").items()}
    return sum(rank["loss"] for rank in of_ranks), weights, whole("gradients")


def assert_same_step(loss, gradients, expected, weights):
    true = torch.autograd.grad(expected, list(weights.values()), materialize_grads=True)
    assert abs(loss - expected.item()) < 1e-8
    torch.testing.assert_close(gradients, dict(zip(weights, true, strict=True)), atol=1e-8, rtol=0)
