"""Offloaded runs on one worker: their memory, their files, and what they refuse.

tests/parity/test_offload.py has their losses and gradients.
"""

import gc
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.alone import make_trainer
from support.devices import GPU, ON_GPU
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError
from runners.machine.memory import forget_probes, peak_memory, resident_memory
from runners.planning import offloading
from runners.settings.spec import make_spec
from runners.training.finishing import finish

WIDE = {"n_hidden": 64, "n_epochs": 2, "no_baselines": True}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offload")
    write_arrays(folder / "few.npz", random_graph(3000, degree=4, train_share=0.02))
    write_arrays(folder / "many.npz", random_graph(3000, degree=4, train_share=0.5))
    return str(folder / "many.npz")


def trained(folder, budget=10**12, **settings):
    folder.mkdir()
    limit = {"device_memory": budget} if budget < 10**12 else {}
    trainer = make_trainer(folder, budget, **WIDE | limit | settings)
    trainer.train()
    finish(trainer)
    return trainer


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        pytest.param(settings, share, marks=ON_GPU)
        for settings, share in [
            ({"norm": "batch"}, 0.25),
            ({"model": "gat"}, 0.4),
            ({"method": "cob", "fanout": 1, "dataset": "few.npz"}, 0.6),
            ({"task": "link", "n_layers": 4, "learned_embeddings": 8}, 0.08),
        ]
    ],
)
def test_a_gpu_stays_within_its_budget_and_has_the_resident_results(
    tmp_path, graph, settings, share
):
    settings = settings | {
        "dataset": str(Path(graph).with_name(settings.get("dataset", "many.npz")))
    }

    def run(name, budget=10**12):
        gc.collect()
        forget_probes(GPU)
        before = resident_memory(GPU)
        record = trained(tmp_path / name, budget, device="cuda", **settings).record
        return record, peak_memory(GPU) - before

    resident, peak = run("resident")
    offloaded, lower_peak = run("offloaded", int(share * peak))
    assert offloaded.plan["chosen"]["offloading"]["place"] == "host"
    assert lower_peak <= share * peak
    assert offloaded.loss == pytest.approx(resident.loss, abs=1e-8)
    assert offloaded.val_scores == pytest.approx(resident.val_scores, abs=1e-8)


def test_evaluation_alone_goes_in_chunks_and_gives_the_same_logits(tmp_path, graph):
    settings = {"dataset": graph, "method": "bulk-sampling", "fanout": 2, "batch_size": 100}
    resident = trained(tmp_path / "a", **settings, learned_embeddings=4)
    need = resident.method.details["estimated_bytes"]
    tight = trained(tmp_path / "b", int(0.8 * need), **settings, learned_embeddings=4)
    assert tight.method.context.offload is None and tight.method.context.evaluation_offload
    logits = [np.load(trainer.files.logits) for trainer in (resident, tight)]
    np.testing.assert_allclose(*logits, atol=1e-8)


@pytest.mark.parametrize("model", ["graphsage", "gat", "deepgcn", "gcnii"])
def test_tables_fit_the_one_nameless_file_that_was_forecast(tmp_path, graph, model):
    scratch = tmp_path / "new" / "scratch"
    settings = {"dataset": graph, "model": model, "offload": "disk", "scratch": str(scratch)}
    trainer = trained(tmp_path / "run", **settings)
    (forecast,) = trainer.record.plan["chosen"]["offloading"]["table_bytes"]
    assert trainer.method.context.offload.arena_bytes == forecast
    with open("/proc/self/maps") as maps:
        mapped = [line for line in maps if str(scratch) in line]
    assert mapped and all(line.endswith("(deleted)\n") for line in mapped)
    assert not os.listdir(scratch) and scratch.stat().st_mode & 0o077 == 0


def test_a_checkpoint_resumes_with_or_without_offloading(tmp_path, graph):
    whole = trained(tmp_path / "whole", dataset=graph, n_epochs=3).record
    trained(tmp_path / "run", dataset=graph, checkpoint_every=2)
    resumed = make_trainer(
        tmp_path / "run", dataset=graph, **WIDE | {"n_epochs": 3}, offload="disk"
    )
    resumed.resume()
    resumed.train()
    assert resumed.record.loss == pytest.approx(whole.loss, abs=1e-8)


@pytest.mark.parametrize("method", ["auto", "flx"])
def test_too_little_disk_is_refused_before_training(tmp_path, graph, monkeypatch, method):
    make_trainer(tmp_path, dataset=graph)  # The graph is in the cache now.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**5))
    with pytest.raises(UserError, match=r"of disk in .* has 0.1 MB free.*--scratch"):
        make_trainer(tmp_path, dataset=graph, method=method, offload="disk")


def test_a_gpu_turns_to_disk_if_its_host_lacks_the_memory():
    room = offloading.Room(True, ["a", "a"], [3e9, 3e9], ["d", "d"], [9e9, 9e9])
    nothing, two = np.zeros(2), np.full(2, 2e9)
    footprint = offloading.Footprint(nothing, nothing, nothing, two, nothing, nothing)
    context = SimpleNamespace(spec=make_spec(dataset="cora"))
    offloader = offloading.Offloader(context, None, None, two, room)
    offloader.of_evaluation = footprint
    assert offloader.evaluation(nothing)[0].place == "disk"
    shortage = offloader.whole_run(footprint, "host")[0].shortage
    assert shortage.startswith("needs about 4.00 GB of memory on a, which has 3.00 GB")


def test_a_relative_scratch_folder_is_the_users_and_not_the_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert make_spec(dataset="cora", scratch="ssd").scratch == str(tmp_path / "ssd")
    assert make_spec(dataset="cora", scratch="~/ssd").scratch == "~/ssd"


def test_a_scratch_folder_that_is_a_file_is_named(tmp_path, graph):
    with pytest.raises(UserError, match=r"Cannot make the folder .*--scratch"):
        make_trainer(tmp_path, dataset=graph, offload="disk", scratch=graph)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "cob"}, "whole-graph methods"),
        ({"method": "pipeline"}, "whole-graph methods"),
        ({"recompute": True}, "drop --recompute"),
        ({"model": "own.py:Net", "model_source": {"own": "class Net: ..."}}, "built-in model"),
    ],
)
def test_what_cannot_be_offloaded_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        make_spec(dataset="cora", offload="host", **settings)
