"""Two sweeps side by side: a table for each experiment and dataset, and what differs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ae.comparison.collect import Row, collect
from ae.comparison.intervals import FIRST_TRIALS, Paired
from ae.experiments.columns import ACCURACY, EPOCH, TRAFFIC, ReportColumn, for_headline
from ae.results.manifest import find_sweeps
from ae.results.run import RunSummary
from ae.sharing.differences import Facts, describe_differences
from ae.sharing.started import read_start
from ae.tables.cells import ReportTable, as_text
from ae.tables.notes import evidence, listed, one_line
from runners.base.errors import UserError
from runners.datasets.named.names import title
from runners.settings.metrics import METRICS

_HEADINGS = [
    *("Method", "A (ms)", "B (ms)", "Speedup of B", "B is"),
    *("A (MB)", "B (MB)", "B / A", "A {}", "B {}", "B - A"),
]
_LEGEND = (
    "Times and traffic between servers are per epoch, and means of the trials. Brackets give the "
    "95% interval over the trials that both have. ! marks the time of a disturbed run.",
    f"B is faster or slower only if that interval says so, which takes several trials (--trials "
    f"{FIRST_TRIALS}). It does not cover a lasting change of the machine between the sweeps.",
)

TableKey = tuple[str, str]
"""An experiment, and the title of a dataset, which is the same wherever its files lie."""


@dataclass(frozen=True)
class _Side:
    folder: Path
    rows: dict[TableKey, dict[str, Row]]
    versions: Facts


def compare_sweeps(first: Path, second: Path) -> str:
    """Compare two sweeps' folders. A logs folder stands for its newest sweep."""
    a, b = _read_side(first), _read_side(second)
    parts = [_lines(f"A: {a.folder}", f"B: {b.folder}")]
    compared = {}
    for place in a.rows | b.rows:
        ours, theirs = a.rows.get(place, {}), b.rows.get(place, {})
        pairs = {label: (ours.get(label), theirs.get(label)) for label in ours | theirs}
        runs_of_place = (row.first for row in (*ours.values(), *theirs.values()) if row.first)
        headline = next((run.headline for run in runs_of_place), "accuracy")
        headings = [heading.format(METRICS[headline].title) for heading in _HEADINGS]
        score = for_headline(ACCURACY, headline)
        rows = [(label, _cells(*pair, score)) for label, pair in pairs.items()]
        notes = [note for label, pair in pairs.items() for note in _notes(label, *pair)]
        parts.append(as_text(ReportTable(" for ".join(place), headings, rows, notes)))
        for label, (row_a, row_b) in pairs.items():
            if row_a and row_b and (runs := _run_pairs(row_a, row_b)):
                compared[" ".join([*place, label])] = runs
    parts.append(_lines(*_LEGEND))
    if not compared:
        return "\n".join([*parts, "No row has a result in both sweeps, so nothing is compared.\n"])
    return "\n".join([*parts, _lines(*describe_differences(compared, (a.versions, b.versions)))])


def _lines(*lines: str) -> str:
    return "".join(f"{one_line(line)}\n" for line in lines)


def _read_side(path: Path) -> _Side:
    problems: list[str] = []
    sweeps = find_sweeps(path, problems)
    if problems:  # The damaged sweep may be the newest.
        raise UserError(f"{problems[0]} Restore it, or name the folder of another sweep.")
    if not sweeps:
        raise UserError(f"There is no sweep in {path}. Name a sweep's folder, or a logs folder.")
    folder = sweeps[0][0]
    groups = collect(folder, problems)
    counts = Counter((group.experiment.name, title(group.dataset)) for group in groups)
    rows = {}
    for group in groups:
        place = group.experiment.name, title(group.dataset)
        place = place if counts[place] == 1 else (group.experiment.name, group.dataset)
        rows[place] = {row.label: row for row in group.rows}
    start = read_start(folder)
    return _Side(folder, rows, start.versions if start else {})


def _run_pairs(a: Row, b: Row) -> list[tuple[RunSummary, RunSummary]]:
    """Pair the runs by trial, or else take the first of each."""
    pairs = [(run, b.runs[trial]) for trial, run in a.runs.items() if trial in b.runs]
    return pairs or ([(a.first, b.first)] if a.first and b.first else [])


def _cells(a: Row | None, b: Row | None, score: ReportColumn) -> list[str]:
    def both(column: ReportColumn, decimals: int) -> Iterator[str]:
        for row in (a, b):
            mean = row.sample(column).mean if row else None
            mark = " !" if row and row.is_disturbed and column.is_timed else ""
            yield "n/a" if mean is None else f"{mean:.{decimals}f}{mark}"

    speedup = ratio = gain = "n/a"
    finding = "only in A" if b is None else "only in B"
    if a and b and _precisions(a, b):
        finding = "not compared"
    elif a and b:
        speedup, finding = _judge_time(a, b)
        if traffic := a.paired(b, TRAFFIC):
            ratio = f"{traffic.estimate:.2f}"
        gain = _with_interval(b.paired(a, score), "+.4f")
    times = [*both(EPOCH, 1), speedup, finding]
    return [*times, *both(TRAFFIC, 2), ratio, *both(score, 4), gain]


def _precisions(a: Row, b: Row) -> str | None:
    """Name the two rows' precisions if they differ, which forbids any comparison."""
    if a.first and b.first and a.first.setting("dtype") != b.first.setting("dtype"):
        return f"{a.first.setting('dtype')} in A, {b.first.setting('dtype')} in B"
    return None


def _judge_time(a: Row, b: Row) -> tuple[str, str]:
    """Return B's speedup and what it shows. A run that both sweeps share is no evidence."""
    shared = _shared_trials(a, b)
    unshared = {trial: run for trial, run in b.trials.items() if trial not in shared}
    speedup = replace(b, trials=unshared).paired(a, EPOCH)
    if speedup is None:
        return "n/a", "the same runs" if shared else "not measured"
    if a.is_disturbed or b.is_disturbed:
        return "disturbed", "inconclusive"
    finding = "faster" if speedup.estimate > 1 else "slower"
    return _with_interval(speedup, ".2f"), finding if speedup.shows_difference else "inconclusive"


def _shared_trials(a: Row, b: Row) -> set[int]:
    trials = a.runs.keys() & b.runs.keys()
    return {trial for trial in trials if a.runs[trial].path.samefile(b.runs[trial].path)}


def _with_interval(paired: Paired | None, form: str) -> str:
    if paired is None:
        return "n/a"
    ends = ", ".join(format(end, form) for end in paired.interval or ())
    estimate = format(paired.estimate, form)
    return f"{estimate} [{ends}]" if ends else estimate


def _notes(label: str, a: Row | None, b: Row | None) -> Iterator[str]:
    for side, row in (("A", a), ("B", b)):
        if row and row.is_disturbed:
            yield f"Disturbed: {label} in {side}. {evidence(row)}".rstrip()
        if row and row.problems:
            share = f"{len(row.problems)} of {len(row.trials)} trials"
            yield f"No result for {share} of {label} in {side}: {listed(row.problems, '; ')}"
    if not (a and b):
        return
    if precisions := _precisions(a, b):
        yield f"{label} is not compared, since its --dtype is {precisions}."
    if len(a.trials) != len(b.trials):
        yield f"Trials of {label}: {len(a.trials)} in A, {len(b.trials)} in B."
    num_shared = len(_shared_trials(a, b))
    if 0 < num_shared < len(a.runs.keys() & b.runs.keys()):
        yield f"The speedup of {label} leaves out the runs that both sweeps share: {num_shared}."
