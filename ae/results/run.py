"""One run as a report sees it: a summary of its record, or the reason that it has none."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runners.base.errors import UserError
from runners.formats.forecasts import Forecast
from runners.formats.records import RECORD_VERSION, RunRecord, read_record
from runners.settings.metrics import METRICS, Metric, record_key
from runners.settings.rules import rules_for
from runners.settings.rules.base import rounded_gradient_type, row_type
from runners.settings.spec import DEFAULTS
from runners.settings.tasks import TASKS

PER_EPOCH = (
    *("epoch_seconds", "comm_seconds", "intra_server_comm_seconds", "inter_server_comm_seconds"),
    *("gradient_sync_seconds", "intra_server_sync_seconds", "inter_server_sync_seconds"),
    *("inter_server_bytes", "intra_server_bytes"),
)
# Each score's key in the record, and its metric.
SCORES = {
    record_key(split, name): metric for split in ("val", "test") for name, metric in METRICS.items()
}
# The first of these that a method records is its measure of a worker's load.
_LOADS = {
    "num_edges": "edges",
    "history_rows": "rows",
    "rows_per_layer": "rows",
    "feature_bytes": "features",
}
_LARGEST_FIGURE = 1e100  # No run measures more, and sums of such values cannot overflow.


class Environment(BaseModel):
    """A record's `environment`, or a sweep's `conditions`."""

    model_config = ConfigDict(extra="allow", frozen=True)

    cluster: str | None = None
    """None when another launcher started the ranks."""
    hosts: tuple[str, ...] = ()
    workers: tuple[Annotated[int, Field(ge=1)], ...] = ()
    devices: tuple[str, ...] = ()
    backend: str | None = None
    transports: tuple[str, ...] = ()
    """What carried each server's rows to the others. Commands and older records do not say."""
    link_bits_per_second: Annotated[int, Field(gt=0, lt=2**63)] | None = None
    commit: str | None = None

    @property
    def is_sandbox(self) -> bool:
        return self.cluster in ("sandbox", "loopback")

    def device_names(self, separator: str) -> str:
        """Join the distinct device names. The result is empty if none was recorded."""
        return separator.join(sorted(set(self.devices)))


class Data(BaseModel):
    """What a report reads of a record's `dataset`."""

    model_config = ConfigDict(frozen=True)

    key: str | None = None
    content: str | None = None
    """A hash of the data files and of how they were read. Older records lack it."""
    num_vertices: int = 0
    num_edges: int = 0
    num_features: int = 0
    num_classes: int = 0
    num_train: int = 0
    num_val: int | None = None
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    path: Path
    status: Literal["ok", "failed", "stopped", "missing", "damaged"] = "ok"
    problem: str | None = None
    spec: dict[str, Any] = field(default_factory=dict)
    environment: Environment = field(default_factory=Environment)
    data: Data = field(default_factory=Data)
    num_epochs: int = 0
    figures: dict[str, float] = field(default_factory=dict)
    """Measurements by their keys in the record. A per-epoch list is its mean after the warm-up."""
    curve: Sequence[tuple[float, float]] = ()
    """For each validation, the seconds of training until then and the `headline` score."""
    metric: str = "accuracy"
    """The metric that picked the best epoch."""
    approximate: bool | None = None
    warnings: Sequence[str] = ()
    choice: str | None = None
    """The method and options that `auto` chose."""
    choice_reason: str = ""
    pair_bytes: Sequence[Sequence[int]] = ()
    memory_bytes: Sequence[int] = ()
    loads: Sequence[float] = ()
    """How much of the graph each worker holds, in `load_unit`."""
    load_unit: str = ""
    disturbed: bool | None = None
    """None if the record is from a release that did not measure it."""
    disturbances: Sequence[str] = ()
    num_attempts: int = 1
    reused_from: str | None = None
    """The earlier sweep that made this run, if the reported sweep skipped it."""
    code: dict[str, str] = field(default_factory=dict)
    """A hash of each part of the code that ran. Older records have none."""

    @property
    def headline(self) -> str:
        """The metric that tables show first: accuracy if the task has it, or else `metric`."""
        return "accuracy" if _has_accuracy(self.setting("task")) else self.metric

    @property
    def is_tested(self) -> bool:
        return record_key("test", self.headline) in self.figures

    @property
    def is_command(self) -> bool:
        return self.spec.get("method") == "command"

    @property
    def is_user_method(self) -> bool:
        """Whether the method is a user's FILE:CLASS."""
        return ":" in str(self.spec.get("method"))

    @property
    def lacks_validation(self) -> bool:
        """Whether the run was tested after its last epoch, for want of validation vertices."""
        return self.data.num_val == 0 and self.is_tested and not self.is_command

    @property
    def wire(self) -> str | None:
        """The type that rows were rounded to between servers, if any."""
        wire = self.spec.get("wire")
        return None if wire in (None, row_type(self.spec.get("dtype", ""))) else str(wire)

    @property
    def gradient_wire(self) -> str | None:
        """The type that the weights' gradients were rounded to between servers, if any."""
        return rounded_gradient_type(self.spec)

    @property
    def is_rounded(self) -> bool:
        return bool(self.wire or self.gradient_wire)

    def has_default(self, name: str) -> bool:
        return bool(self.setting(name) == DEFAULTS[name])

    def setting(self, name: str) -> Any:
        """Return a setting's value, or its default if the record is older than the setting."""
        return self.spec.get(name, DEFAULTS.get(name))


