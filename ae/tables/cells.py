"""Builds the tables that every format writes, and prints them in the artifact's style."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tabulate import tabulate

from ae.comparison.collect import DISTURBED_SUFFIX, Group, Row
from ae.comparison.comparing import TrialValues
from ae.experiments.columns import (
    ACCURACY,
    COMM,
    COMM_TIME,
    EPOCH,
    SCORE_COLUMNS,
    SPEEDUP,
    TIME_TO_ACCURACY,
    TOTAL_TIME,
    ReportColumn,
)
from ae.tables import notes
from ae.tables.best import best_rows, conditions_and_setting, winner_notes
from ae.tables.notes import one_line
from runners.datasets.named.names import title
from runners.settings.metrics import METRICS

_WITHIN_SPREAD, _INCOMPLETE, _DISTURBED = "~", "*", "!"
_BEST_SETTING = (
    "Each method has the setting with its highest mean validation {}. The test score beside it had "
    "no part in the choice."
)
_UNIT, _ARTIFACT_UNIT = "Unit: per epoch,", "Unit: seconds per 1,000 epochs,"
_TRUE_HEADINGS = {TOTAL_TIME.heading: EPOCH.heading, COMM_TIME.heading: COMM.heading}
_ACCURACY_UNIT = "Unit: test {}, at the best validation epoch."


@dataclass(frozen=True)
class CellValue:
    """A table's cell."""

    sample: TrialValues
    decimals: int = 0
    is_within_spread: bool = False
    """Whether the difference from the baseline may be chance, by its 95% interval."""
    is_incomplete: bool = False
    reason: str = ""
    """Why trials are missing."""

    interval: tuple[float, float] | None = None
    """A speedup's 95% interval."""
    is_disturbed: bool = False
    """Whether the figure rests on the time of a disturbed run."""
    stand_in: str = ""
    """What to show in place of a figure that is missing."""

    def __str__(self) -> str:
        return self.text(_DISTURBED)

    def text(self, disturbed_mark: str) -> str:
        figure = self.stand_in or self.sample.text(self.decimals)
        if self.sample.is_ratio and self.sample.values:
            figure = f"{self.sample.mean:.{self.decimals}f}"
            if self.interval:
                low, high = self.interval
                figure += f" [{low:.{self.decimals}f}, {high:.{self.decimals}f}]"
        marks = ""
        if self.is_disturbed:
            marks = disturbed_mark
        elif self.is_within_spread:
            marks = _WITHIN_SPREAD
        if self.is_incomplete:
            marks += _INCOMPLETE
        return f"{figure} {marks}".rstrip()


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: list[str]
    rows: Sequence[tuple[str, Sequence[CellValue | str]]]
    notes: list[str]
    groups: Sequence[Group] = ()
    """The runs that it shows."""
    name: str = ""
    """Identifies the table in a report, for references to it."""

    @property
    def experiment(self) -> str:
        return self.name.partition(":")[0]

    def lines(self, escape: Callable[[str], str]) -> list[list[str]]:
        """Return the headings and then each row, with `escape` applied to every cell."""
        rows = ([label, *map(str, values)] for label, values in self.rows)
        return [list(map(escape, row)) for row in (self.headings, *rows)]


def tables_of(groups: Sequence[Group]) -> list[ReportTable]:
    """Build the tables of one experiment from its groups."""
    if groups[0].experiment.layout == "accuracy":
        return [_accuracy(groups)]
    return [table for group in groups for table in (_per_dataset(group), *_best_settings(group))]


def shown_columns(group: Group) -> list[ReportColumn]:
    """Return the experiment's columns. Outside the papers' tables, empty ones are left out, and
    those of the runs' `--metric` are added."""
    has_baseline = any(row.baseline not in (row, None) for row in group.rows)

    def has_figures(column: ReportColumn) -> bool:
        if column.is_optional:
            return any(column.figure(run, None) is not None for run in group.runs())
        return has_baseline or not column.needs_baseline

    columns = [group.column(column) for column in group.experiment.columns]
    if group.experiment.claims:
        return list(columns)
    scores = (column for metric in _metrics(group.rows) for column in SCORE_COLUMNS[metric])
    more = (column for column in scores if column.metric != group.headline)
    return [*filter(has_figures, [*columns, *more])]


