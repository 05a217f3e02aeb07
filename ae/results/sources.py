"""Finding what a logs folder holds: sweeps, runs of `halograph train`, and the artifact's logs."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from ae.results.artifact_logs import read_summaries, summaries
from ae.results.manifest import MANIFEST_NAME, SweepCell, find_sweeps, read_flags
from ae.results.run import Environment, RunSummary, describe_damage, read_run
from runners.base.errors import UserError
from runners.formats.records import RunFiles

LONE_RUNS = "train"
"""The experiment name under which runs that belong to no sweep are shown."""


@dataclass(frozen=True)
class LogSource:
    """A sweep, the artifact's logs, or the runs that belong to no sweep."""

    kind: Literal["sweep", "artifact", "runs"]
    id: str
    created: float
    cells: list[SweepCell]
    read: Callable[[SweepCell], RunSummary]
    conditions: Environment = field(default_factory=Environment)
    titles: dict[str, str] = field(default_factory=dict)
    claims: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    logs: Path = Path()
    """The folder that holds a sweep."""
    flags: dict[str, list[str]] = field(default_factory=dict)
    """The words of each flag that a sweep was started with, by the parameter's name."""


def find_sources(logs: Path, problems: list[str]) -> list[LogSource]:
    """List the sources newest first, and lone runs last. Damage is added to `problems`."""
    sources = [*_sweeps(logs, problems), *_artifact(logs, problems)]
    sources = [*sorted(sources, key=lambda source: -source.created), *_lone_runs(logs)]
    if not sources:
        found = " ".join(problems) or f"There is no sweep or run in {logs}."
        raise UserError(f"{found} Run `sh run_ae.sh` first, or name the logs folder.")
    return sources


def _sweeps(logs: Path, problems: list[str]) -> Iterator[LogSource]:
    for folder, sweep in find_sweeps(logs, problems):
        try:
            conditions = Environment.model_validate(sweep.conditions)
        except ValidationError as error:
            problems.append(describe_damage(folder, error))
            conditions = Environment()
        yield LogSource(
            kind="sweep",
            id=sweep.id,
            created=sweep.created,
            cells=sweep.cells,
            read=partial(_read_cell, folder),
            conditions=conditions,
            titles=sweep.titles,
            claims=sweep.claims,
            logs=folder / os.pardir,
            flags=read_flags(folder),
        )


def _read_cell(sweep_folder: Path, cell: SweepCell) -> RunSummary:
    run = read_run(RunFiles(sweep_folder / cell.folder).result)
    return replace(run, num_attempts=1 + len(cell.attempts), reused_from=cell.reused_from)


def _artifact(logs: Path, problems: list[str]) -> Iterator[LogSource]:
    if found := read_summaries(logs, problems):
        runs = {(cell.folder, cell.dataset): run for cell, run in found}
        created = max(path.lstat().st_mtime for path in summaries(logs))
        cells = [cell for cell, _ in found]
        yield LogSource(
            "artifact", "artifact", created, cells, lambda cell: runs[cell.folder, cell.dataset]
        )


def _lone_runs(logs: Path) -> Iterator[LogSource]:
    if (logs / MANIFEST_NAME).exists():
        return
    name = RunFiles(logs).result.name
    paths = list(logs.glob(name)) or sorted(logs.glob(f"*/{name}"))
    runs = {path.parent.resolve().name: read_run(path) for path in paths}
    cells = [
        SweepCell(
            experiment=LONE_RUNS,
            dataset=str(run.spec.get("dataset") or "unknown data"),
            row=f"{folder}: {run.spec['method']}" if "method" in run.spec else folder,
            trial=0,
            folder=folder,
            key=None,
        )
        for folder, run in runs.items()
    ]
    if cells:
        yield LogSource("runs", "", 0, cells, lambda cell: runs[cell.folder])
