"""What a section of the measurements is: a function that measures one trial of a few tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.common import train

Rows = dict[str, dict[str, Any]]
"""One trial of a table: by row and then by column, a number or a text. A cell may be left out."""
Tables = dict[str, Rows]
"""By the name in the table's marker, as in `<!-- figures: NAME -->`."""

_Size = TypeVar("_Size")


@dataclass(frozen=True)
class Trial:
    number: int
    """From 0. It is also the seed."""
    dataset_path: Path
    is_toy: bool = False

    def size(self, full: _Size, toy: _Size) -> _Size:
        return toy if self.is_toy else full

    def train(self, flags: str) -> dict[str, Any]:
        """Run `halograph train` on the CPU with this trial's seed, and return its record."""
        return train(f"--device cpu --seed {self.number} {flags}", str(self.dataset_path))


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
