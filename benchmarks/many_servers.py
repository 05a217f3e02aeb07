"""Measure `auto` on many emulated servers, gradient sync, and the partitions' costs."""

from itertools import product
from statistics import median
from typing import Any

import click
import numpy as np

import halograph
from benchmarks.common import accuracy, data_option, loss_gap, show, train
from runners.base.cache import Cache
from runners.blocks.needs import Needs
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.formats.forecasts import Forecast
from runners.graph.copies import EDGES_PER_ROW
from runners.settings.spec import make_spec

_GRAPH = "ogbn-arxiv-graph"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_option
@click.option("--flags", default=f"--dataset {_GRAPH} --servers 8 --link 25mbit", show_default=True)
@click.option("--rounds", default=3, show_default=True)
def epochs(dataset_path: str, flags: str, rounds: int) -> None:
    """Time full preloading and auto, in turns."""
    records: dict[str, list[dict[str, Any]]] = {"flx": [], "auto": []}
    for _, method in product(range(rounds), records):
        command = f"{flags} --method {method} --no-eval --n-epochs 8"
        records[method].append(train(command, dataset_path))
    rows, preloaded = [], records["flx"]
    for method, runs in records.items():
        plans = dict.fromkeys(str(Forecast(**run["plan"]["chosen"])) for run in runs)
        seconds = median(map(_epoch, runs))
        speedup = median(map(_epoch, preloaded)) / seconds
        gap = max(loss_gap(run, preloaded[0]) for run in runs)
        figures = f"{1000 * seconds:.0f}", f"{speedup:.2f}", f"{gap:.0e}"
        rows.append([method, "; ".join(plans), *figures])
    show(["Run", "Plan", "Epoch (ms)", "Speedup", "Losses differ by"], rows)


def _epoch(record: dict[str, Any]) -> float:
    return float(median(record["epoch_seconds"][1:]))


@main.command()
@data_option
@click.option("--link", default="100mbit", show_default=True)
def forecast(dataset_path: str, link: str) -> None:
    """Forecast 1 to 64 servers with one worker and one core each."""
    alone, rows, common = (
        0.0,
        [],
        {"dataset_path": dataset_path, "device_memory": "16GB", "no_eval": True},
    )
    for servers in (1, 2, 4, 8, 16, 32, 64):
        cluster = halograph.Cluster(servers=servers, link=link)
        plans = halograph.plan(_GRAPH, cluster, threads=1, **common)
        (best,) = plans[plans.chosen].itertuples()
        preloaded = plans[plans.method == "flx"].epoch_seconds.min()
        alone = best.epoch_seconds if servers == 1 else alone
        times = (
            f"{1000 * seconds:.0f}" for seconds in (alone / servers, preloaded, best.epoch_seconds)
        )
        rows.append([servers, *times, best.settings.get("fetch_cost", "")])
    show(["Servers", "Ideal (ms)", "Best flx (ms)", "auto (ms)", "--fetch-cost"], rows)


@main.command()
@data_option
def partitions(dataset_path: str) -> None:
    """Count the busiest server's rows under min-cover, and its work under full preloading."""
    rows, cache = [], Cache()
    for name, size in [(_GRAPH, 2), (_GRAPH, 8), ("amazon-computers", 4), ("coauthor-physics", 4)]:
        costs = []
        for kind in ("min-cut", "min-volume", "min-cover"):
            spec = make_spec(dataset=name, dataset_path=dataset_path, partition=kind)
            data = Dataset(prepare(spec, [1] * size, cache), cache)
            needs, graph = Needs(data, np.arange(size, dtype=np.int32), 3, False), data.train.graph
            work = EDGES_PER_ROW + np.diff(graph.indptr)
            closures = (graph.distances(needs.rows(0, server), 2) for server in range(size))
            most = max(work @ (3 - hops.astype(int)).clip(0) for hops in closures)
            costs.append([np.bincount(needs.crossings(1).receivers).max(), most])
        shares = np.divide(costs[1:], costs[0]).T.ravel()
        rows.append([name, size, *(f"{share:.2f}" for share in shares)])
    headers = product(("Rows", "Work"), ("min-volume", "min-cover"))
    show(["Graph", "Servers", *(": ".join(words) for words in headers)], rows)


@main.command()
@data_option
def sync(dataset_path: str) -> None:
    """Compare the wait for gradients with their bytes over the link's rate."""
    rows, common = [], "--dataset amazon-computers --method flx --servers 2 --workers 2"
    for wire in ("", "bfloat16", "int8"):
        flags = f"{common} --gradient-wire {wire}" if wire else common
        record = train(f"{flags} --link 100mbit --no-eval --n-epochs 60", dataset_path)
        size, waited = record["busiest_server_bytes"][-1], record["gradient_sync_seconds"][5:]
        times = (f"{1000 * t:.1f}" for t in (8 * size / 1e8, median(waited), _epoch(record)))
        score = accuracy(f"{flags} --link 10gbit --n-epochs 200", dataset_path)
        rows.append([wire or "float32", f"{size / 1e3:.0f}", *times, score])
    headers = ["kB per server", "Bytes ÷ rate (ms)", "Sync (ms)", "Epoch (ms)", "Test accuracy"]
    show(["Gradients", *headers], rows)


if __name__ == "__main__":
    main()
