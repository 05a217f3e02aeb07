"""Expands experiments and datasets into the list of their runs, each with its spec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import PurePath
from typing import Any, Literal

from ae.experiments.catalog import EVERY_HOP, ClusterShape, Epochs, Experiment
from launcher.base.cluster import ClusterSpec
from runners.base.errors import UserError
from runners.datasets.named.names import (
    canonical_name,
    has_types,
    is_synthetic,
    published_name,
    title,
)
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec, make_spec
from runners.settings.tasks import TASKS, with_task_defaults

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
    "seed": 7524,
}
# Their splits have so few training vertices that the subgraph of those has next to no edges.
_TRANSDUCTIVE = ("cora", "citeseer", "pubmed", "ogbn-papers100m")
_EDGE_COLUMNS = ("edge_label_column", "edge_feature_columns", "edge_known_columns")


@dataclass(frozen=True)
class PlannedRun:
    experiment: str
    row: str
    trial: int
    spec: RunSpec
    workers: tuple[int, ...]
    link: int | Literal["configured"] | None = "configured"
    point: Mapping[str, Any] = field(default_factory=dict)
    series: str | None = None

    def cluster(self, configured: ClusterSpec) -> ClusterSpec:
        """Return the configured cluster with this run's number of servers and link rate."""
        hosts = configured.hosts
        count = len(self.workers)
        more = (replace(hosts[-1], name=f"sandbox-{index}") for index in range(len(hosts), count))
        cluster = replace(configured, hosts=(*hosts[:count], *more))
        if self.link == "configured":
            return cluster
        return replace(cluster, link=self.link, link_is_required=self.link is not None)

    def __str__(self) -> str:
        trial = f" (trial {self.trial + 1})" if self.trial else ""
        return f"{self.experiment} {title(self.spec.dataset)} {self.row}{trial}"


def plan_runs(
    experiments: Sequence[Experiment],
    datasets: Sequence[str],
    shape: ClusterShape,
    num_trials: int | None,
    overrides: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
) -> list[PlannedRun]:
    """List the runs trial by trial, so that a drift in the machine's speed affects all rows alike.

    An experiment's own settings replace `defaults`, and are replaced by `overrides`. Without
    `num_trials`, each experiment has its own number.
    """
    runs = []
    for experiment in experiments:
        names = dict.fromkeys(experiment.datasets or datasets)
        try:
            rows = experiment.rows(shape)
            sandbox_trials = experiment.sandbox_trials if shape.in_sandbox else None
            trials = range(num_trials or sandbox_trials or experiment.num_trials)
            for dataset, trial, row in product(names, trials, rows):
                given = {**experiment.settings, **rows[row], **overrides}
                shared = _shared_settings(experiment, dataset, shape, given)
                settings = {"workers": shape.workers, **(defaults or {}), **shared, **rows[row]}
                if shape.link_is_optional and not experiment.needs_link:
                    settings["link"] = None
                runs.append(_plan(experiment.name, row, trial, settings, overrides))
        except UserError as error:
            raise UserError(f"Experiment {experiment.name}: {error}") from None
    return runs


def _shared_settings(
    experiment: Experiment, dataset: str, shape: ClusterShape, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the settings of `experiment` on `dataset`, for a row that is `given` others.

    The artifact classifies vertices by their features. Its choices give way to the defaults of
    another task, or of learned embeddings.
    """
    if experiment.epochs is None:
        return {"dataset": dataset, **experiment.settings}
    settings = _ARTIFACT_SETTINGS | {"dataset": dataset}
    if canonical_name(title(dataset).partition(":")[0]) in ("ogbn-products", "synthetic-products"):
        settings |= {"lr": 0.003, "dropout": 0.3}
    task = TASKS.get(str(given.get("task")))
    refuses_inductive = task is not None and "inductive" not in task.special_settings
    needs_all_vertices = refuses_inductive or given.get("learned_embeddings")
    is_typed = has_types(dataset, given.get("dataset_path")) or any(map(given.get, _EDGE_COLUMNS))
    if needs_all_vertices or is_typed or published_name(PurePath(dataset)) in _TRANSDUCTIVE:
        settings["inductive"] = False
    of_task = with_task_defaults({name: given.get(name) for name in ("task", "learned_embeddings")})
    settings = {name: value for name, value in settings.items() if name not in of_task}
    num_epochs = _num_epochs(experiment.epochs, dataset, shape.in_sandbox)
    return {**settings, **experiment.settings, "n_epochs": num_epochs}


def _plan(
    experiment: str, row: str, trial: int, settings: dict[str, Any], overrides: Mapping[str, Any]
) -> PlannedRun:
    place = {key: settings.pop(key) for key in ("link", "point", "series") if key in settings}
    workers = settings.pop("workers")
    if varied := overrides.keys() & place.get("point", {}):
        raise UserError(f"Its grid varies {min(varied)}, so leave out {flag(min(varied))}.")
    settings["seed"] = settings.get("seed", 0) + trial
    settings.setdefault("no_baselines", True)  # No table shows them.
    try:
        settings |= overrides
        if settings.get("flexible_hop") == EVERY_HOP:
            settings["flexible_hop"] = make_spec(**settings | {"flexible_hop": None}).num_convs
        spec = make_spec(**settings).fitted(workers)
    except UserError as error:
        raise UserError(f"In the row {row!r}: {error}") from None
    return PlannedRun(experiment, row, trial, spec, workers, **place)


def _num_epochs(epochs: Epochs, dataset: str, in_sandbox: bool) -> int:
    if not in_sandbox:
        return epochs.real_hosts
    if is_synthetic(dataset):
        return epochs.stand_ins_in_sandbox
    return epochs.slow_starters.get(title(dataset).removesuffix(".npz"), epochs.sandbox)
