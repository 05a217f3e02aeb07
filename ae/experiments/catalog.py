"""The papers' experiments, AE1 to AE5: their rows, settings, columns and claims."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ae.experiments import claims, columns
from ae.experiments.claims import Claim
from ae.experiments.columns import ReportColumn
from runners.base.errors import UserError, suggest
from runners.settings.rules.base import divisors
from runners.settings.rules.vertex_cut import POLICIES

REAL_DATASETS = ("ogbn-arxiv", "reddit", "ogbn-products")
STAND_INS = ("synthetic-arxiv:0.1", "synthetic-reddit:0.015", "synthetic-products:0.02")
EVERY_HOP = "all"
"""As a row's `flexible_hop`: one hop for each of the model's convolutions."""

RowSettings = Mapping[str, Mapping[str, Any]]
"""Each row's label and its own settings. Among them, `workers` (per server) and `link` change the
cluster, and `point` and `series` place the row in a grid."""


@dataclass(frozen=True)
class ClusterShape:
    workers: tuple[int, ...]
    """The number of workers on each server."""
    in_sandbox: bool
    link_is_optional: bool = False
    """Whether an experiment that does not need the sandbox's slow link may run without it."""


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
    title: str
    rows: Callable[[ClusterShape], RowSettings] = lambda _: {}
    settings: Mapping[str, Any] = field(default_factory=dict)
    epochs: Epochs | None = None
    """With None, all defaults are those of `halograph train`, and not the artifact's."""
    columns: Sequence[ReportColumn] = ()
    claims: Sequence[Claim] = ()
    layout: Literal["throughput", "accuracy", "columns"] = "columns"
    """One of the artifact's two tables, or a plain table of `columns` for each dataset."""
    has_sections: bool = False
    """Rows whose labels agree up to the comma form a section, and are compared only within it."""
    datasets: Sequence[str] = ()
    """If given, these replace the config's datasets."""
    user_claims: Sequence[dict[str, Any]] = ()
    """The user's claims from `configs.py`, as a sweep stores them."""
    num_trials: int = 1
    """Unless the user gives a number. It is fixed, so no result decides when a sweep ends."""
    sandbox_trials: int | None = None
    """In its place in the sandbox, whose graphs have small test sets and so noisier accuracies."""
    needs_link: bool = True
    """Whether its table depends on the link's rate."""


_FULL_BATCH = {"method": "full-batch"}
_EAS = {"method": "eas", "subgraph_hop": 1, "fanout": 15}
_GRANNDIS: RowSettings = {
    "Opt_FB": _FULL_BATCH,
    "FLX": {"method": "flx", "flexible_hop": EVERY_HOP},
    "CoB": {"method": "cob", "fanout": 25, "resample_every": 0},
    "EAS": _EAS,
    "auto": {"method": "auto"},
}


def _parallelism_rows(shape: ClusterShape) -> RowSettings:
    """AE3's rows. The hybrid has about one stage per server, and the pipeline as many as fit."""
    rows: dict[str, dict[str, Any]] = {}
    for depth in (8, 16, 32):
        *fewer, most = (count for count in divisors(sum(shape.workers)) if count < depth)
        kinds: dict[str, dict[str, Any]] = {"graph": _FULL_BATCH}
        if between := fewer[1:]:  # More than one stage, and fewer than the pipeline's.
            stages = min(between, key=lambda count: abs(count - len(shape.workers)))
            kinds["hybrid"] = {"method": "pipeline", "stages": stages}
        kinds["pipeline"] = {"method": "pipeline", "stages": most}
        for kind, settings in kinds.items():
            rows[f"{depth} layers, {kind}"] = settings | {"n_layers": depth}
    return rows


def _policy_rows(shape: ClusterShape) -> RowSettings:
    """AE4's rows: each policy with 1, 2, 4, ... workers per server, up to 4 in the sandbox."""
    limits = [max(count, 4) if shape.in_sandbox else count for count in shape.workers]
    steps = [tuple(min(2**power, limit) for limit in limits) for power in range(9)]
    return {
        f"{sum(workers)} workers, {policy}": {"policy": policy, "workers": workers}
        for workers in steps
        for policy in POLICIES
    }


