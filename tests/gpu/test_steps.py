"""A trainer on one GPU: what a step costs the host, and that it computes what the CPU does."""

import gc
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from support.alone import make_trainer
from support.devices import GPU, IS_SIMULATED, ON_GPU
from support.graphs import random_graph, write_npz

from runners.base.errors import UserError
from runners.kernels.device_sparse import PIECE
from runners.machine.memory import peak_memory
from runners.methods.granndis import cob
from runners.planning.probe import Probe
from runners.training.finishing import finish

pytestmark = ON_GPU

AE_MODEL = {"n_layers": 4, "n_linear": 1, "n_hidden": 64, "dtype": "float32", "no_eval": True}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """With a hub, wider features than the model, and vertices that no target needs."""
    toy, path = random_graph(PIECE + 150, degree=1, train_share=0.1), tmp_path_factory.mktemp("hub")
    hub = np.flatnonzero(toy.split == 1)[0]
    edges = np.c_[[toy.sources, toy.targets], [np.arange(PIECE + 9), np.full(PIECE + 9, hub)]]
    masks = {
        f"{name}_mask": toy.split == role for role, name in enumerate(("train", "val", "test"), 1)
    }
    np.savez(path / "hub.npz", edge_index=edges, x=np.tile(toy.features, 5), y=toy.labels, **masks)
    return str(path / "hub.npz")


@contextmanager
def never_waiting(num_batches=0):
    """Yields the counts of the simulated device. Each batch that it samples downloads its sizes."""
    if IS_SIMULATED:
        from support.simulated_gpu.device import counting

        with counting() as counts:
            yield counts
        assert +counts.waits == +Counter(event=num_batches)
    else:
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield None
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.skipif(not IS_SIMULATED, reason="only the simulated device counts launches")
@pytest.mark.parametrize("method", ["full-batch", "auto", "eas"])
def test_a_step_of_the_ae_model_takes_at_most_60_launches_and_no_wait(tmp_path, graph, method):
    trainer = make_trainer(tmp_path, dataset=graph, device="cuda", method=method, **AE_MODEL)
    list(trainer.steps(0))
    with never_waiting() as counts:
        list(trainer.steps(1))
    print(method, counts.launches.total(), dict(counts.launches))
    assert counts.launches["triton_sum_rows"] >= 9  # Six products, of which three have hubs.
    assert counts.launches.total() <= 60


def assert_repeats_the_cpus_losses(cpu, gpu, num_batches=0):
    losses = list(gpu.steps(0))  # Compiling a kernel may wait.
    with never_waiting(num_batches) as counts:
        losses += [loss for epoch in (1, 2) for loss in gpu.steps(epoch)]
    expected = [loss for epoch in range(3) for loss in cpu.steps(epoch)]
    torch.testing.assert_close(torch.stack(losses).cpu(), torch.stack(expected), rtol=0, atol=1e-10)
    return counts


def on_both(tmp_path, graph, **settings):
    common = {"dataset": str(graph), "n_layers": 3} | settings
    return [make_trainer(tmp_path, device=device, **common) for device in ("cpu", "cuda")]


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "pipeline", "chunks": 2, "model": "gcnii"},
        {"method": "vertex-cut", "model": "deepgcn", "recompute": True},
    ],
    ids=lambda settings: settings["method"],
)
def test_steps_never_wait_and_repeat_the_cpus_losses(tmp_path, small_graph, settings):
    assert_repeats_the_cpus_losses(*on_both(tmp_path, small_graph, **settings))


@pytest.mark.parametrize(
    ("settings", "num_batches"),
    [
        ({"method": "cob", "fanout": 2, "epoch_iter": 2}, 4),
        ({"method": "eas", "resample_every": 2, "model": "gcn", "norm": "batch"}, 1),
    ],
    ids=["cob", "eas"],
)
def test_sampling_anew_never_shows_the_host_an_edge(tmp_path, small_graph, settings, num_batches):
    cpu, gpu = on_both(tmp_path, small_graph, **settings)
    assert gpu.method.details["samples_on_device"]
    graph = gpu.method.context.dataset.train.graph
    for name in ("indptr", "indices"):  # Any use of the host's edges now fails.
        object.__setattr__(graph, name, None)
    assert_repeats_the_cpus_losses(cpu, gpu, num_batches)


