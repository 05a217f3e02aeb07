"""Count the runs marked `disturbed`: first on a quiet machine, then beside a spinner per core.

Run it with nothing else going on. At most 1 in 20 quiet runs should be marked, and all the others.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks.common import show, train
from runners.machine.counters import allowed_cores

_COMMON = "--servers 2 --workers 2 --device cpu --n-layers 2 --n-hidden 16"
# From a run that is judged with its set-up, to one that mostly waits for its link.
_KINDS = (
    "--method full-batch --n-epochs 2",
    "--method flx --n-epochs 40",
    "--method bulk-sampling --n-epochs 8",
    "--method full-batch --n-epochs 15 --link 100mbit",
)
_USES = ("own", "other", "busy", "idle", "interrupts", "steal", "throttled")


@contextmanager
def spinners() -> Iterator[None]:
    """Keep one busy process per core. Each also ends by itself if this process dies."""
    spin = f"import os\nos.close(1)\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"
    argv = [sys.executable, "-S", "-c", spin]
    with ExitStack() as stack:
        for _ in allowed_cores():
            process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            assert process.stdout is not None
            process.stdout.read()  # Returns once it spins.
        yield


def write_graph(path: Path, num_vertices: int = 3000) -> None:
    random = np.random.default_rng(0)
    split = random.integers(3, size=num_vertices)
    np.savez(
        path,
        edge_index=random.integers(num_vertices, size=(2, 5 * num_vertices)),
        x=random.normal(size=(num_vertices, 32)).astype(np.float32),
        y=random.integers(4, size=num_vertices),
        train_mask=split == 0,
        val_mask=split == 1,
        test_mask=split == 2,
    )


def measure(title: str, num_runs: int, graph: Path) -> list[dict[str, Any]]:
    """Train `num_runs` times, print each run's figures, and return the evidence."""
    rows, evidence = [], []
    for kind in islice(cycle(_KINDS), num_runs):
        record = train(f"{_COMMON} {kind} --dataset {graph}", str(graph.parent))
        evidence.append({"flags": kind} | record["disturbance"])
        (machine,) = record["disturbance"]["machines"]
        rows.append(
            [kind, record["disturbed"], machine["window"], f"{machine['seconds']:.2f}"]
            + [f"{share:.1%}" for share in (sum(machine["lost"].values()), machine["threshold"])]
            + [f"{machine['core_seconds'][use]:.2f}" for use in _USES]
        )
    num_disturbed = sum(bool(machine["reasons"]) for machine in evidence)
    print(f"{title}: {num_disturbed} of {num_runs} disturbed\n")
    show(["Run", "Disturbed", "Window", "Seconds", "Lost", "Threshold", *_USES], rows)
    return evidence


@click.command(help=__doc__)
@click.option("--quiet", default=20, help="The number of runs on the quiet machine.")
@click.option("--loaded", default=5, help="The number of runs beside the spinners.")
@click.option("--evidence", type=click.File("x"), help="A new JSON file for every run's evidence.")
def main(quiet: int, loaded: int, evidence: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_graph(graph := Path(folder, "graph.npz"))
        found = {"quiet": measure("Quiet", quiet, graph)}
        with spinners():
            found["loaded"] = measure("Beside a spinner per core", loaded, graph)
    if evidence:
        json.dump(found, evidence, indent=1)


if __name__ == "__main__":
    main()
