"""Time `halograph report` on many runs, whose records are made up."""

import json
import random
import subprocess
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import click

from ae.experiments.catalog import EXPERIMENTS, ClusterShape
from ae.experiments.run_specs import PlannedRun, plan_runs
from ae.results.manifest import Manifest, SweepCell
from ae.results.run import PER_EPOCH
from benchmarks.common import HALOGRAPH, show
from runners.formats.records import RunRecord

_CLUSTER = {"cluster": "ssh", "hosts": ["a", "b"], "link_bits_per_second": None}


@click.command()
@click.option("--runs", "num_runs", default=5000, help="AE1 to AE5, as long as on real hosts.")
@click.option("--trials", default=5)
def main(num_runs: int, trials: int) -> None:
    experiments, shape = list(EXPERIMENTS.values()), ClusterShape((4, 4), False)
    runs = (
        run for n in count() for run in plan_runs(experiments, [f"graph{n}"], shape, trials, {})
    )
    with tempfile.TemporaryDirectory() as name:
        sweep = Path(name, "sweep")
        paths = _write(sweep, list(islice(runs, num_runs)))
        paths[1].write_text("{")
        size = sum(path.stat().st_size for path in paths)
        rows = []
        for flags in ("", "--max-plots 0"):
            out, started = Path(name, f"out{len(rows)}"), time.perf_counter()
            argv = [*HALOGRAPH, "report", str(sweep), "--out", str(out), *flags.split()]
            done = subprocess.run(argv, capture_output=True, text=True, check=False)
            seconds = time.perf_counter() - started
            assert "Error: 1 run has no result" in done.stderr, done.stderr
            rows.append([f"report {flags}", len(list(out.glob("*/*.png"))), f"{seconds:.1f}"])
    print(f"{num_runs:,} made-up records of {size / 1e6:.0f} MB in all, one of them damaged\n")
    show(["Command", "Plots", "Seconds"], rows)


def _write(sweep: Path, runs: list[PlannedRun]) -> list[Path]:
    cells, paths, series = [], [], {}
    for number, run in enumerate(runs):
        key = run.spec.n_epochs, run.trial
        if key not in series:  # Formatting numbers would take longer than the report.
            series[key] = json.dumps(_series(run.spec.n_epochs), indent=1)
        head = _record(run).model_dump(exclude_unset=True) | {"format_version": 1}
        paths.append(sweep / str(number) / "result.json")
        paths[-1].parent.mkdir(parents=True)
        paths[-1].write_text(json.dumps(head, indent=1)[:-1] + "," + series[key][1:])
        place = {"experiment": run.experiment, "dataset": run.spec.dataset, "row": run.row}
        cells.append(SweepCell(**place, trial=run.trial, folder=str(number), key=None))
    conditions = _CLUSTER | {"workers": [4, 4]}
    Manifest(id="made-up", created=0, conditions=conditions, cells=cells).write(sweep)
    return paths


def _series(num_epochs: int) -> dict[str, list[float]]:
    def draw(name: str) -> float:
        if name.endswith("bytes"):
            return random.randrange(10**8)
        return random.random() / 4 + (name == "epoch_seconds")

    names = ("loss", "busiest_server_bytes", *PER_EPOCH)
    return {name: [draw(name) for _ in range(num_epochs)] for name in names}


def _record(run: PlannedRun) -> RunRecord:
    ranks, spec = range(sum(run.workers)), run.spec
    epochs = [] if spec.no_eval else list(range(spec.log_every, spec.n_epochs + 1, spec.log_every))
    return RunRecord(
        status="ok",
        spec=spec.model_dump(),
        environment=_CLUSTER | {"workers": run.workers},
        dataset={"num_vertices": 1000, "num_edges": 9000, "num_classes": 10},
        method_details={"num_edges": [random.randrange(1, 1000) for _ in ranks]},
        approximate=not spec.rules.is_exact(),
        pair_bytes=[[random.randrange(10**7) for _ in ranks] for _ in ranks],
        peak_memory_bytes=[random.randrange(10**9) for _ in ranks],
        val_epochs=epochs,
        val_accuracies=sorted(random.random() for _ in epochs),
        val_accuracy=0.9 if epochs else None,
        test_accuracy=random.random() if epochs else None,
    )


if __name__ == "__main__":
    main()
