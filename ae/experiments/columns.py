"""The columns that a table can show. Each computes one figure from a `RunSummary`.

`RunSummary.figures` has every test score, every phase's time, and the record's keys in `PER_EPOCH`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from ae.results.run import RunSummary
from runners.settings.metrics import METRICS, record_key

TARGET_SHARE = 0.95

Figure = Callable[[RunSummary, RunSummary | None], float | None]
"""Takes a run, and the baseline's run of the same trial if the two can be compared."""


@dataclass(frozen=True)
class ReportColumn:
    heading: str
    figure: Figure
    decimals: int = 0
    meaning: str = ""
    """A sentence for the notes under the table."""
    needs_baseline: bool = False
    metric: str | None = None
    """The key in `METRICS`, if the figure is a score."""
    is_counted: bool = False
    """The figure is a count, such as bytes, which needs no second trial."""
    is_optional: bool = False
    """Outside the papers' tables, the column is left out if no run has the figure."""

    @property
    def is_timed(self) -> bool:
        """Whether other work on the machine changes the figure."""
        return not self.metric and not self.is_counted


def _recorded(name: str, factor: float = 1, default: float | None = None) -> Figure:
    """Read `name` from `RunSummary.figures`, and multiply it by `factor`."""
    return lambda run, _: factor * run.figures[name] if name in run.figures else default


def _phase(name: str, meaning: str = "", default: float | None = None) -> ReportColumn:
    figure = _recorded(f"{name}_seconds", 1000, default)
    return ReportColumn(f"{name.capitalize()} (ms)", figure, meaning=meaning)


def _score(metric: str) -> ReportColumn:
    title = METRICS[metric].title
    heading = title[0].upper() + title[1:]
    meaning = f"{heading} is on the test set, at the best validation epoch."
    figure = _recorded(record_key("test", metric))
    return ReportColumn(heading, figure, 4, meaning, metric=metric, is_optional=True)


def _validation(metric: str) -> ReportColumn:
    title = METRICS[metric].title
    heading = "Validation" if metric == "accuracy" else f"Validation {title}"
    meaning = f"{heading} is the validation {title} at the best epoch."
    figure = _recorded(record_key("val", metric))
    return ReportColumn(heading, figure, 4, meaning, metric=metric, is_optional=True)


def _speedup(run: RunSummary, baseline: RunSummary | None) -> float | None:
    seconds = run.figures.get("epoch_seconds")
    baseline_seconds = baseline.figures.get("epoch_seconds") if baseline else None
    return baseline_seconds / seconds if seconds and baseline_seconds else None


def _compute(run: RunSummary, _: RunSummary | None) -> float | None:
    total, comm = run.figures.get("epoch_seconds"), run.figures.get("comm_seconds")
    return None if total is None or comm is None else 1000 * (total - comm)


def epoch_parts(run: RunSummary) -> dict[str, float]:
    """Split the epoch's milliseconds into compute, communication by link, and gradient sync."""
    figures = run.figures
    if "comm_seconds" not in figures:
        return {"whole": 1000 * figures["epoch_seconds"]}
    comm = figures["comm_seconds"]
    sync = figures.get("gradient_sync_seconds", 0)
    parts = {"comm": comm}  # The artifact does not split it by link, and excludes the sync.
    if figures.keys() >= {"intra_server_comm_seconds", "inter_server_comm_seconds"}:
        parts = {}
        for name, kind in (("inside", "intra_server"), ("between", "inter_server")):
            waits = figures[f"{kind}_comm_seconds"]
            # An older record does not split the sync by link, so it is shared in proportion.
            in_sync = figures.get(f"{kind}_sync_seconds", waits * sync / (comm or 1))
            parts[name] = max(waits - in_sync, 0)
    parts["sync"] = sync
    parts = {"compute": max(figures["epoch_seconds"] - sum(parts.values()), 0), **parts}
    return {name: 1000 * seconds for name, seconds in parts.items()}


def _balance(run: RunSummary, _: RunSummary | None) -> float | None:
    return max(run.loads) / fmean(run.loads) if any(run.loads) else None


TOTAL_TIME = ReportColumn("Total Time (sec)", _recorded("epoch_seconds", 1000), 2)
COMM_TIME = ReportColumn("Comm Time (sec)", _recorded("comm_seconds", 1000), 2)
SPEEDUP = ReportColumn("Speedup", _speedup, 2, needs_baseline=True)

EPOCH = ReportColumn("Epoch (ms)", TOTAL_TIME.figure)
COMM = ReportColumn("Comm (ms)", COMM_TIME.figure, meaning="Comm is time spent waiting on peers.")
COMPUTE = ReportColumn("Compute (ms)", _compute)
GRADIENT_SYNC = ReportColumn("Sync (ms)", _recorded("gradient_sync_seconds", 1000))
TRAFFIC = ReportColumn(
    "Traffic (MB)",
    _recorded("inter_server_bytes", 1e-6),
    2,
    "Traffic is between servers.",
    is_counted=True,
)
LINK_TOTAL = ReportColumn(
    "Link total (MB)",
    _recorded("total_link_bytes", 1e-6),
    2,
    "Link total is all that the links carried during a command's run, with set-up and headers.",
    is_counted=True,
    is_optional=True,
)
SCORE_COLUMNS = {metric: (_validation(metric), _score(metric)) for metric in METRICS}
"""Each metric's columns for validation and for the test."""
VALIDATION, ACCURACY = SCORE_COLUMNS["accuracy"]
"""In an experiment, these stand for each run's `headline`: see `for_headline`."""


def for_headline(column: ReportColumn, headline: str) -> ReportColumn:
    """Return `column`, or if it is one of accuracy, its counterpart for the metric `headline`."""
    if column.metric != "accuracy":
        return column
    validation, test = SCORE_COLUMNS[headline]
    return test if column is ACCURACY else validation


# A vertex-cut policy skips a phase that it does not need, and so records no time for it.
BROADCAST, REDUCE = _phase("broadcast", default=0), _phase("reduce", default=0)
REPLICATION = ReportColumn(
    "Replication",
    _recorded("proxies_per_vertex"),
    2,
    "Replication is proxies per vertex.",
    is_counted=True,
)
BALANCE = ReportColumn(
    "Balance", _balance, 2, "Balance is the most edges on a worker over the mean.", is_counted=True
)
SAMPLING, FETCHING = _phase("sampling"), _phase("fetching")
TRAINING = _phase(
    "training", "On a CPU, sampling and fetching overlap training, which includes gradient sync."
)
# `ae.comparison.collect` sets a table's target, and adds this figure to its runs.
TIME_TO_ACCURACY = ReportColumn(
    "To target (s)", _recorded("seconds_to_target"), 2, is_optional=True
)
