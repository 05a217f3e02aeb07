"""Shows progress as a live bar on a terminal, and as plain lines everywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from ae.tables.overview import wrapped
from runners.base import events
from runners.machine.disturbance import WARNING_START


class Display:
    """Prints messages and progress. `on_line` gets each line, also those that are not printed."""

    def __init__(self, on_line: Callable[[str], None] = lambda _: None) -> None:
        self._on_line = on_line
        self._progress: Progress | None = None
        self._summaries: dict[str, set[str]] = {}

    def say(self, text: str) -> None:
        self._on_line(text)
        self._print(text)

    def detail(self, text: str) -> None:
        """Say something about a single run, which a quiet display leaves to the log."""
        self.say(text)

    def summarise(self, text: str) -> None:
        """Sum up details. Only a display that has left them out prints this."""

    def advance(self, share: float, title: str, time_left: str) -> None:
        """Tell of the run that starts, once a `share` of the sweep's runs has ended."""

    def finish_row(self, text: str) -> None:
        """Tell of a table's row whose last trial has ended."""

    def complain(self, text: str) -> None:
        self._on_line(text)
        print(text, file=sys.stderr, flush=True)

    @contextmanager
    def activity(self, title: str) -> Iterator[None]:
        """On a terminal, show a progress bar with this title while the block runs."""
        with self._bar(title, TimeRemainingColumn()):
            yield

    @contextmanager
    def whole_queue(self) -> Iterator[None]:
        """Enclose the runs of a queue."""
        yield

    def show(self, event: events.Event) -> None:
        line = events.describe(event)
        if event["kind"] == "dataset":  # A sweep reports it again for each placement and seed.
            line = self._news(event["text"])
        if self._progress is None or event["kind"] not in ("epoch", "progress"):
            if line:
                self.say(line)
            return
        if line:
            self._on_line(line)
        if event["kind"] == "epoch":
            done, total = event["epoch"], event["num_epochs"]
            detail = f"loss {event['loss']:.4f}, {event['seconds']:.3f} s per epoch"
        else:
            done, total, detail = event["done"], event["total"], event["name"]
        self._progress.update(
            self._progress.task_ids[0], completed=done, total=total, detail=detail
        )

    def _news(self, summary: str) -> str:
        """Return a dataset's heading with the lines not yet said under it, or else nothing."""
        heading, *lines = summary.splitlines()
        news = [line for line in lines if line not in self._summaries.get(heading, ())]
        if heading in self._summaries and not news:
            return ""
        self._summaries.setdefault(heading, set()).update(news)
        return "\n".join([heading, *news])

    def _print(self, text: str) -> None:
        if self._progress is None:
            print(text, flush=True)
        else:
            self._progress.console.out(text, highlight=False)

    @contextmanager
    def _bar(self, title: str, time_left: ProgressColumn) -> Iterator[None]:
        if not sys.stdout.isatty() or self._progress is not None:
            yield
            return
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            time_left,
            TextColumn("{task.fields[detail]}", markup=False),
        )
        with Progress(*columns, console=Console(), transient=True, refresh_per_second=4) as bar:
            bar.add_task(title, total=None, detail="", time_left="")
            self._progress = bar
            try:
                yield
            finally:
                self._progress = None


class QuietDisplay(Display):
    """A sweep's display: one bar for all runs, or without a terminal a line for each finished row.

    Of the ranks' notes it prints each warning, once. The tables tell of disturbed runs.
    """

    def __init__(self, on_line: Callable[[str], None], describes_data: bool) -> None:
        """With `describes_data`, it also shows downloads and how each dataset was read."""
        super().__init__(on_line)
        self._describes_data = describes_data
        self._warnings: set[str] = set()
        self._is_training = False

    def detail(self, text: str) -> None:
        self._on_line(text)

    def summarise(self, text: str) -> None:
        self._print("\n".join(wrapped(text)))

    def advance(self, share: float, title: str, time_left: str) -> None:
        if self._progress is not None:
            task = self._progress.task_ids[0]
            self._progress.update(task, completed=share, total=1, time_left=time_left, detail=title)

    def finish_row(self, text: str) -> None:
        if self._progress is None:
            self.summarise(text)

    @contextmanager
    def whole_queue(self) -> Iterator[None]:
        self._is_training = True
        with self._bar("Sweep", TextColumn("{task.fields[time_left]}")):
            yield

    def show(self, event: events.Event) -> None:
        line = events.describe(event) or ""
        is_warning = line.startswith("Warning") or " is damaged: " in line
        if is_warning and WARNING_START not in line and line not in self._warnings:
            self._warnings.add(line)
            self._on_line(line)
            self.summarise(line)
        elif self._describes_data and not self._is_training and event["kind"] != "note":
            super().show(event)
        elif line:
            self.detail(line)
