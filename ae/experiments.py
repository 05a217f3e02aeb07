"""The experiments, as data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from runners.datasets.names import canonical_name, is_synthetic, title
from runners.errors import UserError, suggest
from runners.spec import RunSpec, make_spec

REAL_DATASETS = ("ogbn-arxiv", "reddit", "ogbn-products")
STAND_INS = ("synthetic-arxiv:0.1", "synthetic-reddit:0.015", "synthetic-products:0.02")

_ARTIFACT_SETTINGS = {
    "model": "graphsage",
    "n_layers": 4,
    "n_linear": 1,
    "n_hidden": 64,
    "norm": "layer",
    "inductive": True,
    "lr": 0.01,
    "dropout": 0.5,
}
_FIRST_SEED = 7524
# Their splits have so few training vertices that the subgraph of those has next to no edges.
_TRANSDUCTIVE = ("cora", "citeseer", "pubmed")


@dataclass(frozen=True)
class Epochs:
    real_hosts: int
    sandbox: int
    stand_ins_in_sandbox: int
    slow_starters: Mapping[str, int] = field(default_factory=dict)
    """Sandbox epochs for graphs on which the model first sits on a long plateau."""


@dataclass(frozen=True)
class Experiment:
    name: str
    table: Literal["throughput", "accuracy"]
    title: str
    rows: Mapping[str, Mapping[str, Any]]
    """Each row's label and its own settings. The first is the baseline."""
    settings: Mapping[str, Any]
    epochs: Epochs


@dataclass(frozen=True)
class PlannedRun:
    experiment: str
    row: str
    trial: int
    spec: RunSpec

    def __str__(self) -> str:
        trial = f" (trial {self.trial + 1})" if self.trial else ""
        return f"{self.experiment} {title(self.spec.dataset)} {self.row}{trial}"


_EAS = {"method": "eas", "subgraph_hop": 1, "fanout": 15}

EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        Experiment(
            "AE1",
            "throughput",
            "Throughput Results",
            rows={
                "Opt_FB": {"method": "full-batch"},
                "FLX": {"method": "flx", "flexible_hop": 3},
                "CoB": {"method": "cob", "fanout": 25, "resample_every": 0},
                "EAS": _EAS,
            },
            settings={"no_eval": True},
            epochs=Epochs(100, 20, 12),
        ),
        Experiment(
            "AE2",
            "accuracy",
            "Accuracy Comparison (FB vs. FLX-EAS)",
            rows={"FB": {"method": "full-batch"}, "EAS": _EAS},
            settings={"log_every": 10},
            epochs=Epochs(1000, 60, 40, {"amazon-computers": 200}),
        ),
    )
}
DEFAULT_EXPERIMENTS = ("AE1", "AE2")


def choose_experiments(names: Sequence[str]) -> list[Experiment]:
    if [name.lower() for name in names] == ["all"]:
        return list(EXPERIMENTS.values())
    for name in names:
        if name.upper() not in EXPERIMENTS:
            raise UserError(
                f"There is no experiment {name!r}. {suggest(name, [*EXPERIMENTS, 'all'])}"
            )
    return [EXPERIMENTS[name] for name in dict.fromkeys(name.upper() for name in names)]


def plan_runs(
    experiments: Sequence[Experiment],
    datasets: Sequence[str],
    in_sandbox: bool,
    num_trials: int,
    overrides: Mapping[str, Any],
) -> list[PlannedRun]:
    """Within a trial the rows follow each other, so a drifting machine affects them alike."""
    runs = []
    for experiment in experiments:
        for dataset in dict.fromkeys(datasets):
            common = _ARTIFACT_SETTINGS | _dataset_settings(dataset) | dict(experiment.settings)
            common["n_epochs"] = _num_epochs(experiment.epochs, dataset, in_sandbox)
            for trial in range(num_trials):
                for row, own in experiment.rows.items():
                    spec = make_spec(**{**common, **own, "seed": _FIRST_SEED + trial, **overrides})
                    runs.append(PlannedRun(experiment.name, row, trial, spec))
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
