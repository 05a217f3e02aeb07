"""Copying the records behind a report into a logs folder that stands on its own."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from ae.comparison.collect import collect
from ae.results.artifact_logs import summaries
from ae.results.manifest import MANIFEST_NAME, REUSED, STARTED_NAME, Manifest, find_sweeps
from ae.results.run import describe_damage
from ae.sharing.archive import put
from ae.sharing.started import SweepStart, read_start
from ae.sharing.withholding import Secrets, withheld
from runners.base.errors import UserError
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.settings.spec import RunSpec

_RESTORE = "Restore that file, or move it away and run again."


class StoredRun(NamedTuple):
    record: RunRecord
    spec: RunSpec | None
    """None for a failed run whose record lacks its settings."""


@dataclass(frozen=True)
class Sweep:
    folder: Path
    manifest: Manifest
    start: SweepStart | None
    runs: dict[str, StoredRun]
    """The runs that have a record, by their cell's folder."""


@dataclass(frozen=True)
class Logs:
    """What the report of a logs folder shows. Sweeps are oldest first."""

    sweeps: list[Sweep]
    lone_runs: dict[Path, StoredRun]
    artifact_files: list[Path]

    @property
    def runs(self) -> list[StoredRun]:
        in_sweeps = [run for sweep in self.sweeps for run in sweep.runs.values()]
        return [*in_sweeps, *self.lone_runs.values()]

    @property
    def starts(self) -> list[SweepStart]:
        return [sweep.start for sweep in self.sweeps if sweep.start]

    @property
    def variables(self) -> list[str]:
        return [name for start in self.starts for name in start.variables]


def shown_logs(logs: Path) -> Logs:
    """Find what the report of `logs` shows. Damage, or the lack of any result, is refused."""
    problems: list[str] = []
    groups = collect(logs, problems)
    trials = [(group, run) for group in groups for run in group.trials()]
    problems += [str(run.problem) for _, run in trials if run.status == "damaged"]
    if problems:
        raise UserError(f"{problems[0]} {_RESTORE}")
    if not any(group.runs() for group in groups):
        raise UserError(f"No run in {logs} has finished, so there is nothing to bundle.")
    shown = {(group.source.id, group.source.created) for group in groups}
    sweeps = []
    for folder, manifest in reversed(find_sweeps(logs, problems)):
        if (manifest.id, manifest.created) in shown:
            paths = {cell.folder: RunFiles(folder / cell.folder).result for cell in manifest.cells}
            runs = {name: _read_run(path) for name, path in paths.items() if path.exists()}
            sweeps.append(Sweep(folder, manifest, read_start(folder), runs))
    lone = [run.path for group, run in trials if group.source.kind == "runs"]
    return Logs(sweeps, {path.parent: _read_run(path) for path in lone}, summaries(logs))


def _read_run(path: Path) -> StoredRun:
    record = read_record(path)
    try:
        return StoredRun(record, RunSpec.model_validate(record.spec))
    except ValidationError as error:
        if record.status == "ok":
            raise UserError(f"{describe_damage(path, error)} {_RESTORE}") from None
        return StoredRun(record, None)


def copy_logs(logs: Logs, target: Path, secrets: Secrets) -> None:
    for sweep in logs.sweeps:
        _copy_sweep(sweep, target / sweep.folder.resolve().name, secrets)
    for folder in logs.lone_runs:
        _copy_run(folder, target / folder.resolve().name, secrets)
    for path in logs.artifact_files:
        copy = target / path.parent.name / path.name
        _copy_json(path, copy, secrets)
        shutil.copystat(path, copy)  # A report orders them among the sweeps by their times.


def _copy_sweep(sweep: Sweep, target: Path, secrets: Secrets) -> None:
    def copy(folder: str) -> str:
        """Copy a run, and return its new folder. One of an earlier sweep goes under `REUSED`."""
        parts = Path(os.path.relpath(sweep.folder / folder, sweep.folder)).parts
        inside = [withheld(part, secrets) for part in parts if part != os.pardir]
        name = Path(REUSED, *inside) if os.pardir in parts else Path(*inside)
        _copy_run(sweep.folder / folder, target / name, secrets)
        return name.as_posix()

    manifest = sweep.manifest.model_copy(deep=True)
    for cell in manifest.cells:
        cell.folder = copy(cell.folder)
        cell.attempts = [copy(attempt) for attempt in cell.attempts]
    put(target / MANIFEST_NAME, _as_json(manifest.model_dump(), secrets))
    if sweep.start:
        start = sweep.start.model_dump(exclude={"place"})
        start["command_texts"] |= _reused_command_texts(sweep)
        put(target / STARTED_NAME, _as_json(start, secrets))


def _reused_command_texts(sweep: Sweep) -> dict[str, str]:
    """Return the commands' files of reused runs, which `--redo` keeps even after an edit."""
    texts: dict[str, str] = {}
    for folder, (_, spec) in sweep.runs.items():
        if spec and spec.command_files and folder.startswith(os.pardir):
            earlier = read_start(sweep.folder.joinpath(*Path(folder).parts[:2]))
            stored = earlier.command_texts if earlier else {}
            texts |= {key: stored[key] for key in spec.command_files.values() if key in stored}
    return texts


def _copy_run(folder: Path, target: Path, secrets: Secrets) -> None:
    files = RunFiles(folder)
    for path in (files.result, files.timeline):
        if path.exists():
            _copy_json(path, target / path.name, secrets)


def _copy_json(path: Path, target: Path, secrets: Secrets) -> None:
    """Copy a file byte for byte, unless it holds a secret."""
    content = path.read_bytes()
    try:
        value = json.loads(content)
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. {_RESTORE}") from None
    is_clean = not secrets or withheld(value, secrets) == value
    put(target, content if is_clean else _as_json(value, secrets))


def _as_json(value: object, secrets: Secrets) -> str:
    return json.dumps(withheld(value, secrets), indent=1) + "\n"
