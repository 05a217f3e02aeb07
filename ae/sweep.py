"""From planned runs to tasks, leaving out those that are finished; and running the tasks."""

import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ae.display import Display
from ae.execution import Task, record_failure, run_task
from ae.manifest import Cell, Manifest, find_sweeps
from ae.planning import PlannedRun
from ae.site import Site
from ae.staging import Stager
from launcher.errors import LaunchError
from runners.datasets.names import title
from runners.errors import UserError, describe_os_error
from runners.files import digest
from runners.records import RunFiles, RunRecord, read_record
from runners.run_folder import is_claimed


@dataclass(frozen=True)
class SweepOptions:
    fresh: bool = False
    """Repeat runs that an earlier sweep finished, and ignore its checkpoints."""
    retries: int = 0


def prepare_sweep(
    site: Site, runs: Sequence[PlannedRun], folder: Path, options: SweepOptions, display: Display
) -> tuple[list[Task], int]:
    """Stage all data and write the manifest. Returns what is left to run, and how many cannot.

    Staging comes first so that a bad dataset shows at once, not in the middle of the night.
    """
    earlier = {} if options.fresh else _earlier_folders(folder.parent)
    stager, names = Stager(site, display), _folder_names(runs)
    cells, tasks, errors = [], [], []
    for run in runs:
        out = folder / run.experiment / names[run.spec.dataset] / f"{_safe(run.row)}-{run.trial}"
        key = None
        try:
            staged = stager.stage(run.spec, run.workers)
        except (UserError, LaunchError) as error:
            if str(error) not in errors:
                display.complain(f"Error: {error}")
            errors.append(str(error))
            record_failure(site, RunFiles(out), run.spec, "failed", str(error))
        else:
            cluster = site.conditions() | {"workers": run.workers}
            key = digest([run.spec.computation(), staged.data[0].split, cluster])
            if finished := next(filter(_is_finished, earlier.get(key, [])), None):
                display.say(f"{run}: skipped, finished in {finished} (--fresh repeats it)")
                out = finished
            else:
                resume = _inherit_checkpoints(earlier.get(key, []), RunFiles(out))
                task = Task(title=str(run), spec=run.spec, staged=staged, out=out, resume=resume)
                tasks.append(task.model_copy(update={"retries": options.retries}))
        place: dict[str, Any] = {
            "experiment": run.experiment,
            "dataset": run.spec.dataset,
            "row": run.row,
        }
        cells.append(Cell(**place, trial=run.trial, folder=os.path.relpath(out, folder), key=key))
    folder.mkdir(parents=True, exist_ok=True)
    manifest = Manifest(
        id=folder.name, created=time.time(), conditions=site.conditions(), cells=cells
    )
    manifest.write(folder)
    return tasks, len(errors)


def run_tasks(site: Site, tasks: Sequence[Task], display: Display) -> int:
    """Run every task, whatever happens to the others, and return how many failed."""
    num_failed = 0
    for number, task in enumerate(tasks, start=1):
        display.say(f"[{number}/{len(tasks)}] {task.title}" if len(tasks) > 1 else task.title)
        error: str | None
        try:
            record = run_task(site, task, display)
            error = record.error
        except UserError as problem:
            error = str(problem)
        except OSError as problem:
            error = f"Cannot write {describe_os_error(problem)}."
        if error is None:
            display.say(f"  {_summary(record)}")
        else:
            display.complain(f"Error: {task.title} failed. {error}")
            num_failed += 1
    return num_failed


def _summary(record: RunRecord) -> str:
    parts = ["Done"]
    if record.loss:
        parts += [f"{fmean(record.epoch_seconds):.3f} s per epoch", f"loss {record.loss[-1]:.4f}"]
    if record.test_accuracy is not None:
        parts.append(f"test accuracy {record.test_accuracy:.4f} (epoch {record.best_epoch})")
    return ", ".join(parts)


def _earlier_folders(logs: Path) -> dict[str, list[Path]]:
    folders = defaultdict(list)
    for sweep, manifest in find_sweeps(logs, problems=[]):
        for cell in manifest.cells:
            if cell.key is not None:
                folders[cell.key].append(Path(os.path.normpath(sweep / cell.folder)))
    return folders


def _is_finished(folder: Path) -> bool:
    with suppress(UserError):
        return read_record(RunFiles(folder).result).status == "ok"
    return False


def _inherit_checkpoints(earlier: Sequence[Path], files: RunFiles) -> bool:
    """Copy an unfinished run's checkpoints, so that the earlier sweep's folder stays as it is."""
    for old in map(RunFiles, earlier):
        if old.has_checkpoints() and not is_claimed(old):
            files.checkpoints.mkdir(parents=True)
            if old.remote_name.exists():
                shutil.copy(old.remote_name, files.remote_name)
            for checkpoint in old.saved_checkpoints():
                shutil.copy(checkpoint, files.checkpoints)
            return True
    return False


def _folder_names(runs: Sequence[PlannedRun]) -> dict[str, str]:
    names: dict[str, str] = {}
    for dataset in dict.fromkeys(run.spec.dataset for run in runs):
        name = _safe(title(dataset))
        names[dataset] = f"{name}-{digest(dataset)[:6]}" if name in names.values() else name
    return names


def _safe(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text)[:60].lstrip(".") or "_"
