"""Finding and ending this process's descendants. Processes are never matched by name."""

from __future__ import annotations

import ctypes
import os
import signal
import time
from contextlib import suppress
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_TERM_SECONDS, _KILL_SECONDS = 2.0, 4.0


class Process(NamedTuple):
    state: str
    parent: int
    cpu_ticks: int
    started: int
    """With the pid, this names one process for good."""


def inspect(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
        ticks = int(fields[11]) + int(fields[12])
        return Process(fields[0].decode(), int(fields[1]), ticks, int(fields[19]))
    except (OSError, IndexError):
        return None


def descendants(root: int) -> dict[int, Process]:
    children: dict[int, dict[int, Process]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        process = inspect(pid)
        if process is not None:
            children.setdefault(process.parent, {})[pid] = process
    found: dict[int, Process] = {}
    pending = [root]
    while pending:
        generation = children.pop(pending.pop(), {})
        found.update(generation)
        pending.extend(generation)
    return found


def adopt_orphans() -> None:
    """Descendants stay ours when their parents die, even those that called `setsid`."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_parent_dies(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def sweep(spare: int | None = None) -> list[int]:
    """End every descendant but `spare`: politely, then by force. Returns those that outlive it."""
    deadline = time.monotonic() + _TERM_SECONDS
    asked: set[int] = set()
    while _reap():
        living = [pid for pid in descendants(os.getpid()) if pid != spare]
        if spare is not None and not living:
            break
        overdue = time.monotonic() - deadline
        if overdue > _KILL_SECONDS:
            return living
        for pid in living:
            with suppress(ProcessLookupError, PermissionError):
                if overdue > 0:
                    os.kill(pid, signal.SIGKILL)
                elif pid not in asked:
                    os.kill(pid, signal.SIGTERM)
                    os.kill(pid, signal.SIGCONT)
        asked.update(living)
        time.sleep(0.02)
    return []


def _reap() -> bool:
    """Collect dead children, and say whether any child is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
