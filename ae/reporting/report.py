"""Makes the report of a logs folder, and writes its files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from ae.comparison.collect import Group, collect
from ae.reporting.exports import FORMATS
from ae.results.manifest import safe_name
from ae.tables.cells import ReportTable, as_text, tables_of
from ae.tables.notes import one_line
from ae.tables.overview import Overview, make_overview, verdict_lines
from ae.tables.verdicts import Verdict, claims_as_text, claims_table, judge
from runners.base.files import atomic_writer

MAX_PLOTS = 90

_PAGE, _PLOTS = "report.html", "report_plots"


@dataclass(frozen=True)
class Report:
    groups: dict[str, list[Group]]
    """The groups of each experiment."""
    num_missing: int
    """The number of runs that failed, were not run, or left a damaged record."""
    problems: list[str]
    """Messages about unreadable files that belong to no single run."""

    @cached_property
    def tables(self) -> dict[str, list[ReportTable]]:
        return {name: tables_of(groups) for name, groups in self.groups.items()}

    @cached_property
    def texts(self) -> dict[str, str]:
        return {name: _log_text(tables) for name, tables in self.tables.items()}

    @cached_property
    def overview(self) -> Overview:
        return make_overview([table for tables in self.tables.values() for table in tables])

    @property
    def summary(self) -> str:
        """What the commands print: the tables, their notes, and the verdicts."""
        verdicts = verdict_lines(self.verdicts) if self.verdicts else ()
        return "\n".join([self.overview.text(), *verdicts])

    @cached_property
    def verdicts(self) -> list[Verdict]:
        groups = (group for of_experiment in self.groups.values() for group in of_experiment)
        return [verdict for group in groups for verdict in judge(group)]

    @cached_property
    def claims_text(self) -> str:
        return claims_as_text(claims_table(self.verdicts)) if self.verdicts else ""

    @property
    def log_files(self) -> dict[str, str]:
        """The tables and claims as text, by the name of their file."""
        texts = {f"{safe_name(name)}_results.log": text for name, text in self.texts.items()}
        if self.verdicts:
            texts["claims.log"] = self.claims_text
        return texts

    def write(
        self, folder: Path, formats: Sequence[str] = (), max_plots: int = MAX_PLOTS
    ) -> list[Path]:
        """Write all files and return their paths. Tables go first, in case a plot fails."""
        texts = self.log_files
        for export in (FORMATS[name] for name in formats):
            for name, tables in self.tables.items():
                texts[f"{safe_name(name)}_results.{export.suffix}"] = export.results(tables)
            if self.verdicts:
                texts[f"claims.{export.suffix}"] = export.claims(self.verdicts)
        paths = [_write_with_backup(folder / name, text) for name, text in texts.items()]
        return paths + self._write_page(folder, max_plots)

    def _write_page(self, folder: Path, max_plots: int) -> list[Path]:
        from ae.reporting.page import render_page  # jinja2 and matplotlib are slow to import.
        from ae.reporting.plots import draw_plots

        groups = [group for of_experiment in self.groups.values() for group in of_experiment]
        plots, num_left_out = draw_plots(groups, max_plots)
        for name, plot in plots.items():
            _write_with_backup(folder / _PLOTS / f"{name}.png", plot.png)
            _write_with_backup(folder / _PLOTS / f"{name}.pdf", plot.pdf)
        page = render_page(
            self.overview, self.verdicts, plots.values(), num_left_out, self.problems
        )
        return [_write_with_backup(folder / _PAGE, page), *([folder / _PLOTS] if plots else [])]


def make_report(logs: Path) -> Report:
    problems: list[str] = []
    found = collect(logs, problems)
    groups = defaultdict(list)
    for group in found:
        groups[group.experiment.name].append(group)
    # A failed `halograph train` beside a sweep is shown, but does not fail the sweep's report.
    counted = [group for group in found if group.source.kind != "runs"] or found
    num_missing = sum(len(row.problems) for group in counted for row in group.rows)
    return Report(dict(groups), num_missing, problems)


def _log_text(tables: Sequence[ReportTable]) -> str:
    """Join an experiment's tables. The notes that all of them have stand once, at the end."""
    first, *others = tables
    shared = [note for note in first.notes if others and all(note in t.notes for t in others)]
    texts = [
        as_text(replace(table, notes=[note for note in table.notes if note not in shared]))
        for table in tables
    ]
    ending = ["For all tables:", *map(one_line, shared), ""] if shared else []
    return "\n".join([*texts, *ending])


def _write_with_backup(path: Path, content: str | bytes) -> Path:
    """Write `content` to `path`. An existing file that differs is first renamed to `NAME.N`."""
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        if path.is_file() and path.read_bytes() == data:
            return path
        backups = (path.with_name(f"{path.name}.{number}") for number in count(1))
        path.rename(next(backup for backup in backups if not backup.exists()))
    with atomic_writer(path) as file:
        file.write(data)
    return path