def test_where_the_graph_does_not_fit_a_second_thread_samples(tmp_path, small_graph, monkeypatch):
    monkeypatch.setattr(cob, "bytes_on_device", lambda _: 10**13)
    cpu, gpu = on_both(tmp_path, small_graph, method="cob", fanout=2, n_layers=2)
    sample, drawn = gpu.method.sampler._sample, []

    def recording(place, targets):
        drawn.append((place.round, threading.current_thread() is threading.main_thread()))
        return sample(place, targets)

    gpu.method.sampler._sample = recording
    assert_repeats_the_cpus_losses(cpu, gpu)
    assert drawn == [(0, True), (1, False), (2, False), (3, False)]


PYG_ATTENTION = """
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv

class Net(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first = GATConv(num_features, 5, heads=2, dropout=0.3, residual=True)
        self.second = GATv2Conv(10, num_classes, heads=3, concat=False, negative_slope=0.1)

    def forward(self, x, edge_index):
        x = self.first(x, edge_index, edge_attr=None).tanh()
        return self.second(x, edge_index{more}
"""


@pytest.mark.skipif(not IS_SIMULATED, reason="only the simulated device counts launches")
def test_pygs_attention_layers_take_the_kernels_unless_their_weights_are_wanted(
    tmp_path, small_graph
):
    from support.simulated_gpu.device import counting

    def trainers(more):
        source = {"net": PYG_ATTENTION.format(more=more)}
        settings = {"model": "net.py:Net", "model_source": source, "method": "full-batch"}
        return on_both(tmp_path, small_graph, **settings)

    counts = assert_repeats_the_cpus_losses(*trainers(")"))
    assert (counts.launches["triton_attend"], counts.launches["triton_slopes"]) == (4, 8)
    cpu, gpu = trainers(", return_attention_weights=True)[0]")
    with counting() as counts:
        (loss,) = gpu.steps(0)
    assert counts.launches["triton_attend"] == 1
    assert loss.item() == pytest.approx(next(cpu.steps(0)).item(), abs=1e-10)


def test_gat_takes_at_most_16_bytes_for_each_added_edge(tmp_path):
    """Both graphs are so dense that every layer needs the same rows in both."""

    def edges_and_peak(degree):
        path = write_npz(tmp_path / f"{degree}.npz", random_graph(256, degree=degree))
        trainer = make_trainer(tmp_path, dataset=str(path), device="cuda", model="gat", **AE_MODEL)
        list(trainer.steps(0))
        figures = trainer.record.dataset["num_edges"], peak_memory(GPU)
        del trainer
        gc.collect()
        return figures

    gc.collect()
    (few, low), (many, high) = edges_and_peak(12), edges_and_peak(28)
    print(f"{(high - low) / (many - few):.1f} bytes for each added edge")
    assert 0 < high - low <= 16 * (many - few)


def test_between_progress_lines_the_host_neither_waits_nor_gathers(tmp_path, small_graph):
    settings = {"method": "full-batch", "n_layers": 2, "n_epochs": 9, "log_every": 7}
    cpu, gpu = on_both(tmp_path, small_graph, lr_schedule="linear", **settings)
    topology, run_epoch, calls = gpu.method.context.topology, gpu.run_epoch, []
    all_gather, wait = topology.all_gather, topology.meter.wait_for_device
    topology.meter.wait_for_device = lambda: calls.append("wait") or wait()
    topology.all_gather = lambda value: calls.append("gather") or all_gather(value)

    def watched(epoch, traced):
        calls.append(epoch + 1)
        with nullcontext() if epoch in (0, 7, 8) else never_waiting():
            run_epoch(epoch, traced)

    gpu.run_epoch = watched
    for trainer in (cpu, gpu):
        trainer.train()
    assert calls[calls.index(2) : calls.index(7) + 2] == [2, 3, 4, 5, 6, 7, "wait"]
    assert gpu.record.loss == pytest.approx(cpu.record.loss, abs=1e-10)
    assert gpu.record.learning_rates == cpu.record.learning_rates
    assert len(set(gpu.record.epoch_seconds)) == len(gpu.record.inter_server_bytes) == 9