def read_run(path: Path) -> RunSummary:
    """Read a `result.json`. A missing or damaged file gives a `RunSummary` that has a `problem`."""
    try:
        if not path.exists():
            return RunSummary(path=path, status="missing", problem="not run, or still running")
        return _summarise(path, _read(path))
    except UserError as error:
        return RunSummary(path=path, status="damaged", problem=str(error))
    except (OSError, ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        return RunSummary(path=path, status="damaged", problem=describe_damage(path, error))


def describe_damage(path: Path, error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join([f"{path} is damaged", *map(str, first["loc"][:1]), f"{first['msg']}."])
    return f"{path} is damaged: {error}."


def _read(path: Path) -> RunRecord:
    """Parse with pydantic, which is faster on long lists. `read_record` explains a failure."""
    with suppress(OSError, ValidationError):
        record = RunRecord.model_validate_json(path.read_bytes())
        if "format_version" in record.model_fields_set and record.format_version <= RECORD_VERSION:
            return record
    return read_record(path)


def _summarise(path: Path, record: RunRecord) -> RunSummary:
    environment = Environment.model_validate(record.environment)
    run = RunSummary(path=path, spec=record.spec, environment=environment)
    if record.status != "ok":
        first_line = (record.error or "").partition("\n")[0]
        return replace(run, status=record.status, problem=f"{record.status}: {first_line}")
    if not record.dataset:
        raise ValueError("it has no dataset")
    if record.may_be_mislabelled():
        raise ValueError("its release could mix up the labels under eas with --norm batch")
    if any(len(row) != len(record.pair_bytes) for row in record.pair_bytes):
        raise ValueError("pair_bytes is not square")
    if not all(0 <= size < 2**63 for size in chain(*record.pair_bytes, record.peak_memory_bytes)):
        raise ValueError("a count of bytes is out of range")
    name = next((name for name in _LOADS if name in record.method_details), "")
    per_worker = record.method_details.get(name, [])
    loads = [sum(load) if isinstance(load, list) else load for load in per_worker]
    plan = record.plan if record.spec.get("method") == "auto" else None
    return replace(
        run,
        data=Data.model_validate(record.dataset),
        num_epochs=len(record.loss or record.epoch_seconds),
        figures=_figures(record),
        curve=_curve(record),
        metric=_metric(record),
        approximate=None if run.is_command else _is_approximate(record),
        warnings=record.warnings,
        choice=str(Forecast(**plan["chosen"])) if plan else None,
        choice_reason=str(plan["reason"]) if plan else "",
        pair_bytes=record.pair_bytes,
        memory_bytes=record.peak_memory_bytes,
        loads=[_checked(name, load) for load in loads],
        load_unit=_LOADS.get(name, ""),
        disturbed=record.disturbed,
        disturbances=_disturbances(record.disturbance),
        code=record.code,
    )


def _has_accuracy(task: str) -> bool:
    return task in TASKS and "accuracy" in TASKS[task].metrics


def _metric(record: RunRecord) -> str:
    """Micro-F1 is what `accuracy` holds, and a record that names no metric has only that."""
    if record.metric not in (None, *METRICS):
        raise ValueError(f"the metric {record.metric!r} is unknown")
    return record.metric if record.metric and record.metric != "micro-f1" else "accuracy"


def _disturbances(evidence: dict[str, Any]) -> list[str]:
    """Return the reasons, saying of each recorded machine's name that it is a host's."""
    reasons = list(map(str, evidence.get("reasons", ())))
    for host in {machine["host"] for machine in evidence.get("machines", ())}:
        reasons = [reason.replace(f"On {host}, ", f"On host {host}, ", 1) for reason in reasons]
    return reasons


def _figures(record: RunRecord) -> dict[str, float]:
    series = {name: getattr(record, name) for name in PER_EPOCH}
    series |= {f"{name}_seconds": seconds for name, seconds in record.phase_seconds.items()}
    figures = {name: record.steady(values) for name, values in series.items()}
    figures |= {name: getattr(record, name, None) for name in ("setup_seconds", *SCORES)}
    figures["loss"] = record.loss[-1] if record.loss else None
    figures["peak_memory_bytes"] = max(record.peak_memory_bytes, default=None)
    if record.spec.get("method") == "command" and record.link_bytes:
        figures["total_link_bytes"] = sum(record.link_bytes)
    if "num_proxies" in (details := record.method_details):
        figures["proxies_per_vertex"] = sum(details["num_proxies"]) / sum(details["num_masters"])
    known = {name: value for name, value in figures.items() if value is not None}
    return {name: _checked(name, value, SCORES.get(name)) for name, value in known.items()}


def _curve(record: RunRecord) -> list[tuple[float, float]]:
    key, metric = "val_accuracies", "accuracy"
    if not _has_accuracy(record.spec["task"]):
        key = "val_scores"
        metric = _metric(record)
    if len(record.val_epochs) != len(getattr(record, key)):
        raise ValueError(f"val_epochs and {key} differ in length")
    elapsed = [0.0, *accumulate(record.epoch_seconds)] if record.val_epochs else []
    seconds = [_checked("epoch_seconds", elapsed[epoch]) for epoch in record.val_epochs]
    scores = [_checked(key, score, METRICS[metric]) for score in getattr(record, key)]
    return list(zip(seconds, scores, strict=True))


def _checked(name: str, value: float, metric: Metric | None = None) -> float:
    """Return `value`, which must be in its metric's range, or not negative if it is no score."""
    is_valid = metric.lowest <= value <= metric.highest if metric else value >= 0
    if not is_valid or abs(value) >= _LARGEST_FIGURE:
        raise ValueError(f"{name} is {value}")
    return float(value)


def _is_approximate(record: RunRecord) -> bool | None:
    """Read the flag, or derive it from the settings if the record is too old to have it."""
    if record.approximate is None:
        with suppress(UserError, TypeError, KeyError, AttributeError):
            return not rules_for(DEFAULTS | record.spec).is_exact()
    return record.approximate
