"""From experiments and datasets to the specs of their runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ae.experiments import Epochs, Experiment, Grid
from runners.datasets.names import canonical_name, is_synthetic, title
from runners.spec import RunSpec, make_spec

_ARTIFACT_SETTINGS = {
    "model": "graphsage",
    "n_layers": 4,
    "n_linear": 1,
    "n_hidden": 64,
    "norm": "layer",
    "inductive": True,
    "lr": 0.01,
    "dropout": 0.5,
    "log_every": 10,
}
_FIRST_SEED = 7524
# Their splits have so few training vertices that the subgraph of those has next to no edges.
_TRANSDUCTIVE = ("cora", "citeseer", "pubmed")


@dataclass(frozen=True)
class PlannedRun:
    experiment: str
    row: str
    trial: int
    spec: RunSpec
    workers: tuple[int, ...]

    def __str__(self) -> str:
        trial = f" (trial {self.trial + 1})" if self.trial else ""
        return f"{self.experiment} {title(self.spec.dataset)} {self.row}{trial}"


def plan_runs(
    experiments: Sequence[Experiment],
    datasets: Sequence[str],
    grid: Grid,
    num_trials: int,
    overrides: Mapping[str, Any],
) -> list[PlannedRun]:
    """Within a trial the rows follow each other, so a drifting machine affects them alike."""
    runs = []
    for experiment, dataset, trial in product(
        experiments, dict.fromkeys(datasets), range(num_trials)
    ):
        common = _ARTIFACT_SETTINGS | _dataset_settings(dataset) | dict(experiment.settings)
        common["n_epochs"] = _num_epochs(experiment.epochs, dataset, grid.in_sandbox)
        for row, own in experiment.rows(grid).items():
            settings = {**common, **own, "seed": _FIRST_SEED + trial, **overrides}
            workers = settings.pop("workers", grid.workers)
            spec = make_spec(**settings).fitted(workers)
            runs.append(PlannedRun(experiment.name, row, trial, spec, workers))
    return runs


def _dataset_settings(dataset: str) -> dict[str, Any]:
    name = canonical_name(title(dataset).partition(":")[0])
    settings: dict[str, Any] = {"dataset": dataset}
    if name in ("ogbn-products", "synthetic-products"):
        settings |= {"lr": 0.003, "dropout": 0.3}
    if name in _TRANSDUCTIVE:
        settings["inductive"] = False
    return settings


def _num_epochs(epochs: Epochs, dataset: str, in_sandbox: bool) -> int:
    if not in_sandbox:
        return epochs.real_hosts
    if is_synthetic(dataset):
        return epochs.stand_ins_in_sandbox
    return epochs.slow_starters.get(title(dataset).removesuffix(".npz"), epochs.sandbox)
