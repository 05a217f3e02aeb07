"""Compare `auto` with exact methods picked by hand, and its predictions with measurements."""

import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import click
from scipy.stats import binom

from benchmarks.common import HALOGRAPH, data_option, show, train

GRAPHS = ("amazon-computers", "coauthor-physics")
MODELS = {3: "graphsage", 16: "deepgcn"}


@click.group()
def main() -> None:
    """Measure the planner's choices and predictions, on emulated links."""


@main.command()
@data_option
@click.option("--servers", multiple=True, type=int, default=(2, 4))
@click.option("--link", "links", multiple=True, default=("100mbit", "10gbit"))
@click.option("--workers", default=2)
@click.option("--verbose", is_flag=True, help="Also print every plan that was timed.")
def grid(
    dataset_path: str, servers: list[int], links: list[str], workers: int, verbose: bool
) -> None:
    """Time all exact plans in turn, in one process group per cluster."""
    rows, errors = [], []
    for num_servers, link in product(servers, links):
        cluster = f"--servers {num_servers} --workers {workers} --link {link}"
        for cell in _time_cells(cluster, dataset_path):
            auto, best = cell["auto"], cell["best"]
            by_hand = [plan for plan in cell["plans"][1:] if plan["seconds"]]
            errors += [(_error(plan, "bytes"), _error(plan, "seconds")) for plan in by_hand]
            auto["seconds"] = median(auto["epochs"])
            rows.append(
                [
                    *(cell["graph"], cell["layers"], num_servers, link, _short(auto["name"])),
                    *(f"{auto['seconds'] * 1000:.0f}", f"{_error(auto, 'seconds'):+.0%}"),
                    *(_short(best["name"]), _ratio(auto, best), _ratio(auto, cell["published"])),
                ]
            )
            if verbose:
                print(rows[-1], *cell["plans"], sep="\n  ", flush=True)
    headers = ["Graph", "Layers", "Servers", "Link", "auto chose", "Epoch (ms)", "Prediction"]
    show([*headers, "Best by hand", "auto / best", "auto / best published"], sorted(rows))
    times = sorted(abs(seconds) for _, seconds in errors)
    print(
        f"Over all {len(errors)} plans: bytes off by at most {max(abs(b) for b, _ in errors):.1%}; "
        f"time off by {times[len(times) // 2]:.0%} in the median and {times[-1]:.0%} at most, "
        f"and within 25% for {sum(error <= 0.25 for error in times)}."
    )


@main.command()
@data_option
def memory(dataset_path: str) -> None:
    """Compare the highest predicted and measured peak memory, with new processes for each run."""
    rows = []
    for graph, flags in [
        ("amazon-computers", "--servers 2 --n-layers 3"),
        ("amazon-computers", "--servers 4 --n-layers 16 --model deepgcn"),
        ("coauthor-physics", "--servers 2 --n-layers 3"),
        ("coauthor-physics", "--servers 2 --n-layers 16 --model deepgcn"),
        ("coauthor-physics", "--servers 2 --n-layers 16 --model deepgcn --method flx"),
        ("coauthor-physics", "--servers 2 --n-layers 16 --model deepgcn --method flx --recompute"),
        ("synthetic-products:0.1", "--servers 2 --method min-cover"),
        ("synthetic-products:0.1", "--servers 2 --method full-batch --no-eval"),
    ]:
        record = train(f"--dataset {graph} {flags} --link 10gbit --n-epochs 3", dataset_path)
        base, peak = record["plan"]["interpreter_bytes"], max(record["peak_memory_bytes"])
        predicted = max(record["plan"]["chosen"]["memory_bytes"])
        errors = (predicted + base) / peak - 1, predicted / (peak - base) - 1
        rows.append([graph, flags, f"{peak / 1e6:.0f}", *(f"{error:+.0%}" for error in errors)])
    show(["Graph", "Flags", "Peak (MB)", "Prediction", "Beyond the interpreter"], rows)


def _time_cells(cluster: str, dataset_path: str) -> list[dict[str, Any]]:
    common = {"dataset_path": str(Path(dataset_path).absolute()), "no_eval": True}
    cells = [
        common | {"dataset": graph, "n_layers": layers, "model": model}
        for graph, (layers, model) in product(GRAPHS, MODELS.items())
    ]
    with tempfile.TemporaryDirectory() as folder:
        rank = [sys.executable, "-m", "benchmarks.planner_rank", json.dumps(cells), f"{folder}/out"]
        launch = [*HALOGRAPH, "launch", *cluster.split(), "--logs", folder, "--", *rank]
        subprocess.run(launch, check=True, stdout=subprocess.DEVNULL)
        return list(json.loads(Path(folder, "out").read_text()))


def _error(plan: dict[str, Any], figure: str) -> float:
    return float(plan[f"predicted_{figure}"] / plan[figure] - 1)


def _ratio(plan: dict[str, Any], other: dict[str, Any]) -> str:
    """Return the median ratio of two plans' epoch times, with its 95% interval by the sign test."""
    ratios = sorted(a / b for a, b in zip(plan["epochs"], other["epochs"], strict=True))
    beyond = int(binom.ppf(0.025, len(ratios), 0.5)) - 1
    return f"{median(ratios):.2f} ({ratios[beyond]:.2f} to {ratios[-1 - beyond]:.2f})"


def _short(name: str) -> str:
    return name.replace("--flexible-hop ", "").replace("--policy ", "").split(" --")[0]


if __name__ == "__main__":
    main()
