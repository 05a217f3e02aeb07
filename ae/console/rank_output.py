"""Reads the events that Halograph's own ranks print."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ae.console.display import Display
from launcher.jobs.failures import Failure
from runners.base import events
from runners.formats.curve_file import CurveFile

# torch looks up each peer's name only for its own log, and warns where there is no DNS entry.
_HARMLESS = "The hostname of the client socket cannot be retrieved"


class Listener:
    """A line handler that shows progress, and keeps the latest event of each kind."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._errors: dict[int, str] = {}
        self.latest: dict[str, events.Event] = {}
        self._curves: CurveFile | None = None
        self.on_figures: Callable[[dict[str, float]], None] | None = None
        """Answers the figures of an epoch, for which the ranks then wait."""

    @contextmanager
    def drawing(self, folder: Path | None) -> Iterator[None]:
        """Write the ranks' curves into `folder`, if there is one, while the block runs."""
        if folder is None:
            yield
            return
        with closing(CurveFile(folder)) as self._curves:
            yield

    def __call__(self, rank: int, line: str) -> str | None:
        event = events.parse(line)
        if event is None:
            return None if _HARMLESS in line else line
        self.latest[event["kind"]] = event
        if event["kind"] == "error":
            self._errors[rank] = event["text"]
        elif event["kind"] == "curves" and self._curves:
            self._curves.add(event["epoch"], event["values"])
        elif event["kind"] == "figures" and self.on_figures:
            self.on_figures(event["figures"])
        else:
            self._display.show(event)
        return events.describe(event)

    def reported_error(self, failure: Failure) -> str | None:
        """Return the error message that the failed rank reported, or None if it reported none."""
        return None if failure.rank is None else self._errors.get(failure.rank)
