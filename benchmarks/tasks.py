"""Measure regression, link prediction and learned embeddings, beside PyG and simple baselines."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks.common import data_option, show, train
from benchmarks.task_peers import MODELS
from runners.settings.flags import flag_words

_ARXIV, _SEEDS = "ogbn-arxiv-graph", range(3)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_option
@click.option("--flags", default="", help="More flags for our runs, to try other settings.")
@click.option("--no-peers", is_flag=True)
def quality(dataset_path: str, flags: str, no_peers: bool) -> None:
    """Compare mean test scores over three seeds, with default settings and the same splits."""
    rows = []
    with _log_traffic(Path(dataset_path, "wiki-squirrel")) as files, ThreadPoolExecutor(2) as pool:
        for name, settings, key, baseline in [
            ("wiki-squirrel", files | {"task": "regression"}, "test_r2", "mean"),
            *(
                (graph, {"dataset": graph, "task": "link"}, "test_roc_auc", "common_neighbours")
                for graph in ("cora", "amazon-computers")
            ),
        ]:
            trials = [settings | {"seed": seed} for seed in _SEEDS]
            commands = [f"{' '.join(flag_words(trial))} --threads 1 {flags}" for trial in trials]
            ours = list(pool.map(partial(train, dataset_path=dataset_path), commands))
            scores = {"Halograph": [record[key] for record in ours]}
            scores[baseline] = [record["baselines"][baseline][key] for record in ours]
            for model in () if no_peers else MODELS:
                found = pool.map(partial(_peer, model, dataset_path), trials)
                scores[f"PyG {model}"] = [peer["test"] for peer in found]
            rows += [
                [name, key, row, f"{fmean(values):.3f} ({min(values):.3f} to {max(values):.3f})"]
                for row, values in scores.items()
            ]
    show(["Graph", "Score", "Model", "Mean and range"], rows)


@main.command()
@data_option
def speed(dataset_path: str) -> None:
    """Time a link epoch on one thread beside PyG, and on random graphs of two sizes."""
    common = "--task link --threads 1 --device cpu --no-eval --n-epochs 7"
    settings, rows = {"dataset": _ARXIV, "task": "link", "no_eval": True, "n_epochs": 7}, []
    for depth in ("1", "2"):
        flags = f"--dataset {_ARXIV} {common} --n-layers {depth} --norm none --dropout 0"
        ours = _epoch(train(flags, dataset_path))
        theirs = _epoch(_peer(f"gcn-{depth}", dataset_path, settings))
        rows.append([depth, f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", f"{theirs / ours:.1f}"])
    show(["GCN layers", "Ours (ms)", "PyG (ms)", "Speedup"], rows)

    sizes = []
    for scale in (0.2, 2):
        flags = f"--dataset synthetic-arxiv:{scale} {common.replace(' --no-eval', '')}"
        record = train(flags, dataset_path)
        memory = record["peak_memory_bytes"][0]
        beyond = memory - record["plan"]["interpreter_bytes"]
        sizes.append(
            [record["dataset"]["num_edges"], 1000 * _epoch(record), memory / 1e6, beyond / 1e6]
        )
    rows = [[f"{figure:,.0f}" for figure in row] for row in sizes]
    rows.append([f"{large / small:.1f}×" for small, large in zip(*sizes, strict=True)])
    show(["Edges (synthetic)", "Epoch (ms)", "Peak (MB)", "Beyond the interpreter (MB)"], rows)


@main.command()
@data_option
def embeddings(dataset_path: str) -> None:
    """Classify Arxiv's vertices from its edges alone, on four workers."""
    flags = "--learned-embeddings 64 --ignore-features --servers 2 --workers 2 --link 10gbit"
    record = train(f"--dataset {_ARXIV} {flags} --no-baselines", dataset_path)
    held = record["method_details"]["embedding_bytes"]
    row = [
        f"{record['test_accuracy']:.4f}",
        f"{sum(held) / 1e6:.0f}",
        f"{max(held) / sum(held):.1%}",
    ]
    show(["Test accuracy", "Table and state (MB)", "Largest share"], [row])


@contextmanager
def _log_traffic(folder: Path) -> Iterator[dict[str, str]]:
    """Yield the settings that name wiki-squirrel's files, with the log of its traffic."""
    nodes, folder = pd.read_csv(folder / "squirrel_target.csv"), folder.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        nodes.assign(target=np.log(nodes.target)).to_csv(f"{scratch}/nodes.csv", index=False)
        files = {"edges": folder / "squirrel_edges.csv", "features": folder / "squirrel.json"}
        yield {"nodes": f"{scratch}/nodes.csv"} | {name: str(path) for name, path in files.items()}


def _peer(model: str, dataset_path: str, settings: dict[str, Any]) -> dict[str, Any]:
    text = json.dumps(settings | {"dataset_path": dataset_path})
    argv = [sys.executable, "-W", "ignore", "-m", "benchmarks.task_peers", model, text]
    lines = subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()
    return dict(json.loads(lines[-1]))


def _epoch(record: dict[str, Any]) -> float:
    return float(median(record["epoch_seconds"][2:]))


if __name__ == "__main__":
    main()
