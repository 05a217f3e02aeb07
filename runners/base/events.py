"""Progress, as lines on standard output: JSON for our launcher, plain text for anyone else."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

Event = dict[str, Any]
_Step = TypeVar("_Step")

JOB_VARIABLE = "HALOGRAPH_JOB"
"""Holds the job, as JSON, in every process that our launcher starts."""

_PREFIX = "@halograph "
_SECONDS_BETWEEN_TRANSFER_EVENTS = 0.2
_LARGE_FILE_BYTES = 50_000_000
_SECONDS_BETWEEN_PHASE_LINES = 3.0


def emit(kind: str, **fields: Any) -> None:
    event = {"kind": kind, **fields}
    line = _PREFIX + json.dumps(event) if JOB_VARIABLE in os.environ else describe(event)
    if line:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def note(text: str) -> None:
    emit("note", text=text)


def parse(line: str) -> Event | None:
    """Return the event on a line of a rank's output, if it holds one."""
    if not line.startswith(_PREFIX):
        return None
    try:
        event = json.loads(line.removeprefix(_PREFIX))
    except ValueError:
        return None
    return event if isinstance(event, dict) and "kind" in event else None


def describe(event: Event) -> str | None:
    """Return the event as a plain line, or None when it only moves a progress bar."""
    if event["kind"] in ("note", "dataset"):
        return str(event["text"])
    if event["kind"] == "error":
        return f"Error: {event['text']}"
    if event["kind"] == "progress" and event["milestone"] and event.get("is_count"):
        return f"{event['verb']} {event['done']:,} of {event['total']:,} {event['name']}"
    if event["kind"] == "progress" and event["milestone"] and event.get("is_phase"):
        return f"{event['name']}: {100 * event['done'] // event['total']}%"
    if event["kind"] == "progress" and event["milestone"]:
        total = f" of {event['total'] / 1e6:.1f}" if event["total"] else ""
        return f"{event['verb']} {event['name']}: {event['done'] / 1e6:.1f}{total} MB"
    if event["kind"] == "epoch" and event["milestone"]:
        score = event["val_score"]
        return (
            f"Epoch {event['epoch']}/{event['num_epochs']} | Time(s) {event['seconds']:.4f} | "
            f"Comm(s) {event['comm_seconds']:.4f} | Loss {event['loss']:.4f}"
            + ("" if score is None else f" | Val {score:.4f}")
        )
    return None


class Progress:
    """Reports a download, or the reading of a large file: a few events a second, and one
    milestone per tenth of the file."""

    def __init__(self, name: str, total: int | None, is_download: bool = False) -> None:
        verb = "Downloading" if is_download else "Reading"
        self._fields: Event = {"verb": verb, "name": name}
        self._total, self._last_time, self._last_tenth = total, 0.0, -1
        self._is_shown = is_download or (total or 0) >= _LARGE_FILE_BYTES

    @classmethod
    def counting(cls, verb: str, things: str, total: int) -> "Progress":
        """Report things instead of bytes, as in "Ranking for 512 of 5,000 sources"."""
        progress = cls(things, total, is_download=True)
        progress._fields |= {"verb": verb, "is_count": True}
        return progress

    def update(self, done: int) -> None:
        tenth = 10 * done // self._total if self._total else 0
        milestone = tenth != self._last_tenth
        now = time.monotonic()
        is_due = milestone or now - self._last_time > _SECONDS_BETWEEN_TRANSFER_EVENTS
        if self._is_shown and is_due:
            self._last_time, self._last_tenth = now, tenth
            emit("progress", **self._fields, total=self._total, done=done, milestone=milestone)


def in_phase(name: str, steps: Sequence[_Step]) -> Iterator[_Step]:
    """Yield `steps`. Once they have taken a while, report each further tenth of them."""
    last_time, last_tenth = time.monotonic(), -1
    for done, step in enumerate(steps, start=1):
        yield step
        now, tenth = time.monotonic(), 10 * done // len(steps)
        if done == len(steps):
            is_due = last_tenth >= 0
        else:
            is_due = tenth > last_tenth and now - last_time >= _SECONDS_BETWEEN_PHASE_LINES
        if is_due:
            last_time, last_tenth = now, tenth
            emit("progress", name=name, total=len(steps), done=done, milestone=True, is_phase=True)
