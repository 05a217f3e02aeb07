"""Gathering the runs that a report shows into rows, and the rows into groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import ValidationError

from ae.comparison.comparing import METHOD_SETTINGS, TrialValues, mismatch
from ae.comparison.intervals import Paired
from ae.experiments import grids
from ae.experiments.catalog import EXPERIMENTS, Experiment
from ae.experiments.claims import Claim
from ae.experiments.columns import TARGET_SHARE, ReportColumn, for_headline
from ae.experiments.user_claims import UserClaim
from ae.results.manifest import SweepCell
from ae.results.run import RunSummary
from ae.results.sources import LONE_RUNS, LogSource, find_sources
from runners.base.errors import UserError
from runners.settings.metrics import METRICS

DISTURBED_SUFFIX = " (disturbed)"


@dataclass(eq=False)
class Row:
    """A row of a table: the trials of one method with one set of settings."""

    experiment: Experiment
    label: str
    series: str
    """The label without the section."""
    section: str
    """Rows compare only inside a section: one depth, one cluster, or one point of a grid."""
    point: dict[str, Any]
    trials: dict[int, RunSummary] = field(default_factory=dict)
    baseline: "Row | None" = None
    """The section's first row, which may be this one."""

    @cached_property
    def runs(self) -> dict[int, RunSummary]:
        """The trials that have a usable result."""
        return {trial: run for trial, run in self.trials.items() if run.problem is None}

    @cached_property
    def first(self) -> RunSummary | None:
        return next(iter(self.runs.values()), None)

    @property
    def problems(self) -> list[str]:
        return [run.problem for run in self.trials.values() if run.problem is not None]

    @cached_property
    def is_disturbed(self) -> bool:
        return any(run.disturbed for run in self.runs.values())

    @property
    def exported_label(self) -> str:
        """The label, marked if a wire rounds. The artifact's labels stay as scripts expect them."""
        is_marked = self.first and self.first.is_rounded and self.experiment.layout == "columns"
        return f"{self.label} (approx.)" if is_marked else self.label

    @property
    def approximate_mark(self) -> str:
        """What follows the label if a wire rounds, or if an approximate method has a score."""
        run = self.first
        is_marked = run and (run.is_rounded or (run.approximate and run.is_tested))
        return " (approx.)" if is_marked and self.experiment.layout == "columns" else ""

    @property
    def marked_label(self) -> str:
        return self.label + self.approximate_mark + (DISTURBED_SUFFIX if self.is_disturbed else "")

    @cached_property
    def obstacle(self) -> str | None:
        """The difference that forbids a comparison with the baseline, if there is one."""
        return self.difference(self.baseline) if self.baseline else None

    def difference(self, other: "Row") -> str | None:
        """Name what differs between the two rows, apart from the method and its options."""
        pairs = (
            (run, other.runs[trial]) for trial, run in self.runs.items() if trial in other.runs
        )
        found = [mismatch(*pair, METHOD_SETTINGS) for pair in pairs]
        if not found and self.first and other.first:
            return mismatch(self.first, other.first, {*METHOD_SETTINGS, "seed"})
        return next(filter(None, found), None)

    def ran_in_turn_with(self, other: "Row") -> bool:
        """Whether, in each trial that both finished, the two runs come from one sweep."""
        trials = self.runs.keys() & other.runs.keys()
        return all(
            self.runs[trial].reused_from == other.runs[trial].reused_from for trial in trials
        )

    def sample(self, column: ReportColumn) -> TrialValues:
        """Return each trial's figure, or none if one lacks it: the others' mean would mislead."""
        bases = self.baseline.runs if self.baseline and not self.obstacle else {}
        values = [
            column.figure(run, bases.get(trial))
            for trial, run in self.runs.items()
            if trial in bases or not column.needs_baseline
        ]
        known = [value for value in values if value is not None]
        return TrialValues(known if len(known) == len(values) else (), column.needs_baseline)

    def pairs(self, other: "Row", column: ReportColumn) -> list[tuple[float, float]]:
        """Return this row's figure and the other's, for each trial that both finished.

        There are none if one of these runs lacks the figure.
        """
        found = []
        for trial in sorted(self.runs.keys() & other.runs.keys()):
            ours = column.figure(self.runs[trial], None)
            theirs = column.figure(other.runs[trial], None)
            if ours is None or theirs is None:
                return []
            found.append((ours, theirs))
        return found

    def paired(self, other: "Row", column: ReportColumn) -> Paired | None:
        """Compare by trial: the other's figure over this row's, or this score minus the other's."""
        pairs = self.pairs(other, column)
        if pairs and column.metric:
            return Paired([ours - theirs for ours, theirs in pairs], is_ratio=False)
        if pairs and all(ours and theirs for ours, theirs in pairs):
            return Paired([theirs / ours for ours, theirs in pairs], is_ratio=True)
        return None


@dataclass(frozen=True)
class Group:
    """One experiment on one dataset, all from one sweep."""

    experiment: Experiment
    dataset: str
    source: LogSource
    rows: list[Row]
    user_claims: Sequence[Claim] = ()
    target: tuple[float, str] | None = None
    """The validation score that all rows are timed to, and the label of the row that set it."""

    @property
    def headline(self) -> str:
        """The `headline` of the first run that validates, or else of the first."""
        runs = sorted(self.runs(), key=lambda run: not run.curve)
        return runs[0].headline if runs else "accuracy"

    def column(self, column: ReportColumn) -> ReportColumn:
        return for_headline(column, self.headline)

    def runs(self) -> list[RunSummary]:
        return [run for row in self.rows for run in row.runs.values()]

    def trials(self) -> list[RunSummary]:
        """Return all runs, also those without a usable result."""
        return [run for row in self.rows for run in row.trials.values()]

    def sections(self) -> list[list[Row]]:
        sections = defaultdict(list)
        for row in self.rows:
            sections[row.section].append(row)
        return list(sections.values())


