"""`sweep.json`: which runs make up a sweep, and where their records are."""

import os
import re
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from runners.base.errors import UserError
from runners.base.files import write_json
from runners.formats.records import RunFiles, read_record, read_versioned

MANIFEST_VERSION = 1
MANIFEST_NAME = "sweep.json"
STARTED_VERSION = 1
STARTED_NAME = "started.json"
REUSED = "+reused"
"""The folder, in a bundled sweep, of the runs that it took from earlier ones."""


class SweepCell(BaseModel):
    """One run of a sweep: its place in the tables, and its folder."""

    experiment: str
    dataset: str
    row: str
    trial: int
    folder: str
    """The attempt that tables use, relative to the sweep's folder. A run that was skipped points
    into an earlier sweep."""
    key: str | None
    """A hash of the settings, data and cluster; None if the data could not be prepared."""
    point: dict[str, JsonValue] = {}
    """In a grid, the value on each axis. `link` is in bits per second."""
    series: str | None = None
    """In a grid, the method's label."""
    attempts: list[str] = []
    """The folders of this run's other attempts, relative like `folder`: disturbed ones, and repeats
    that failed. The file is written before the runs, so `find_sweeps` looks for their repeats."""
    code: dict[str, str] = {}
    """The code's fingerprint when the sweep began. A record has that of the code that ran."""

    @property
    def reused_from(self) -> str | None:
        """The folder name of the earlier sweep that made the run, or None if this sweep did."""
        parts = Path(self.folder).parts
        return parts[1] if len(parts) > 1 and parts[0] in (os.pardir, REUSED) else None


class Manifest(BaseModel):
    format_version: int = MANIFEST_VERSION
    id: str
    created: float
    conditions: dict[str, Any]
    """Describes the configured cluster. A grid's runs may use others, which their records give."""
    cells: list[SweepCell]
    titles: dict[str, str] = {}
    """Each experiment's title. They are stored because a report does not read `configs.py`."""

    claims: dict[str, list[dict[str, JsonValue]]] = {}
    """The user's own claims about each experiment."""

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST_NAME, self.model_dump())


def read_flags(sweep: Path) -> dict[str, list[str]]:
    """Return the words of each flag that the sweep was started with, if it has stored them."""
    with suppress(UserError, ValidationError):
        flags = read_versioned(sweep / STARTED_NAME, STARTED_VERSION).get("flags")
        return TypeAdapter(dict[str, list[str]]).validate_python(flags)
    return {}


def safe_name(text: str) -> str:
    """Make a file name that resembles `text` and cannot leave its folder."""
    return re.sub(r"[^\w.-]+", "_", text)[:60].lstrip(".") or "_"


def repeat_folder(first: Path, number: int) -> Path:
    """Return the folder of a run's repeat, counted from 1. No `safe_name` has a plus sign."""
    return Path(f"{first}+repeat-{number}")


def _with_repeats(sweep: Path, cell: SweepCell) -> SweepCell:
    """Return `cell` with its first quiet attempt as `folder`, or else the last that finished."""
    repeats: list[str] = []
    for number in count(1):
        name = str(repeat_folder(Path(cell.folder), number))
        if not os.path.exists(RunFiles(sweep / name).result):
            break
        repeats.append(name)
    if cell.attempts or not repeats:
        return cell
    used, attempts = cell.folder, [cell.folder, *repeats]
    for name in attempts:
        with suppress(UserError):
            if (record := read_record(RunFiles(sweep / name).result)).status == "ok":
                used = name
                if not record.disturbed:
                    break
    attempts.remove(used)
    return cell.model_copy(update={"folder": used, "attempts": attempts})


def find_sweeps(logs: Path, problems: list[str]) -> list[tuple[Path, Manifest]]:
    """List the sweeps in or directly under `logs`, newest first. Damage is added to `problems`."""
    sweeps = []
    for path in (*logs.glob(MANIFEST_NAME), *logs.glob(f"*/{MANIFEST_NAME}")):
        try:
            manifest = Manifest(**read_versioned(path, MANIFEST_VERSION))
            manifest.cells = [_with_repeats(path.parent, cell) for cell in manifest.cells]
            sweeps.append((path.parent, manifest))
        except UserError as error:
            problems.append(str(error))
        except ValidationError as error:
            problems.append(f"{path} is damaged: {error.errors()[0]['msg']}.")
    return sorted(sweeps, key=lambda sweep: -sweep[1].created)
