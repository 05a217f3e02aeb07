"""Tells whether a job's processes on this host are doing anything."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from . import processes

# The threads of gloo and of torch's store wake up often, even while their process only waits.
_IDLE_SHARE_OF_A_CORE = 0.05


class ActivityWatch:
    """A job is active if a process computes, starts or ends, or if its TCP queues move."""

    def __init__(self, timeout: float) -> None:
        self._interval = max(1.0, timeout / 20)
        self._last_check = time.monotonic()
        self._ticks: dict[int, int] = {}
        self._queues: dict[str, str] = {}

    def check(self) -> bool | None:
        """Return whether the job was active since the last check, or None if that was just now."""
        elapsed = time.monotonic() - self._last_check
        if elapsed < self._interval:
            return None
        self._last_check += elapsed
        tree = processes.descendants()
        before = self._ticks
        self._ticks = {pid: process.cpu_ticks for pid, process in tree.items()}
        allowed = _IDLE_SHARE_OF_A_CORE * elapsed * os.sysconf("SC_CLK_TCK")
        if tree.keys() != before.keys():
            return True
        for pid, process in tree.items():
            # On a busy machine, a process that is ready to run may get very little time.
            if process.state in "RD" or process.cpu_ticks - before[pid] > allowed:
                return True
        earlier, self._queues = self._queues, _tcp_queues(list(tree))
        return self._queues != earlier


def _tcp_queues(pids: list[int]) -> dict[str, str]:
    """Return the lengths of the queues, by socket, of these processes' connections that hold data.

    A long transfer over a slow link takes next to no CPU time, but keeps changing its queue.
    """
    sockets = set()
    networks = {}
    queues = {}
    for pid in pids:
        with suppress(OSError):  # The process has ended, or has closed a file.
            networks[os.readlink(f"/proc/{pid}/ns/net")] = pid
            for number in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    sockets.add(os.readlink(f"/proc/{pid}/fd/{number}"))
    for pid in networks.values():
        for table in ("tcp", "tcp6"):
            with suppress(OSError), open(f"/proc/{pid}/net/{table}") as file:
                for fields in map(str.split, file):
                    if f"socket:[{fields[9]}]" in sockets and fields[4].strip("0:"):
                        queues[fields[9]] = fields[4]
    return queues
