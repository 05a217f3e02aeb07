"""From a logs folder to one text per experiment."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ae.collect import collect
from ae.experiments import EXPERIMENTS
from ae.tables import render
from runners.files import write_text


@dataclass(frozen=True)
class Report:
    texts: dict[str, str]
    """By experiment."""
    num_missing: int
    """Runs that failed, were not run, or left a damaged record."""
    problems: list[str]
    """Sweeps that could not be read."""

    def write(self, folder: Path) -> list[Path]:
        """Write `AE1_results.log` and so on. A file with other content moves to `.log.N`."""
        paths = []
        for name, text in self.texts.items():
            path = folder / f"{name}_results.log"
            if path.exists() and path.read_bytes() != text.encode(errors="backslashreplace"):
                backups = (path.with_name(f"{path.name}.{number}") for number in count(1))
                path.rename(next(backup for backup in backups if not backup.exists()))
            write_text(path, text)
            paths.append(path)
        return paths


def make_report(logs: Path) -> Report:
    problems: list[str] = []
    groups = collect(logs, problems)
    texts = {
        name: render(experiment, own)
        for name, experiment in EXPERIMENTS.items()
        if (own := [group for group in groups if group.experiment == name])
    }
    num_missing = sum(len(row.problems) for group in groups for row in group.rows.values())
    return Report(texts, num_missing, problems)
