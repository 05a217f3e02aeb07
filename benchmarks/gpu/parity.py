"""What each rank runs to check every method and task on NCCL, in one process group."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.gpu.plan import PLANS
from benchmarks.gpu.report import FAILED, Report
from runners.comm.rendezvous import WorkerInfo, join, leave
from runners.comm.topology import Topology
from runners.context import Context
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.formats.verify_result import TOLERANCES
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.training.verification import verify
from runners.worker import make_context

_PYG_ATTENTION = """
from torch_geometric.nn import GAT

def Net(num_features, num_classes):
    return GAT(num_features, 8, 2, num_classes, heads=2, v2={}, dropout=0.3)
"""
CASES: dict[str, dict[str, Any]] = {
    "min-cover": {"method": "min-cover"},
    "full-batch, gat": {"method": "full-batch", "model": "gat"},
    "cob": {"method": "cob", "fanout": 3, "epoch_iter": 2},
    "flx, links": {"method": "flx", "flexible_hop": 1, "task": "link", "learned_embeddings": 4},
    "auto, regression": {"method": "auto", "task": "regression"},
    "pipeline": {"method": "pipeline", "chunks": 2},
    "vertex-cut": {"method": "vertex-cut", "model": "gcn"},
    "eas": {"method": "eas", "fanout": 2, "resample_every": 1},
    "bulk-sampling": {"method": "bulk-sampling", "fanout": 3, "batch_size": 64},
    "bns": {"method": "bns"},
    "pipegcn": {"method": "pipegcn"},
    **{
        f"flx, PyG's {name}": {
            "method": "flx",
            "model": "net.py:Net",
            "model_source": {"net": _PYG_ATTENTION.format(name == "GATv2Conv")},
        }
        for name in ("GATConv", "GATv2Conv")
    },
}
_COMMON = {"dtype": "float64", "n_hidden": 8, "n_layers": 3, "n_epochs": 2, "no_eval": True}
_REPEATED = {"method": "cob", "model": "gat", "fanout": 3, "dtype": "float32"}


class _Checks:
    def __init__(self, dataset: str, on_gpus: Topology, seats: list[WorkerInfo]) -> None:
        self._dataset, self._on_gpus, self._seats = dataset, on_gpus, seats
        host, timeout = torch.device("cpu"), timedelta(minutes=5)
        self._on_cpus = Topology(on_gpus.rank, on_gpus.workers, host, timeout, dist.group.WORLD)
        self.kernels: dict[str, Any] = {}

    def parity(self, settings: dict[str, Any]) -> tuple[str, float]:
        """Return what the run was compared with, and the largest error of a loss or gradient."""
        context = self._context(settings, self._on_gpus)
        if context.spec.rules.is_exact():
            steps = verify(context).steps
            errors = [error for step in steps for error in (step.loss_error, step.gradient_error)]
            return "one process", self._largest(errors)
        on_cpus = self._context(settings, self._on_cpus)
        return "the CPU", self._largest((_numbers(context) - _numbers(on_cpus)).abs().tolist())

    def repetition(self) -> float:
        first, second = (_numbers(self._context(_REPEATED, self._on_gpus)) for _ in range(2))
        return self._largest((first - second).abs().tolist())

    def _context(self, settings: dict[str, Any], topology: Topology) -> Context:
        spec = make_spec(dataset=self._dataset, threads=1, **_COMMON | settings)
        context = make_context(Job(spec=spec), topology, self._seats)
        self.kernels |= context.kernels
        return context

    def _largest(self, errors: list[float]) -> float:
        largest = torch.tensor([0, *errors], dtype=torch.float64).nan_to_num(torch.inf).max()
        return float(max(self._on_gpus.all_gather(largest.item())))


def _numbers(context: Context) -> torch.Tensor:
    """Train, and return this rank's share of each step's loss, and each step's gradients."""
    trainer, numbers = set_up_trainer(context, RunFiles(Path())), []
    for epoch in range(context.spec.n_epochs):
        for loss in trainer.steps(epoch):
            numbers += [loss.view(1).cpu(), trainer.optimizer.gradients.to("cpu", copy=True)]
    return torch.cat(numbers)


def main(path: str, plan_name: str) -> None:
    topology, seats = join("parity", "cuda", "nccl", in_sandbox=True)
    checks, report = _Checks(PLANS[plan_name].parity_graph, topology, seats), Report(path)

    def add(name: str, reference: str, error: float, limit: float) -> None:
        if topology.rank == 0:
            report.row(name, reference, f"{error:.1e}", "ok" if error <= limit else FAILED)

    for name, settings in CASES.items():
        add(name, *checks.parity(settings), TOLERANCES["float64"])
    add("cob, gat, float32", "the same seed", checks.repetition(), 0)
    if topology.rank == 0:
        report.section("Kernels", "Each against its torch version.", ["Kernel", "Ran", "Why"])
        for name, outcome in checks.kernels.items():
            reason = f"{FAILED}: " * outcome["failed"] + outcome["reason"]
            report.row(name, outcome["ran"], reason)
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
