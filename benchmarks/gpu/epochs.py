"""Epochs on one card beside the peers and the floor, and then a profile by kernel."""

import gc
import sys
from collections.abc import Callable
from functools import lru_cache
from itertools import count, product
from pathlib import Path

import torch
from torch.profiler import profile

from benchmarks.gpu.plan import PLANS, Plan
from benchmarks.gpu.report import Report, verdict
from benchmarks.gpu.timing import NUM_CONVS, Rates, seconds_each, wait_for
from benchmarks.peers.models import PeerData, load, peer_training
from runners.comm.rendezvous import join
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.machine.memory import peak_memory
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.worker import make_context

PEERS = {
    "graphsage": ("torch", "pyg", "pyg-edge-index", "pyg-edge-index-compiled"),
    "gat": ("pyg-gat",),
}
_LEAST_SPEEDUP = {"graphsage": 2, "gat": 5}
_MOST_OVER_FLOOR, _MOST_REDDIT_BYTES = 2, 16e9
_PROFILED: tuple[dict[str, str], ...] = ({}, {"model": "gat"}, {"method": "cob"})
_NUM_PROFILED_EPOCHS, _NUM_KERNELS_SHOWN = 3, 12


class Epochs:
    def __init__(self, report: Report, plan: Plan) -> None:
        self._report, self._plan = report, plan
        self._topology, self._seats = join("epochs", "cuda")
        self._device = self._topology.device
        # Other devices than CUDA's, as the simulated one, have no sparse tensors.
        self._peers_device = self._device if self._device.type == "cuda" else torch.device("cpu")
        self._peer_data = lru_cache(maxsize=1)(lambda graph: PeerData.of(load(graph)))
        self._rates: Rates | None = None

    def compare(self) -> None:
        self._report.section(
            "Epochs",
            "The AE model on one worker, with all rows in every layer, in float32. The peers have "
            f"a fused Adam, and run on `{self._peers_device.type}`. The floor counts bytes only.",
            ["Graph", "Width", "Model", "Trainer", "Figure", "Target"],
        )
        for width, graph, model in product(self._plan.widths, self._plan.graphs, PEERS):
            ours, peers = None, {}
            with self._report.attempt(graph, width, model, "Halograph") as end:
                ours = self._time_ours(graph, width, model, end)
            for peer in PEERS[model]:
                with self._report.attempt(graph, width, model, peer) as end:
                    peers[peer] = self._time_peer(peer, graph, width)
                    end(f"{1000 * peers[peer]:.3g} ms")
            if ours and peers:
                speedup, least = min(peers.values()) / ours, _LEAST_SPEEDUP[model]
                figure = f"Halograph is {speedup:.2f}× as fast"
                target = f"{least}×: {verdict(speedup >= least)}"
                self._report.row(graph, width, model, "the fastest peer", figure, target)
        if self._rates:
            cache, memory = self._rates.cache / 1e9, self._rates.memory / 1e9
            self._report.write(f"\nThe cache gives {cache:.4g} GB/s, and memory {memory:.4g} GB/s.")

    def profile(self) -> None:
        self._report.section(
            "Profile",
            "The kernels that take most of an epoch. The rest of the epoch waits for the host.",
            ["Graph", "Settings", "Kernel", "Launches", "ms"],
        )
        for graph, settings in product(self._plan.graphs, _PROFILED):
            cells = graph, ", ".join(settings.values()) or "graphsage"
            with self._report.attempt(*cells) as end:
                self._profile(self._epoch_of(graph, self._plan.widths[0], **settings), end)

    def _time_ours(self, graph: str, width: int, model: str, end: Callable[..., None]) -> float:
        seconds = seconds_each(self._epoch_of(graph, width, model=model), self._device, self._plan)
        peak = peak_memory(self._device)
        self._rates = self._rates or Rates.measured(self._device, self._plan)
        data = load(graph)
        widths, edges = [data.features.width, *[width] * NUM_CONVS], data.train.graph
        sizes = edges.num_vertices, edges.num_edges, widths, data.summary()["num_classes"]
        over_floor, target = seconds / self._rates.floor(model, *sizes), ""
        if model == "graphsage":
            target = f"{_MOST_OVER_FLOOR}× the floor: {verdict(over_floor <= _MOST_OVER_FLOOR)}"
        elif "reddit" in graph:
            target = f"{_MOST_REDDIT_BYTES / 1e9:g} GB: {verdict(peak <= _MOST_REDDIT_BYTES)}"
        end(f"{1000 * seconds:.3g} ms, {over_floor:.2f}× the floor, {peak / 1e9:.2f} GB", target)
        return seconds

    def _time_peer(self, peer: str, graph: str, width: int) -> float:
        self._free_memory()
        torch.compiler.reset()
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("default")  # It would slow them, and they never ask.
        try:
            data, device = self._peer_data(graph), self._peers_device
            train = peer_training(peer, data, device, width, self._plan.compiler)
            return seconds_each(train, device, self._plan)
        finally:
            torch.set_deterministic_debug_mode(mode)

    def _epoch_of(self, graph: str, width: int, **settings: str) -> Callable[[], None]:
        """Return a function that trains one more epoch, as a run does between progress lines."""
        self._free_memory()
        settings = {"method": "full-batch"} | settings
        spec = make_spec(dataset=graph, n_hidden=width, no_eval=True, **settings)
        context = make_context(Job(spec=spec), self._topology, self._seats)
        trainer, epochs = set_up_trainer(context, RunFiles(Path())), count()
        return lambda: trainer.run_epoch(next(epochs))

    def _profile(self, train: Callable[[], None], end: Callable[..., None]) -> None:
        seconds = seconds_each(train, self._device, self._plan)
        with profile() as profiler:
            for _ in range(_NUM_PROFILED_EPOCHS):
                train()
            wait_for(self._device)
        events = profiler.key_averages()
        if self._device.type == "cuda":
            events = [event for event in events if event.device_type.name == "CUDA"]
        kernels = sorted(
            (event.self_device_time_total or event.self_cpu_time_total, event.count, event.key)
            for event in events
        )

        def add(name: str, launches: int, microseconds: float) -> None:
            per_epoch = microseconds / 1000 / _NUM_PROFILED_EPOCHS
            end(name, launches // _NUM_PROFILED_EPOCHS, f"{per_epoch:.3g}")

        end("the epoch", "", f"{1000 * seconds:.3g}")
        add("all kernels", sum(row[1] for row in kernels), sum(row[0] for row in kernels))
        for microseconds, launches, name in kernels[::-1][:_NUM_KERNELS_SHOWN]:
            add(f"`{name[:70]}`", launches, microseconds)

    def _free_memory(self) -> None:
        gc.collect()
        torch.get_device_module(self._device).empty_cache()


if __name__ == "__main__":
    epochs = Epochs(Report(sys.argv[1]), PLANS[sys.argv[2]])
    epochs.compare()
    epochs.profile()
