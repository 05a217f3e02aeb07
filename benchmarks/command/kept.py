"""Finished trials, kept under a key of the machine and of the committed code that they ran."""

import json
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

from benchmarks.common import run
from benchmarks.section import Tables
from runners.base.files import digest, write_json
from runners.machine.counters import allowed_cores

FOLDER = ".measurements"

_SHARED_CODE = (
    *("ae", "halograph", "launcher", "runners", "examples", "scripts", "run_ae.sh", "parse_ae.sh"),
    *("benchmarks/common.py", "benchmarks/section.py", "benchmarks/peers"),
)
_PACKAGES = {"torch": "torch", "numba": "numba", "DGL": "dgl", "PyG": "torch_geometric"}


@dataclass(frozen=True)
class Measured:
    """One trial of one section."""

    tables: Tables
    seconds: float
    disturbed: list[bool]


@dataclass(frozen=True)
class KeptTrials:
    root: Path
    """The checkout."""
    machine: dict[str, str]

    def changes(self, section: str) -> list[str]:
        """Return the files that the section runs, and that differ from the commit."""
        status = self._git("status --porcelain", section)
        return [line[3:] for line in status.splitlines()]

    def path(self, section: str, number: int) -> Path | None:
        """Return the file for a trial of today's code, or None if that code is not committed.

        The key has git's hashes of the files that the section runs. A commit that changes only
        docs, tests or other sections therefore keeps its trials.
        """
        if self.changes(section):
            return None
        key = digest([self._git("ls-files --stage", section), self.machine, platform.node()])
        return self.root / FOLDER / f"{section}-{key}" / f"trial-{number}.json"

    def load(self, section: str, number: int) -> Measured | None:
        path = self.path(section, number)
        return Measured(**json.loads(path.read_text())) if path and path.exists() else None

    def _git(self, command: str, section: str) -> str:
        paths = [*_SHARED_CODE, f"benchmarks/sections/{section}[._]*"]
        return run(["git", *command.split(), "--", *paths], self.root)


def save(path: Path, measured: Measured) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, asdict(measured))


def describe_machine() -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = [f"{name} {_version(package)}" for name, package in _PACKAGES.items()]
    return {
        "Processor": f"{next(models, platform.machine())}, {len(allowed_cores())} cores",
        "Memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"
