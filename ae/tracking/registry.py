"""Records the runs that this user has started, so that they can be listed, followed and stopped."""

import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from launcher.agent.privacy import make_private, private_path
from launcher.agent.processes import inspect
from launcher.base.cluster import ClusterSpec
from runners.base.errors import UserError
from runners.base.files import write_json, write_text
from runners.base.places import cache_folder
from runners.formats.records import read_versioned

ENTRY_VERSION = 1


class RemoteFiles(BaseModel):
    """Where on the first host a detached run's coordinator keeps its files."""

    cluster: ClusterSpec
    """The run's cluster, cut down to its first host and without environment variables."""
    journal: str
    results: str | None
    """The results' folder there, or None if that host writes straight into the run's folder."""
    set_aside: list[Path] = []
    """The `attempt-N` folders of finished runs, which move back if their resume is refused."""


class Entry(BaseModel):
    format_version: int = ENTRY_VERSION
    id: str
    command: str
    folder: Path
    machine: str
    pid: int
    started: int
    remote: RemoteFiles | None = None
    """None for a local run, and once a remote run has ended and its files have been fetched."""


@dataclass(frozen=True)
class Journal:
    """The folder that holds a run's entry, its console output and its outcome."""

    folder: Path

    @property
    def console(self) -> Path:
        return self.folder / "console.log"

    def entry(self) -> Entry:
        path = self.folder / "entry.json"
        try:
            return Entry(**read_versioned(path, ENTRY_VERSION))
        except ValidationError:
            raise UserError(f"{path} is damaged.") from None

    def save(self, entry: Entry) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_json(self.folder / "entry.json", entry.model_dump(mode="json"))

    def append(self, line: str) -> None:
        with suppress(OSError), self.console.open("a", errors="backslashreplace") as file:
            file.write(line + "\n")

    def outcome(self) -> str | None:
        path = self.folder / "outcome"
        return path.read_text().strip() if path.exists() else None

    def end(self, outcome: str) -> None:
        with suppress(OSError):  # A full disk must not hide the run's own error.
            write_text(self.folder / "outcome", outcome)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.append("Stopped.")
            self.end("stopped")
            raise
        except Exception as error:
            self.append(f"Error: {error}")
            self.end("failed")
            raise


def _runs_folder() -> Path:
    """Return the journals' folder. It is private: an entry names what to signal and to run."""
    return Path(private_path(str(cache_folder()), "runs"))


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def register(run_id: str, command: str, folder: Path) -> Journal:
    """Create a run's journal, naming this process as the one that carries it out."""
    journal = Journal(_runs_folder() / run_id)
    process = inspect(os.getpid())
    make_private(str(journal.folder.parent))
    journal.folder.mkdir(0o700, exist_ok=True)
    entry = Entry(
        id=run_id,
        command=command,
        folder=folder,
        machine=socket.gethostname(),
        pid=os.getpid(),
        started=process.started if process else 0,
    )
    journal.save(entry)
    return journal


def all_journals() -> list[Journal]:
    """Return the journals of all runs, oldest first."""
    return [Journal(path.parent) for path in sorted(_runs_folder().glob("*/entry.json"))]


def find_journal(run_id: str | None) -> Journal:
    """Return the journal of the one run whose id contains `run_id`, or the newest for None."""
    journals = all_journals()
    if run_id is None:
        matches = journals[-1:]
    else:
        matches = [journal for journal in journals if run_id in journal.folder.name]
    if len(matches) != 1:
        what = "No run has" if not matches else f"{len(matches)} runs have"
        named = "been started" if run_id is None else f"an id like {run_id!r}"
        raise UserError(f"{what} {named}. `halograph status` lists the runs.")
    return matches[0]
