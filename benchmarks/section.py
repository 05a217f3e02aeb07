"""What a section of the measurements is: a function that measures one trial of a few tables."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.common import HALOGRAPH, ROOT, Record, record_in, run, train

Rows = dict[str, dict[str, Any]]
"""One trial of a table: by row and then by column, a number or a text. A cell may be left out."""
Tables = dict[str, Rows]
"""By the name in the table's marker, as in `<!-- figures: NAME -->`."""
Settings = Mapping[str, Any]

_Size = TypeVar("_Size")


@dataclass(frozen=True)
class Trial:
    number: int
    """From 0. It is also the seed."""
    dataset_path: Path
    is_toy: bool = False
    disturbed: list[bool] = field(default_factory=list)
    """For each run of `train` and `sweep` so far, whether other load disturbed it."""

    def size(self, full: _Size, toy: _Size) -> _Size:
        return toy if self.is_toy else full

    def train(self, flags: str) -> Record:
        """Run `halograph train` on the CPU with this trial's seed, and return its record."""
        record = train(f"--device cpu --seed {self.number} {flags}", str(self.dataset_path))
        self.disturbed.append(bool(record["disturbed"]))
        return record

    def sweep(self, rows: Mapping[str, Settings], shared: Settings) -> dict[str, Record]:
        """Return the record of each row of a `running_sweep`."""
        with self.running_sweep(rows, shared) as folders:
            return {label: record_in(folder) for label, folder in folders.items()}

    @contextmanager
    def running_sweep(
        self, rows: Mapping[str, Settings], shared: Settings
    ) -> Iterator[dict[str, Path]]:
        """Run the rows in turn in the sandbox, and yield each one's folder.

        The settings are those of an experiment in configs.py. Unless `shared` says otherwise, there
        are 2 x 2 workers at 100 Mbit/s. The rows share their imports, so they start quickly.
        """
        settings = {"servers": 2, "workers": 2, "link": "100mbit", "seed": self.number, **shared}
        methods = {f"row{index}": dict(row) for index, row in enumerate(rows.values())}
        experiments = {"measured": {"settings": settings, "methods": methods}}
        config = {"hosts": ["sandbox"] * 2, "experiments": experiments}
        with tempfile.TemporaryDirectory() as scratch:
            file, logs = Path(scratch, "configs.py"), Path(scratch, "Logs")
            file.write_text(f"global_configs = {config!r}")
            flags = ["--config", file, "--logs", logs, "--dataset-path", self.dataset_path]
            flags += ["--experiments", "measured", "--device", "cpu", "--repeat-disturbed", "0"]
            run([*HALOGRAPH, "run", *flags], ROOT)
            folders = [next(logs.glob(f"*/*/*/{name}-0")) for name in methods]
            self.disturbed.extend(bool(record_in(folder)["disturbed"]) for folder in folders)
            yield dict(zip(rows, folders, strict=True))


@dataclass(frozen=True)
class Section:
    measure: Callable[[Trial], Tables]
    tables: Mapping[str, str]
    """By the name of each table that `measure` returns, the title of its first column."""
    graphs: tuple[str, ...] = ()
    """The folders that it reads under --dataset-path."""
    packages: tuple[str, ...] = ()
    """The peers that it imports."""
    needs_root: bool = False


def add_ratio(rows: Rows, title: str, column: str, baseline: str) -> Rows:
    """Add the column `title`: the baseline row's value in `column`, divided by each row's."""
    for cells in rows.values():
        cells[title] = rows[baseline][column] / cells[column]
    return rows
