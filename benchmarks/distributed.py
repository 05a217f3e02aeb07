"""Train with DistDGL and with Halograph on the same emulated links, and compare time and bytes.

All rows of a graph have the same model, features, split and number of parts, and those that sample
have the same fanouts and batch size. Needs `pip install --no-deps dgl==2.1.0`.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean, median
from typing import Any

import click

from ae.results.run import read_run
from benchmarks.common import HALOGRAPH, data_option, show
from runners.formats.records import read_record
from runners.formats.run_folder import COMMAND_OUTPUT

PEER = "DistDGL"
_OURS: dict[str, dict[str, Any]] = {
    "auto": {"method": "auto"},
    "eas-int8": {"method": "eas", "subgraph_hop": 0, "gradient_wire": "int8"},
    "bulk-sampling": {"method": "bulk-sampling"},
    "replication-1": {"method": "bulk-sampling", "replication": 1},
}
_FANOUTS = "15,10,5"
_NUM_FINAL_VALIDATIONS = 5
# DistDGL gives its shared memory the same names on every server, so each needs its own /dev/shm.
_OWN_SHARED_MEMORY = (
    *("unshare", "--mount", "sh", "-c"),
    *('mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"),
)


@dataclass(frozen=True)
class Recipe:
    """How to train on a graph. The learning rate and batch size are those that suit DistDGL."""

    peer_epochs: int = 10
    sampled_epochs: int = 20
    exact_epochs: int = 100
    batch_size: int = 1024
    lr: float = 0.01
    peer_flags: str = ""
    no_eval: bool = False


RECIPES = {
    "amazon-computers": Recipe(20, 24, 170, batch_size=256, lr=0.003),
    "coauthor-physics": Recipe(3, 4, 70, batch_size=256, lr=0.003),
    "pubmed": Recipe(50, 50, 50),
    "ogbn-arxiv-graph": Recipe(1, 2, 5, no_eval=True),
}


@dataclass(frozen=True)
class Outcome:
    """One run's figures. `curve` has each validation's seconds of training and accuracy."""

    setup_seconds: float
    epoch_seconds: float
    epoch_bytes: float
    curve: Sequence[tuple[float, float]]
    test_accuracy: float | None
    is_disturbed: bool

    def final_accuracy(self) -> float:
        """Return the mean of the last validations, since a single one may be lucky or unlucky."""
        return fmean(accuracy for _, accuracy in self.curve[-_NUM_FINAL_VALIDATIONS:])

    def seconds_to(self, target: float) -> float:
        """Return the seconds of training until a validation first reached `target`, or infinity."""
        reached = (seconds for seconds, accuracy in self.curve if accuracy >= target - 1e-9)
        return next(reached, float("inf"))


@click.command(help=__doc__)
@data_option
@click.option("--dataset", "datasets", multiple=True, default=list(RECIPES), show_default=True)
@click.option(
    "--row",
    "rows",
    type=click.Choice([*_OURS, "none"]),
    multiple=True,
    default=list(_OURS),
    help="Our rows beside DistDGL [default: all].",
)
@click.option("--servers", type=click.IntRange(2), default=2, show_default=True)
@click.option("--link", default="100mbit", show_default=True)
@click.option(
    "--trials", type=click.IntRange(1), default=1, help="Runs per row, with seeds from 0."
)
@click.option("--peer-epochs", type=click.IntRange(1), help="DistDGL's epochs.")
@click.option("--sampled-epochs", type=click.IntRange(1), help="The epochs of bulk-sampling.")
@click.option("--exact-epochs", type=click.IntRange(1), help="The epochs of auto and eas.")
@click.option("--batch-size", type=click.IntRange(1), help="Targets per worker and step.")
@click.option("--lr", type=float, help="The learning rate of all rows.")
@click.option("--peer-flags", help="More flags for benchmarks.distdgl_row, as in '--samplers 0'.")
@click.option("--logs", type=Path, help="Keep the records in this folder.")
def main(
    dataset_path: str,
    datasets: Sequence[str],
    rows: Sequence[str],
    servers: int,
    link: str,
    trials: int,
    logs: Path | None,
    **changes: Any,
) -> None:
    if find_spec("dgl") is None:
        raise click.ClickException("DGL is not installed. --help says how to install it.")
    changes = {name: value for name, value in changes.items() if value is not None}
    ours = {label: row for label, row in _OURS.items() if label in rows}
    cluster = {"hosts": ["sandbox"] * servers, "gpus_per_server": 1}
    flags = ["--link", link, "--trials", trials, "--dataset-path", Path(dataset_path).absolute()]
    for dataset in datasets:
        experiment = _experiment(dataset, replace(RECIPES.get(dataset, Recipe()), **changes), ours)
        with tempfile.TemporaryDirectory() as scratch:
            config = cluster | {"experiments": {"distributed": experiment}}
            sweep = _sweep(config, flags, Path(scratch), logs or Path(scratch))
            outcomes = {
                label: [_read(next(sweep.glob(f"*/*/{label}-{trial}"))) for trial in range(trials)]
                for label in experiment["methods"]
            }
        print(f"{dataset}, on {servers} emulated servers at {link}")
        show(*table(outcomes))


def _experiment(dataset: str, recipe: Recipe, ours: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Return an entry for `experiments` in a configs.py."""
    command = [*_OWN_SHARED_MEMORY, "env", "THP_MEM_ALLOC_ENABLE=1", sys.executable]
    command += ["-m", "benchmarks.distdgl_row", "--fanout", _FANOUTS]
    command += ["--batch-size", recipe.batch_size, *recipe.peer_flags.split()]
    methods = {PEER: {"command": command, "n_epochs": recipe.peer_epochs}}
    exact = {"n_epochs": recipe.exact_epochs}
    sampled = {
        "n_epochs": recipe.sampled_epochs,
        "batch_size": recipe.batch_size,
        "fanout": _FANOUTS,
    }
    for label, row in ours.items():
        methods[label] = row | (sampled if row["method"] == "bulk-sampling" else exact)
    settings = {"dataset": dataset, "lr": recipe.lr, "no_eval": recipe.no_eval, "seed": 0}
    settings |= {"log_every": 1, "device": "cpu", "no_baselines": True}
    return {"settings": settings, "methods": methods}


