"""Helpers that run `halograph train` and print tables for the benchmarks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from tabulate import tabulate

HALOGRAPH = (sys.executable, "-m", "halograph")

data_option = click.option(
    "--dataset-path", required=True, type=click.Path(exists=True), help="Folder of the real graphs."
)


def loss_gap(first: dict[str, Any], second: dict[str, Any]) -> float:
    """Return the largest difference between two records' losses in the same epoch."""
    return max(abs(a - b) for a, b in zip(first["loss"], second["loss"], strict=True))


def train(flags: str, dataset_path: str, checkout: str | None = None) -> dict[str, Any]:
    """Run `halograph train`, in another `checkout` if one is given, and return its record."""
    with tempfile.TemporaryDirectory() as out:
        argv = [*HALOGRAPH, "train", *flags.split(), "--dataset-path", dataset_path, "--out", out]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, cwd=checkout)
        return dict(json.loads(Path(out, "result.json").read_text()))


def accuracy(flags: str, dataset_path: str, num_seeds: int = 3) -> str:
    """Return the mean and range of test accuracy over seeds 0, 1, ..., three runs at a time."""
    with ThreadPoolExecutor(3) as pool:
        commands = [f"{flags} --threads 1 --seed {seed}" for seed in range(num_seeds)]
        values = [r["test_accuracy"] for r in pool.map(train, commands, [dataset_path] * num_seeds)]
    return f"{fmean(values):.4f} ({min(values):.3f} to {max(values):.3f})"


def show(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(tabulate(list(rows), headers, tablefmt="github", disable_numparse=True), end="\n\n")
