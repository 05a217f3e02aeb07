"""Several tables shown together, on a terminal or a page, with each thing said once."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ae.comparison.collect import Group
from ae.tables import notes
from ae.tables.cells import ReportTable, as_text, with_true_units
from ae.tables.notes import one_line
from ae.tables.verdicts import Verdict, settling_commands
from runners.datasets.named.names import title

LINE_WIDTH = 120
_MOST_LINES_UNDER_A_TABLE = 3


@dataclass(frozen=True)
class Overview:
    tables: list[ReportTable]
    """Each has only the few notes that give its own figures."""
    remarks: list[str]
    """All other notes. One that is not about every table begins with those that it is about."""
    warnings: list[str]

    def text(self) -> str:
        tables = [
            as_text(replace(table, notes=[line for note in table.notes for line in wrapped(note)]))
            for table in self.tables
        ]
        lines = (line for note in (*self.remarks, *self.warnings) for line in wrapped(note))
        return "\n".join([*tables, *lines]) + "\n"


def wrapped(text: str) -> list[str]:
    """Break `text` into lines between words. A command stays whole, so that it can be copied."""
    if "halograph train -" in text:
        return [one_line(text)]
    return textwrap.wrap(
        one_line(text),
        LINE_WIDTH,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def make_overview(full_tables: Sequence[ReportTable]) -> Overview:
    """Sort the tables' notes. None is dropped, but disturbed runs get one warning for all."""
    tables = list(map(with_true_units, full_tables))
    places: dict[str, list[ReportTable]] = defaultdict(list)
    warnings: dict[str, list[ReportTable]] = defaultdict(list)
    shortened, said = [], set[str]()
    for table in tables:
        kept: list[str] = []
        figures = [note for group in table.groups for note in _figures(group, table)]
        for note in (note for note in figures if note not in said):
            if sum(len(wrapped(each)) for each in (*kept, note)) <= _MOST_LINES_UNDER_A_TABLE:
                kept.append(note)
            else:
                places[note].append(table)
        said.update(notes.size(group) for group in table.groups)
        shortened.append(replace(table, notes=kept))
        caveats = [note for group in table.groups for note in notes.caveats(group)]
        for note in dict.fromkeys(_general_notes(table)):
            if note not in figures:
                (warnings if note in caveats else places)[note].append(table)
    by_scope = defaultdict(list)
    for note, about in places.items():
        by_scope[_scope(about, tables)].append(note)
    scopes = sorted(by_scope, key=bool)
    groups = [group for table in tables for group in table.groups]
    return Overview(
        shortened,
        [scope + note for scope in scopes for note in by_scope[scope]],
        [
            *_disturbance(groups),
            *(_scope(about, tables) + note for note, about in warnings.items()),
        ],
    )


def _figures(group: Group, table: ReportTable) -> list[str]:
    """Return the notes that give figures of this group alone."""
    found = [
        notes.traffic(group),
        *notes.validation(group),
        *notes.target(group),
        *notes.auto_choices(group),
        *notes.faster_link_rates(group),
    ]
    return [*filter(None, [notes.size(group)]), *(note for note in found if note in table.notes)]


def _general_notes(table: ReportTable) -> Iterator[str]:
    """Yield the table's notes, with the long ones taken apart, since tables share some parts."""
    parts: dict[str, list[str]] = {}
    for group in table.groups:
        parts[notes.cluster(group)] = notes.cluster_facts(group)
        parts[notes.data(group)] = notes.data_conditions(group)
        parts |= {note: [] for note in notes.disturbances(group)}
        if len({tuple(notes.data_conditions(other)) for other in table.groups}) > 1:
            parts[notes.data(group)] = [notes.data(group)]
    for note in table.notes:
        yield from parts.get(note, [note])


def _scope(about: Sequence[ReportTable], tables: Sequence[ReportTable]) -> str:
    """Name the tables `about`, by their experiment where they are all of its tables."""
    if len(about) == len(tables):
        return ""
    partly = {table.experiment for table in tables if not any(table is each for each in about)}
    names = (
        table.name.replace(":", " on ", 1) if table.experiment in partly else table.experiment
        for table in about
    )
    return f"[{', '.join(dict.fromkeys(names))}] "


def _disturbance(groups: Sequence[Group]) -> Iterator[str]:
    runs = [run for group in groups for run in group.runs()]
    if num_disturbed := sum(bool(run.disturbed) for run in runs):
        first = next(note for group in groups for note in notes.disturbances(group))
        yield (
            f"Warning: {num_disturbed} of {len(runs)} runs were disturbed, and their rows are "
            f"marked. The first: {first.removeprefix('Disturbed: ')}"
        )


def verdict_lines(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """Give each claim's verdicts on all datasets in a sentence, and what would settle the rest."""
    counts = Counter(verdict.status for verdict in verdicts)
    yield f"Verdicts: {', '.join(f'{status}: {count}' for status, count in counts.items())}."
    claims: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for verdict in verdicts:
        is_judged = verdict.status in ("holds", "does not hold")
        figure = verdict.reason if verdict.status == "not measured" else verdict.measured
        if is_judged and verdict.claim.paper and verdict.paired and verdict.paired.is_ratio:
            figure = f"{verdict.paired.estimate:.2f}×"
        claim = f"{verdict.group.experiment.name}, {verdict.claim.text}"
        claims[claim][verdict.status].append(f"{title(verdict.group.dataset)} ({figure})")
    for claim, found in claims.items():
        parts = (f"{status} on {', '.join(datasets)}" for status, datasets in found.items())
        yield from wrapped(f"{claim}: {'; '.join(parts)}.")
    for text, command in settling_commands(verdicts):
        yield from (text, f"  {command}")
