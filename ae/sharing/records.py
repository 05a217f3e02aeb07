"""Copying the records behind a report into a logs folder that stands on its own."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from ae.comparison.collect import collect
from ae.results.artifact_logs import summaries
from ae.results.manifest import MANIFEST_NAME, REUSED, Manifest, find_sweeps
from ae.results.run import describe_damage
from ae.results.sources import LogSource
from ae.sharing.archive import put
from ae.sharing.started import STARTED_NAME, Started, read_started
from ae.sharing.withholding import Secrets, withheld
from runners.base.errors import UserError
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.user_code.reading import Sources

_RESTORE = "Restore that file, or move it away and run again."


class _Files(BaseModel):
    """The settings of a record that a bundle reads, and a report does not check."""

    dataset: str = ""
    model: str = ""
    method: str = ""
    policy: str | None = None
    model_source: Sources | None = None
    method_source: Sources | None = None
    policy_source: str | None = None
    command_files: dict[str, str] | None = None


class _Config(BaseModel):
    """What a bundle rewrites in a sweep's stored config."""

    hosts: list[dict[str, Any]]
    experiments: dict[str, dict[str, Any]] = {}


def _checked_record(path: Path) -> RunRecord:
    record = read_record(path)
    try:
        _Files.model_validate(record.spec)
    except ValidationError as error:
        raise UserError(f"{describe_damage(path, error)} {_RESTORE}") from None
    return record


@dataclass(frozen=True)
class Sweep:
    folder: Path
    manifest: Manifest
    started: Started | None

    def __post_init__(self) -> None:
        if self.started:
            try:
                hosts = _Config.model_validate(self.started.config).hosts
            except ValidationError as error:
                damage = describe_damage(self.folder / STARTED_NAME, error)
                raise UserError(f"{damage} {_RESTORE}") from None
            if len(hosts) != len(self.manifest.conditions.get("workers", ())):
                raise UserError(
                    f"{self.folder / STARTED_NAME} is damaged: its hosts are not those of "
                    f"{MANIFEST_NAME}. {_RESTORE}"
                )

    @cached_property
    def records(self) -> list[RunRecord | None]:
        """Each cell's record, or None if it has none."""
        paths = (RunFiles(self.folder / cell.folder).result for cell in self.manifest.cells)
        return [_checked_record(path) if path.exists() else None for path in paths]


@dataclass(frozen=True)
class Logs:
    """What the report of a logs folder shows."""

    sweeps: Sequence[Sweep]
    """Oldest first."""
    lone_runs: Sequence[Path]
    artifact_files: Sequence[Path]

    def records(self) -> list[RunRecord]:
        lone = [_checked_record(RunFiles(folder).result) for folder in self.lone_runs]
        return [own for sweep in self.sweeps for own in sweep.records if own] + lone


def shown_logs(logs: Path) -> Logs:
    """Find what the report of `logs` shows. Damage, or the lack of any result, is refused."""
    problems: list[str] = []
    groups = collect(logs, problems)
    runs = [run for group in groups for row in group.rows for run in row.trials.values()]
    problems += [str(run.problem) for run in runs if run.status == "damaged"]
    if problems:
        raise UserError(f"{problems[0]} {_RESTORE}")
    if not any(group.runs() for group in groups):
        raise UserError(f"No run in {logs} has finished, so there is nothing to bundle.")
    sources: list[LogSource] = [group.source for group in groups]
    shown = {(source.id, source.created) for source in sources}
    sweeps = [
        Sweep(folder, manifest, read_started(folder))
        for folder, manifest in reversed(find_sweeps(logs, problems))
        if (manifest.id, manifest.created) in shown
    ]
    lone = [
        run.path.parent
        for group in groups
        if group.source.kind == "runs"
        for row in group.rows
        for run in row.trials.values()
    ]
    return Logs(sweeps, lone, summaries(logs))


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
        parts = Path(os.path.relpath(sweep.folder / folder, sweep.folder)).parts
        inside = [withheld(part, secrets) for part in parts if part != os.pardir]
        name = Path(*inside) if len(inside) == len(parts) else Path(REUSED, *inside)
        _copy_run(sweep.folder / folder, target / name, secrets)
        return name.as_posix()

    manifest = sweep.manifest.model_copy(deep=True)
    for cell in manifest.cells:
        cell.folder, cell.attempts = copy(cell.folder), list(map(copy, cell.attempts))
    put(target / MANIFEST_NAME, _as_json(manifest.model_dump(), secrets))
    if sweep.started:
        started = sweep.started.model_dump(exclude={"place"})
        started["command_texts"] |= _reused_command_texts(sweep)
        put(target / STARTED_NAME, _as_json(started, secrets))


def _reused_command_texts(sweep: Sweep) -> dict[str, str]:
    """Return the commands' files of reused runs, which `--redo` keeps even after an edit."""
    texts: dict[str, str] = {}
    for cell, record in zip(sweep.manifest.cells, sweep.records, strict=True):
        hashes = record and (record.spec.get("command_files") or {}).values()
        earlier = Path(*Path(cell.folder).parts[:2])
        if hashes and os.pardir in earlier.parts and (own := read_started(sweep.folder / earlier)):
            texts |= {key: text for key, text in own.command_texts.items() if key in hashes}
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
        raise UserError(f"{path} is damaged: {error}. Restore it, or move it away.") from None
    is_clean = not secrets or withheld(value, secrets) == value
    put(target, content if is_clean else _as_json(value, secrets))


def _as_json(value: object, secrets: Secrets) -> str:
    return json.dumps(withheld(value, secrets), indent=1) + "\n"
