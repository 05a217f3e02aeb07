"""The report: a Markdown file that every process appends to, so that a cut-off run leaves one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from runners.base.errors import first_line

FAILED, MISSED, NOT_RUN = "FAILED", "MISSED", "NOT RUN"


class Report:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)

    def section(self, title: str, text: str, headers: Sequence[str] = ()) -> None:
        self.write(f"\n## {title}\n\n{text}\n")
        if headers:
            self.row(*headers)
            self.write("|---" * len(headers) + "|")

    def row(self, *cells: object) -> None:
        self.write(f"| {' | '.join(str(cell).replace('|', '/') for cell in cells)} |")

    @contextmanager
    def attempt(self, *cells: object) -> Iterator[Callable[..., None]]:
        """Yield a function that ends the row that `cells` begin. An error ends it instead."""
        try:
            yield lambda *more: self.row(*cells, *more)
        except torch.OutOfMemoryError:
            self.row(*cells, "out of memory")
        except Exception as error:  # Whatever it is, the card's minutes go on to the next row.
            self.row(*cells, f"{FAILED}: {type(error).__name__}: {first_line(error)}")

    def has_faults(self) -> bool:
        text = self.path.read_text(encoding="utf-8")
        return any(word in text for word in (FAILED, MISSED, NOT_RUN))


def verdict(is_met: bool) -> str:
    return "met" if is_met else MISSED
