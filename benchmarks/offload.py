"""Offloaded training on synthetic graphs: its time against its memory, its scaling, a forecast."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from statistics import median
from typing import Any
from unittest.mock import patch

import click
import numpy as np
import psutil

from benchmarks.common import loss_gap, show, train
from runners.base.cache import Cache
from runners.comm.rendezvous import join
from runners.datasets.named.synthetic import SHAPES, Shape
from runners.datasets.prepare import prepare
from runners.formats.forecasts import format_bytes
from runners.formats.job import Job
from runners.planning.offloading import Room, shared_out
from runners.planning.planner import Planner
from runners.settings.spec import make_spec
from runners.tasks.table import task_for
from runners.training.setup import model_on_device
from runners.worker import make_context

_ARXIV = "--dataset synthetic-arxiv:3 --n-hidden 256 --n-epochs 4 --no-baselines"
# The sizes that OGB publishes for ogbn-papers100M, with its edges both ways.
_PAPERS = Shape(111_059_956, 29.1, 128, 172, 0.011, 0.001, 1.8, 0.12)
_PAPERS_SCALE = 0.002


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--cap", default=2.0, help="GB left for the last run and its page cache.")
def curve(cap: float) -> None:
    """Train and evaluate resident, within ever less memory, and with a capped page cache."""
    train(f"{_ARXIV} --n-epochs 1 --no-eval", ".")  # It prepares the graph.
    resident, seconds = _timed(_ARXIV)
    peak = max(resident["peak_memory_bytes"])
    runs = {"Resident": (resident, seconds)}
    for share in (0.5, 0.25):
        limit = int(share * peak) - resident["plan"]["interpreter_bytes"]
        flags = f"--offload disk --device-memory {limit}"
        runs[f"{share:.0%} of its memory"] = _timed(f"{_ARXIV} {flags}")
    runs["--offload disk"] = _timed(f"{_ARXIV} --offload disk")
    with _leaving_free(int(cap * 1e9)):
        runs[f"--offload disk, {cap:g} GB with the page cache"] = _timed(f"{_ARXIV} --offload disk")
    show(
        ["Run", "Peak", "Share", "Epoch (s)", "Ratio", "Whole run (s)", "Ratio", "Loss gap"],
        (
            [
                name,
                format_bytes(max(record["peak_memory_bytes"])),
                f"{max(record['peak_memory_bytes']) / peak:.0%}",
                f"{_epoch(record):.2f}",
                f"{_epoch(record) / _epoch(resident):.2f}",
                f"{whole:.1f}",
                f"{whole / seconds:.2f}",
                f"{loss_gap(record, resident):.0e}",
            ]
            for name, (record, whole) in runs.items()
        ),
    )


@main.command()
def billion() -> None:
    """Train an epoch and evaluate, on a billion edges and on a tenth of that."""
    rows = []
    for scale in (1.2, 12):
        flags = f"--dataset synthetic-reddit:{scale} --n-epochs 1 --offload disk --no-baselines"
        record, seconds = _timed(flags)
        sizes = record["peak_memory_bytes"], record["plan"]["chosen"]["offloading"]["disk_bytes"]
        times = record["setup_seconds"], record["epoch_seconds"][0], seconds
        edges = f"{record['dataset']['num_edges']:,}"
        rows.append([edges, *(f"{t:.1f}" for t in times), *(format_bytes(max(s)) for s in sizes)])
    show(["Edges", "Set-up (s)", "Epoch (s)", "Whole run (s)", "Peak", "Disk forecast"], rows)


@main.command()
@click.option("--n-hidden", default=256)
def papers(n_hidden: int) -> None:
    """Forecast papers100M on 2 x 4 GPUs of 24 GB, from the counts of a small stand-in."""
    workers, budgets = (4, 4), np.full(8, 24 * 10**9)
    dataset = f"synthetic-papers:{_PAPERS_SCALE}"
    with patch.dict(SHAPES, {"synthetic-papers": _PAPERS}):
        spec = make_spec(dataset=dataset, method="flx", flexible_hop=0, n_hidden=n_hidden)
        job = Job(spec=spec, data=prepare(spec, workers, Cache()))
    context = make_context(job, *join("plan"))
    task = task_for(replace(context, spec=spec.model_copy(update={"device": "cuda"})))
    planner = Planner(task, model_on_device(task), (workers, 10**10))
    small = planner.footprint(spec, planner.counts([spec])[0])
    growing = [
        field.name for field in fields(small) if field.name not in ("weights", "least_chunk")
    ]
    whole = replace(small, **{name: getattr(small, name) / _PAPERS_SCALE for name in growing})
    (resident,) = planner.forecast([{"method": "flx", "flexible_hop": 0}], timed=False)
    rows = [["Resident", format_bytes(max(resident.memory_bytes) / _PAPERS_SCALE), "", ""]]
    for place in ("host", "disk"):
        plan, memory = shared_out(whole, place, budgets, Room.unlimited(True, 8), kept_share=1)
        per_server = (
            np.reshape(sizes, (2, 4)).sum(1) for sizes in (plan.host_bytes, plan.disk_bytes)
        )
        rows.append([place, *(format_bytes(max(sizes)) for sizes in (memory, *per_server))])
    show(["Forecast", "Per GPU", "Memory per server", "Disk per server"], rows)


def _timed(flags: str) -> tuple[dict[str, Any], float]:
    started = time.perf_counter()
    return train(flags, "."), time.perf_counter() - started


def _epoch(record: dict[str, Any]) -> float:
    return float(median(record["epoch_seconds"][1:]))


@contextmanager
def _leaving_free(num_bytes: int) -> Iterator[None]:
    """Hold all other memory, which also empties the page cache. There must be no swap."""
    held = np.ones(max(psutil.virtual_memory().available - num_bytes, 0), np.uint8)
    yield
    del held


if __name__ == "__main__":
    main()