def _metrics(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.first.metric for row in rows if row.first))


def value_of(row: Row, column: ReportColumn) -> CellValue:
    sample = row.sample(column)
    baseline = row.baseline
    is_within = False
    interval = None
    reasons = row.problems
    is_disturbed = row.is_disturbed
    if baseline and baseline is not row:
        basis = TOTAL_TIME if column.figure is SPEEDUP.figure else column
        if sample.values and not row.obstacle and (paired := row.paired(baseline, basis)):
            if column.is_timed and (row.is_disturbed or baseline.is_disturbed):
                # A quiet row's single time stays a bare number, as scripts expect.
                is_within = row.is_disturbed or column.needs_baseline or len(paired.values) > 1
            elif paired.interval:
                is_within = not paired.shows_difference
                interval = paired.interval if column.needs_baseline else None
        if column.needs_baseline:
            is_disturbed |= baseline.is_disturbed
            reasons += [f"{baseline.label}: {problem}" for problem in baseline.problems]
            if row.obstacle:
                reasons.append(f"differs from {baseline.label} in {row.obstacle}")
    decimals = column.decimals
    if column.metric and METRICS[column.metric].has_unit and (mean := sample.mean):
        decimals = max(decimals, 3 - math.floor(math.log10(mean)))  # Small errors keep four digits.
    return CellValue(
        sample,
        decimals,
        is_within,
        is_incomplete=0 < len(sample.values) < len(row.trials),
        reason=notes.listed(reasons, "; "),
        interval=interval,
        is_disturbed=is_disturbed and column.is_timed and bool(sample.values),
        stand_in=notes.missed_target(row) if column is TIME_TO_ACCURACY else "",
    )


def with_true_units(table: ReportTable) -> ReportTable:
    """Retitle the artifact's "seconds", which are per 1,000 epochs, as milliseconds per epoch."""
    return replace(
        table,
        headings=[_TRUE_HEADINGS.get(heading, heading) for heading in table.headings],
        notes=[note.replace(_ARTIFACT_UNIT, _UNIT) for note in table.notes],
    )


def as_text(table: ReportTable) -> str:
    if table.groups and table.groups[0].experiment.layout != "columns":
        ruled = _as_in_the_artifact(table)
    else:
        headings, *rows = table.lines(one_line)
        ruled = tabulate(rows, headings, tablefmt="pretty")
    return "\n".join([one_line(table.title), ruled, *map(one_line, table.notes)]) + "\n"


def _as_in_the_artifact(table: ReportTable) -> str:
    """Rule a table that scripts parse: the mark of a disturbed row follows its last `|`."""
    rows, margins = [], []
    for marked, values in table.rows:
        label = marked.removesuffix(DISTURBED_SUFFIX)
        cells = [value for value in values if isinstance(value, CellValue)]
        rows.append([one_line(label), *(cell.text(disturbed_mark="") for cell in cells)])
        if label != marked:
            margins.append(f" {_DISTURBED} disturbed")
        elif any(cell.is_disturbed for cell in cells):
            margins.append(f" {_DISTURBED} baseline disturbed")
        else:
            margins.append("")
    lines = tabulate(rows, list(map(one_line, table.headings)), tablefmt="pretty").split("\n")
    for number, margin in enumerate(margins, start=3):  # After the headings and their two rules.
        lines[number] += margin
    return "\n".join(lines)


def _per_dataset(group: Group) -> ReportTable:
    experiment = group.experiment
    shown = shown_columns(group)
    rows = [(row.marked_label, [value_of(row, column) for column in shown]) for row in group.rows]
    mean = f"from the mean of {notes.epochs(group)}."
    if experiment.layout != "throughput":
        units = [f"{_UNIT} {mean}", notes.meanings(group, shown)]
        units += notes.target(group) if TIME_TO_ACCURACY in shown else []
    elif group.source.kind == "artifact":
        units = [f"{_ARTIFACT_UNIT} {mean} The artifact's Comm omits gradient sync."]
    else:
        units = [f"{_ARTIFACT_UNIT} {mean} Comm includes gradient sync.", notes.traffic(group)]
    return ReportTable(
        f"{experiment.title} for {title(group.dataset)}",
        ["Method", *(column.heading for column in shown)],
        rows,
        [
            *units,
            notes.cluster(group),
            notes.data(group),
            *_legend(rows),
            *notes.disturbances(group),
            *notes.single_trial(group),
            *notes.approximations(group.rows),
            *notes.auto_choices(group),
            *notes.faster_link_rates(group),
            *notes.caveats(group),
        ],
        [group],
        f"{experiment.name}:{title(group.dataset)}",
    )