def _bulk_sampling_rows(shape: ClusterShape) -> RowSettings:
    """AE5's rows. Batches are smaller in the sandbox, like its graphs. CoB's are per server."""
    size = 256 if shape.in_sandbox else 1024
    num_workers = sum(shape.workers)
    bulk = {"method": "bulk-sampling", "batch_size": size, "bulk": 16}
    rows: dict[str, dict[str, Any]] = {
        "CoB": {"method": "cob", "fanout": (15, 10, 5), "batch_size": size * max(shape.workers)}
    }
    rows |= {f"SAGE, k={k}": bulk | {"bulk": k} for k in (1, 4, 16)}
    replications = [c for c in divisors(num_workers) if c * c <= num_workers]
    rows |= {f"SAGE, k=16, c={c}": bulk | {"replication": c} for c in replications}
    ladies = bulk | {"sampler": "ladies"}
    most = replications[-1]
    rows["LADIES, k=16"] = ladies
    rows[f"LADIES, k=16, c={most}"] = ladies | {"replication": most}
    return rows


_ALL = (
    Experiment(
        "AE1",
        "Throughput Results",
        lambda _: _GRANNDIS,
        {"no_eval": True},
        Epochs(100, 20, 12),
        (columns.TOTAL_TIME, columns.COMM_TIME, columns.SPEEDUP),
        claims.THROUGHPUT,
        layout="throughput",
        num_trials=3,
    ),
    Experiment(
        "AE2",
        "Accuracy Comparison (FB vs. FLX-EAS)",
        lambda _: {"FB": _FULL_BATCH, "EAS": _EAS},
        {},
        Epochs(1000, 60, 40, {"amazon-computers": 200}),
        (columns.ACCURACY,),
        claims.ACCURACY,
        layout="accuracy",
        num_trials=3,
        sandbox_trials=5,
        needs_link=False,
    ),
    Experiment(
        "AE3",
        "Graph, Hybrid and Pipeline Parallelism",
        _parallelism_rows,
        {"model": "deepgcn", "lr": 0.003},
        Epochs(1000, 60, 20),
        (columns.EPOCH, columns.COMM, columns.TRAFFIC, columns.VALIDATION, columns.ACCURACY),
        claims.PIPELINE,
        has_sections=True,
    ),
    Experiment(
        "AE4",
        "Vertex-Cut Policies",
        _policy_rows,
        {"method": "vertex-cut", "lr": 0.003},
        Epochs(100, 40, 20),
        (
            *(columns.EPOCH, columns.COMPUTE, columns.BROADCAST, columns.REDUCE),
            *(columns.GRADIENT_SYNC, columns.TRAFFIC, columns.REPLICATION, columns.BALANCE),
            *(columns.VALIDATION, columns.ACCURACY),
        ),
        claims.VERTEX_CUT,
        has_sections=True,
    ),
    Experiment(
        "AE5",
        "Bulk Sampling",
        _bulk_sampling_rows,
        {"log_every": 2, "lr": 0.003, "n_layers": 4},  # Its fanouts are for three convolutions.
        Epochs(50, 20, 10),
        (
            *(columns.EPOCH, columns.SAMPLING, columns.FETCHING, columns.TRAINING),
            *(columns.TRAFFIC, columns.VALIDATION, columns.ACCURACY, columns.TIME_TO_ACCURACY),
        ),
        claims.BULK_SAMPLING,
    ),
)
EXPERIMENTS = {experiment.name: experiment for experiment in _ALL}
DEFAULT_EXPERIMENTS = ("AE1", "AE2")


def choose_experiments(names: Sequence[str], others: Iterable[Experiment]) -> list[Experiment]:
    """Look up `names`, in any letter case. `all` stands for AE1 to AE5, without the `others`."""
    experiments = [*EXPERIMENTS.values(), *others]
    known = {experiment.name.lower(): [experiment] for experiment in experiments}
    choices = [experiment.name for experiment in experiments]
    known["all"] = list(EXPERIMENTS.values())
    for name in names:
        if name.lower() not in known:
            raise UserError(f"There is no experiment {name!r}. {suggest(name, [*choices, 'all'])}")
    chosen = [experiment for name in names for experiment in known[name.lower()]]
    return list({experiment.name: experiment for experiment in chosen}.values())