def test_a_loss_that_is_not_finite_stops_the_run_and_names_its_epoch(tmp_path, small_graph):
    settings = {"method": "full-batch", "n_layers": 2, "n_epochs": 20, "log_every": 4}
    settings |= {"dataset": str(small_graph), "device": "cuda", "checkpoint_every": 4}
    trainer = make_trainer(tmp_path, dtype="float32", norm="none", lr=1e30, **settings)
    with pytest.raises(UserError, match=r"not finite .* in epoch 2\."):
        trainer.train()
    assert not list(tmp_path.glob("checkpoints/*"))


def test_only_tfloat32_allows_the_tensor_cores(tmp_path, small_graph):
    settings = {"dataset": str(small_graph), "n_layers": 2, "method": "full-batch"}
    for dtype in ("tfloat32", "float32"):
        trainer = make_trainer(tmp_path, device="cuda", dtype=dtype, **settings)
        assert trainer.method.batch.inputs.features.dtype == torch.float32
        assert trainer.record.spec["dtype"] == dtype
        assert torch.backends.cuda.matmul.allow_tf32 == (dtype == "tfloat32")
        assert torch.backends.cudnn.allow_tf32 == (dtype == "tfloat32")
    with pytest.raises(UserError, match="Give --dtype float32"):
        make_trainer(tmp_path, device="cpu", dtype="tfloat32", **settings)


@pytest.mark.parametrize("settings", [{}, {"model": "gat"}, {"dtype": "bfloat16"}], ids=str)
def test_two_runs_with_one_seed_give_equal_losses(tmp_path, graph, settings):
    settings = AE_MODEL | {"dataset": graph, "n_layers": 2} | settings

    def losses(device):
        trainer = make_trainer(tmp_path, device=device, **settings)
        return [loss.item() for epoch in range(2) for loss in trainer.steps(epoch)]

    first = losses("cuda")
    assert first == losses("cuda")
    assert first == pytest.approx(
        losses("cpu"), rel=0.05 if "bfloat16" in settings.values() else 1e-4
    )


def test_the_planner_times_blocks_that_fill_the_gpu(tmp_path, small_graph, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        Probe, "_pass_seconds", lambda _, __, passes: sizes.append(len(passes[0].inputs)) or 1
    )
    for budget in (10**12, 10**8):
        settings = {"dataset": str(small_graph), "device": "cuda", "n_layers": 2}
        trainer = make_trainer(tmp_path, budget, **settings)
        probe = Probe(trainer.method.context, trainer.model, np.arange(300, dtype=np.int32))
        sizes.clear()
        probe.costs(probe.shapes(), 169_343)
        assert (max(sizes) == 169_343) == (budget > 10**8)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, small_graph):
    settings = {"dataset": str(small_graph), "device": "cuda", "method": "pipeline", "chunks": 2}
    settings |= {"n_layers": 2, "log_every": 1, "checkpoint_every": 2, "lr": 0.3, "n_epochs": 3}
    whole, resumed = (make_trainer(tmp_path, **settings) for _ in range(2))
    whole.train()
    resumed.resume()
    assert len(resumed.record.loss) == 2
    resumed.train()
    for trainer in (whole, resumed):
        finish(trainer)
    compared = {"loss", "val_scores", "val_roc_auc", "test_accuracy"}
    assert resumed.record.model_dump(include=compared) == whole.record.model_dump(include=compared)
    on_cpu = make_trainer(tmp_path, **settings | {"device": "cpu"})
    on_cpu.resume()
    assert "Up to epoch 2 it ran on GPUs with gloo" in on_cpu.record.warnings[0]
    assert (on_cpu.record.timed_after_epoch, resumed.record.timed_after_epoch or 0) == (2, 0)
