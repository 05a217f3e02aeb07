"""What earlier sweeps in a logs folder offer a planned run: a result, checkpoints, or its time."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ae.experiments.run_specs import PlannedRun
from ae.results.manifest import SweepCell, find_sweeps
from runners.base.errors import UserError
from runners.formats.fingerprint import Code, changed_parts
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.formats.run_folder import is_claimed
from runners.settings.spec import RunSpec, needed_device


@dataclass(frozen=True)
class EarlierRun:
    folder: Path
    attempts: list[Path]
    """The folders of its other attempts."""
    record: RunRecord | None
    """None unless it finished."""
    changed: list[str]
    """The parts of the code that have changed since."""


class History:
    """The cells of all sweeps in a logs folder, newest first."""

    def __init__(self, logs: Path) -> None:
        self._by_key: dict[str, list[tuple[Path, SweepCell]]] = defaultdict(list)
        self._by_row: dict[tuple[str, str, str], list[tuple[Path, SweepCell]]] = defaultdict(list)
        for sweep, manifest in find_sweeps(logs, problems=[]):
            for cell in manifest.cells:
                if cell.key is not None:
                    self._by_key[cell.key].append((sweep, cell))
                    self._by_row[cell.experiment, cell.dataset, cell.row].append((sweep, cell))

    def same_runs(self, key: str, code: Code) -> list[EarlierRun]:
        """Return the runs with the same settings, data and cluster, whatever their code."""
        return list(_read(self._by_key[key], code))

    def last_of_row(
        self, run: PlannedRun, code: Code, trial: int | None = None
    ) -> EarlierRun | None:
        """Return the newest finished run of the same row of a table, whatever its settings. With a
        `trial`, only that one counts."""
        cells = self._by_row[run.experiment, run.spec.dataset, run.row]
        cells = [(sweep, cell) for sweep, cell in cells if trial in (None, cell.trial)]
        return next((earlier for earlier in _read(cells, code) if earlier.record), None)


def _read(cells: Sequence[tuple[Path, SweepCell]], code: Code) -> Iterator[EarlierRun]:
    """Yield each cell's run once, except those whose code is unknown."""
    seen = set()
    for sweep, cell in cells:
        folder = Path(os.path.normpath(sweep / cell.folder))
        others = [Path(os.path.normpath(sweep / attempt)) for attempt in cell.attempts]
        if folder in seen:
            continue
        seen.add(folder)
        record = None
        with suppress(UserError):
            record = read_record(RunFiles(folder).result)
        finished = record if record is not None and record.status == "ok" else None
        if before := finished.code if finished else cell.code:
            yield EarlierRun(folder, others, finished, changed_parts(before, code))


def finished_run(
    earlier: Sequence[EarlierRun], spec: RunSpec, has_gpus: bool | None
) -> EarlierRun | None:
    """Return the newest run that finished on the kind of device that `spec` will use. One with
    today's code comes before all others."""
    wanted = needed_device(spec.device, spec.backend)
    on_gpu = has_gpus if wanted == "auto" else wanted == "cuda"
    for run in sorted(earlier, key=lambda run: bool(run.changed)):
        if run.record is not None:
            had_gpu = any(device != "cpu" for device in run.record.environment.get("devices", ()))
            if on_gpu in (None, had_gpu):
                return run
    return None


def inherit_checkpoints(earlier: Sequence[EarlierRun], files: RunFiles) -> bool:
    """Copy the checkpoints of an earlier run of the same code. Return whether there were any."""
    for old in (RunFiles(run.folder) for run in earlier if not run.changed):
        if old.has_checkpoints() and not is_claimed(old):
            files.checkpoints.mkdir(parents=True)
            if old.remote_name.exists():
                shutil.copy(old.remote_name, files.remote_name)
            for checkpoint in old.saved_checkpoints():
                shutil.copy(checkpoint, files.checkpoints)
            return True
    return False


def seconds_per_epoch(run: EarlierRun | None) -> float | None:
    if run and run.record and run.record.epoch_seconds:
        return fmean(run.record.epoch_seconds)
    return None