def collect(logs: Path, problems: list[str]) -> list[Group]:
    """Return the newest sweep's groups, older sweeps' for other datasets, and the lone runs."""
    groups: dict[tuple[str, str], Group] = {}
    lone: list[Group] = []
    for age, source in enumerate(find_sources(logs, problems)):
        if source.kind == "runs":
            lone += _lone_groups(source)
            continue
        cells: dict[tuple[str, str], list[SweepCell]] = defaultdict(list)
        for cell in source.cells:
            cells[cell.experiment, cell.dataset].append(cell)
        for name, dataset in (key for key in cells if key not in groups):
            title = source.titles.get(name, name)
            experiment = EXPERIMENTS.get(name) or Experiment(name, title, columns=grids.COLUMNS)
            rows = _rows(experiment, source, cells[name, dataset])
            target = _time_to_target(rows)
            claims = _user_claims(source, name, problems)
            group = Group(experiment, dataset, source, rows, claims, target)
            if age == 0 or group.runs():
                groups[name, dataset] = group
    order = {name: position for position, name in enumerate(EXPERIMENTS)}
    return sorted(groups.values(), key=lambda g: order.get(g.experiment.name, len(order))) + lone


def _user_claims(source: LogSource, name: str, problems: list[str]) -> list[Claim]:
    try:
        return [UserClaim.model_validate(claim).as_claim() for claim in source.claims.get(name, [])]
    except (ValidationError, UserError):
        problem = f"The claims about {name} in sweep {source.id} are damaged. Run it again."
        if problem not in problems:
            problems.append(problem)
        return []


def _time_to_target(rows: list[Row]) -> tuple[float, str] | None:
    """Set one target from the first row that validates, and add each run's time to reach it."""
    for first in rows:
        runs = [run for run in first.trials.values() if run.problem is None and run.curve]
        if runs:
            break
    else:
        return None
    headline = runs[0].headline
    metric = METRICS[headline]
    pick = max if metric.higher_is_better else min
    best = fmean(pick(score for _, score in run.curve) for run in runs)
    is_lower_worse = metric.is_better(best, 0)  # Shrinking a score towards 0 makes it worse.
    factor = TARGET_SHARE if is_lower_worse else 2 - TARGET_SHARE
    target = float(metric.text(best * factor))
    for row in rows:
        for trial, run in row.trials.items():
            reached = [time for time, score in run.curve if not metric.is_better(target, score)]
            if run.headline != headline:  # It has no curve of the table's metric.
                row.trials[trial] = replace(run, curve=())
            elif reached:
                figures = run.figures | {"seconds_to_target": reached[0]}
                row.trials[trial] = replace(run, figures=figures)
    return target, first.label


def _rows(experiment: Experiment, source: LogSource, cells: list[SweepCell]) -> list[Row]:
    rows: dict[str, Row] = {}
    firsts: dict[str, Row] = {}
    for cell in cells:
        if cell.row not in rows:
            section, series = "", cell.row
            if cell.series is not None:
                section = cell.row.removesuffix(cell.series).rstrip(", ")
                series = cell.series
            elif experiment.has_sections:
                section, _, series = cell.row.partition(", ")
            row = rows[cell.row] = Row(experiment, cell.row, series, section, cell.point)
            row.baseline = firsts.setdefault(section, row)
        rows[cell.row].trials[cell.trial] = source.read(cell)
    for row in rows.values():
        _exclude_unlike_trials(row.trials)
    return list(rows.values())


def _unlike(run: RunSummary, other: RunSummary) -> str | None:
    return mismatch(run, other, ["seed"]) or ("code" if run.code != other.code else None)


def _exclude_unlike_trials(trials: dict[int, RunSummary]) -> None:
    """Keep the largest set of trials that differ only in their seed. Give the rest a problem."""
    alike: dict[int, list[int]] = defaultdict(list)  # By the first trial of each set.
    for trial, run in trials.items():
        if run.problem is None:
            firsts = (first for first in alike if not _unlike(run, trials[first]))
            alike[next(firsts, trial)].append(trial)
    kept = max(alike.values(), key=len, default=[])
    for trial in set().union(*alike.values()).difference(kept):
        what = _unlike(trials[trial], trials[kept[0]])
        problem = f"left out, since it differs from trial {kept[0] + 1} in {what}"
        trials[trial] = replace(trials[trial], problem=problem)


def _lone_groups(source: LogSource) -> Iterator[Group]:
    """Group lone runs by dataset and cluster. Any setting may differ, so none is a baseline."""
    experiment = Experiment(LONE_RUNS, "Single Runs", columns=grids.COLUMNS)
    rows: dict[Any, list[Row]] = defaultdict(list)
    for cell in source.cells:
        run = source.read(cell)
        where = run.environment
        cluster = (where.cluster, where.hosts, where.workers, where.link_bits_per_second)
        row = Row(experiment, cell.row, series=cell.row, section="", point={}, trials={0: run})
        rows[cell.dataset, cluster, run.setting("task")].append(row)
    for (dataset, *_), alike in rows.items():
        conditions = alike[0].trials[0].environment
        yield Group(experiment, dataset, replace(source, conditions=conditions), alike)
