"""Helpers that run Halograph and its peers, and print tables."""

import io
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import click
from tabulate import tabulate

ROOT = Path(__file__).parents[1]
HALOGRAPH = (sys.executable, "-m", "halograph")

Record = dict[str, Any]
_Result = TypeVar("_Result")

data_option = click.option(
    "--dataset-path", required=True, type=click.Path(exists=True), help="Folder of the real graphs."
)


def run(
    argv: Sequence[object], folder: Path | str | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Run a program without a terminal and return its output, whose end a failure shows."""
    words = list(map(str, argv))
    done = subprocess.run(
        words,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise click.ClickException(f"{' '.join(words)} failed:\n{done.stdout[-4000:]}")
    return done.stdout


def train(flags: str, dataset_path: str, checkout: str | None = None) -> Record:
    """Run `halograph train`, in another `checkout` if one is given, and return its record."""
    with tempfile.TemporaryDirectory() as out:
        argv = [*HALOGRAPH, "train", *flags.split(), "--dataset-path", dataset_path, "--out", out]
        run(argv, checkout)
        return record_in(Path(out))


def record_in(folder: Path) -> Record:
    return dict(json.loads((folder / "result.json").read_text()))


def per_epoch(record: Record, key: str = "epoch_seconds") -> float:
    """Return the median of a figure over the epochs after the first."""
    return float(median(record[key][1:]))


def in_new_process(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` with one thread and our workers' allocator settings, which are for good."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up_process) as pool:
        return pool.submit(function, *args).result()


def _set_up_process() -> None:
    os.environ.update(OMP_NUM_THREADS="1", THP_MEM_ALLOC_ENABLE="1")  # Before torch reads them.
    sys.stdout = io.StringIO()  # It would describe each dataset.
    import torch

    from runners.machine.memory import keep_freed_memory

    keep_freed_memory()
    torch.set_num_threads(1)


def show(headers: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(tabulate(list(rows), headers, tablefmt="github", disable_numparse=True), end="\n\n")