def _best_settings(group: Group) -> Iterator[ReportTable]:
    rows: list[tuple[str, list[CellValue | str]]] = []
    chosen, winners = best_rows(group), list[str]()
    shown = [column for metric in _metrics(chosen) for column in SCORE_COLUMNS[metric]]
    for row in chosen:
        conditions, setting = conditions_and_setting(row)
        label = ", ".join([*conditions, row.series]) + row.marked_label.removeprefix(row.label)
        scores = (replace(value_of(row, column), is_within_spread=False) for column in shown)
        rows.append((label, [", ".join(setting), *scores]))
        winners += winner_notes(row, label, group.source.logs)
    if chosen:
        metrics = " or ".join(METRICS[metric].title for metric in _metrics(chosen))
        is_complete = not any(row.problems for row in group.rows)
        yield ReportTable(
            f"{group.experiment.title} for {title(group.dataset)}: Best Settings",
            ["Method", "Setting", *(column.heading for column in shown)],
            rows,
            [
                notes.about_scores(_BEST_SETTING.format(metrics), [group]),
                *winners,
                *([] if is_complete else ["Some runs have no result; see the table above."]),
            ],
            name=f"{group.experiment.name}:{title(group.dataset)}:best",
        )


def _accuracy(groups: Sequence[Group]) -> ReportTable:
    values = [{row.label: value_of(row, g.column(ACCURACY)) for row in g.rows} for g in groups]
    units = {name: METRICS[name].title for name in (group.headline for group in groups)}
    if len(units) > 1:
        units = {g.dataset: f"{METRICS[g.headline].title} on {title(g.dataset)}" for g in groups}
    unit = "accuracy, as a fraction" if "accuracy" in units else ", ".join(units.values())
    labels = dict.fromkeys(label for by_label in values for label in by_label)
    disturbed = {row.label for group in groups for row in group.rows if row.is_disturbed}
    rows = [
        (
            label + DISTURBED_SUFFIX if label in disturbed else label,
            [by_label.get(label, CellValue(TrialValues())) for by_label in values],
        )
        for label in labels
    ]
    clusters = [notes.cluster(group) for group in groups]
    if len(set(clusters)) > 1:
        clusters = [f"{title(g.dataset)}: {text}" for g, text in zip(groups, clusters, strict=True)]
    return ReportTable(
        groups[0].experiment.title,
        ["Method", *(title(group.dataset) for group in groups)],
        rows,
        [
            notes.about_scores(_ACCURACY_UNIT.format(unit), groups),
            *(note for group in groups for note in notes.validation(group)),
            *dict.fromkeys(clusters),
            *map(notes.data, groups),
            *_legend(rows),
            *(note for group in groups for note in notes.disturbances(group)),
            *notes.approximations([row for group in groups for row in group.rows]),
            *(caveat for group in groups for caveat in notes.caveats(group)),
        ],
        groups,
        groups[0].experiment.name,
    )


def _legend(rows: Sequence[tuple[str, list[CellValue]]]) -> Iterator[str]:
    values = [value for _, cells in rows for value in cells]
    if any(value.sample.spread is not None for value in values):
        yield (
            f"Cells are the mean ± standard deviation of the trials. {_WITHIN_SPREAD} marks a "
            "difference from the first comparable row that may be chance, by its 95% interval."
        )
    if any(value.interval for value in values):
        yield "A speedup is the geometric mean of the trials' ratios, with its [95% interval]."
    if any(value.is_disturbed for value in values):
        yield (
            f"{_DISTURBED} marks a time or speedup from a disturbed run. It is no evidence that "
            "rows differ: run again on a quiet machine, with --fresh or --redo ROW."
        )
    if any(value.is_incomplete for value in values):
        yield f"{_INCOMPLETE} marks a figure from only some of the trials."
