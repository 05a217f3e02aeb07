"""Gathering the records that a report shows."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ae.manifest import Cell, find_sweeps
from runners.errors import UserError
from runners.records import RunFiles, RunRecord, read_record


@dataclass
class Row:
    records: list[RunRecord] = field(default_factory=list)
    """Of the trials that finished."""
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Group:
    """One experiment on one dataset. All of it comes from one sweep, so its rows compare."""

    experiment: str
    dataset: str
    sweep: str
    conditions: dict[str, Any]
    rows: dict[str, Row]

    def records(self) -> list[RunRecord]:
        return [record for row in self.rows.values() for record in row.records]


def collect(logs: Path, problems: list[str]) -> list[Group]:
    """All of the newest sweep, and from older ones any other dataset that has results."""
    sweeps = find_sweeps(logs, problems)
    if not sweeps:
        found = " ".join(problems) or f"There is no sweep in {logs}."
        raise UserError(f"{found} Run `sh run_ae.sh` first, or name the logs folder.")
    groups: dict[tuple[str, str], Group] = {}
    for age, (folder, manifest) in enumerate(sweeps):
        cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)
        for cell in manifest.cells:
            cells[cell.experiment, cell.dataset].append(cell)
        for key in (key for key in cells if key not in groups):
            group = Group(*key, manifest.id, manifest.conditions, _rows(folder, cells[key]))
            if age == 0 or group.records():
                groups[key] = group
    return list(groups.values())


def _rows(sweep: Path, cells: list[Cell]) -> dict[str, Row]:
    rows: dict[str, Row] = defaultdict(Row)
    for cell in cells:
        path, row = RunFiles(sweep / cell.folder).result, rows[cell.row]
        if not path.exists():
            row.problems.append("not run, or still running")
            continue
        try:
            record = read_record(path)
        except UserError as error:
            row.problems.append(str(error))
            continue
        if record.status == "ok":
            row.records.append(record)
        else:
            row.problems.append(f"{record.status}: {(record.error or '').partition(chr(10))[0]}")
    return dict(rows)