def _sweep(config: dict[str, Any], flags: Sequence[Any], scratch: Path, logs: Path) -> Path:
    """Run the config's experiment with `halograph run`, and return the sweep's folder."""
    (scratch / "configs.py").write_text(f"global_configs = {config!r}")
    argv = [*HALOGRAPH, "run", "--experiments", "distributed", "--config", scratch / "configs.py"]
    argv += ["--logs", logs.absolute(), "--fresh", "--repeat-disturbed", 0, *flags]
    done = subprocess.run(
        list(map(str, argv)),
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        raise click.ClickException(f"The sweep failed:\n{done.stdout}")
    return Path(done.stdout.rpartition("Records: ")[2].splitlines()[0])


def _read(folder: Path) -> Outcome:
    record = read_record(folder / "result.json")
    if record.spec["method"] == "command":
        metrics = json.loads((folder / COMMAND_OUTPUT / "metrics.json").read_text())
        setup_seconds, num_bytes = metrics["setup_seconds"], sum(metrics["received_bytes"])
        seconds = [
            metrics["seconds_after_step"][step] for step in metrics.get("validated_steps", [])
        ]
        curve = list(zip(seconds, metrics.get("val_accuracies", []), strict=True))
    else:
        setup_seconds, num_bytes = record.setup_seconds, sum(record.link_bytes)
        curve = read_run(folder / "result.json").curve
    return Outcome(
        setup_seconds=setup_seconds,
        epoch_seconds=fmean(record.epoch_seconds),
        epoch_bytes=num_bytes / len(record.epoch_seconds),
        curve=curve,
        test_accuracy=record.test_accuracy,
        is_disturbed=bool(record.disturbed),
    )


def table(outcomes: Mapping[str, Sequence[Outcome]]) -> tuple[list[str], list[list[str]]]:
    """Return the headers and rows that compare each row's trials with DistDGL's, as medians.

    A trial's target is DistDGL's final validation accuracy with the same seed.
    """
    peers, rows = outcomes[PEER], []
    headers = ["Row", "Set-up (s)", "Epoch (ms)", "MB per epoch"]
    targets = [peer.final_accuracy() for peer in peers if peer.curve]
    if targets:
        headers += [f"To {median(targets):.3f} (s)", "Times sooner", "With set-up", "Test accuracy"]
    for label, trials in outcomes.items():
        row = [
            label + " (disturbed)" * any(trial.is_disturbed for trial in trials),
            f"{median(trial.setup_seconds for trial in trials):.1f}",
            f"{1000 * median(trial.epoch_seconds for trial in trials):,.0f}",
            f"{median(trial.epoch_bytes for trial in trials) / 1e6:.2f}",
        ]
        if targets:
            times, ratios, with_setup = [], [], []
            for trial, peer, target in zip(trials, peers, targets, strict=True):
                ours, theirs = trial.seconds_to(target), peer.seconds_to(target)
                times.append(ours)
                ratios.append(theirs / ours)
                with_setup.append((peer.setup_seconds + theirs) / (trial.setup_seconds + ours))
            row += [_spread(times, 2), _spread(ratios, 1), _spread(with_setup, 1)]
            row.append(f"{median(trial.test_accuracy for trial in trials):.3f}")
        rows.append(row)
    return headers, rows


def _spread(values: Sequence[float], decimals: int) -> str:
    """Format the median and range. A run that missed the target has time ∞ and ratio 0."""
    middle, low, high = (
        f"{value:.{decimals}f}" if 0 < value < float("inf") else "missed"
        for value in (median(values), min(values), max(values))
    )
    return middle if low == high else f"{middle} ({low} to {high})"


if __name__ == "__main__":
    main()
