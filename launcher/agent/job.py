"""Runs a job's ranks on this host, and reports their output, exits and stalls."""

from __future__ import annotations

import os
import selectors
import threading
import time
from typing import Any, Callable

from . import processes
from .activity import ActivityWatch
from .spawner_handle import SpawnerHandle

_POLL_SECONDS = 0.5


class Jobs:
    """Runs one job at a time. A spawner whose ranks have all ended is kept for the next job."""

    def __init__(self, send: Callable[..., None], timeout: float) -> None:
        self._send, self._timeout = send, timeout
        self._spawner: SpawnerHandle | None = None
        self._relay: _Relay | None = None

    def start(
        self,
        source: str,
        recipe: dict[str, Any],
        argv: list[str],
        ranks: list[dict[str, Any]],
        reports_activity: bool = False,
    ) -> None:
        """Fork `ranks` from a spawner that matches `recipe`. With no ranks, only prepare that."""
        spawner = self._spawner
        if spawner is not None and not (spawner.recipe == recipe and spawner.is_usable()):
            spawner.process.kill()  # `stop` reaps it.
            spawner = self._spawner = None
        if spawner is None:
            spawner = self._spawner = SpawnerHandle(source, recipe)
        if ranks:
            spawner.order(argv, ranks)
            numbers = [rank["rank"] for rank in ranks]
            activity = ActivityWatch(self._timeout) if reports_activity else None
            self._relay = _Relay(self._send, spawner, numbers, self._timeout, activity)

    def silence(self) -> None:
        """Stop reporting exits, because the agent is about to end the ranks itself."""
        if self._relay is not None:
            self._relay.is_silent = True

    def stop(self) -> list[int]:
        """End what is left of the job, and return the pids of processes that survived."""
        self.silence()
        relay, self._relay = self._relay, None
        spawner = self._spawner
        is_idle = relay is None or not relay.running
        if not (spawner and spawner.recipe["preload"] and is_idle and spawner.is_usable()):
            spawner = self._spawner = None
        survivors = processes.end_descendants(spare=spawner.process.pid if spawner else None)
        if relay is not None and not relay.finish():
            self._spawner = None  # The old relay still reads its reports, so it cannot be reused.
        return survivors


class _Relay:
    """A thread that sends one job's output, exits, stalls and activity to the launcher."""

    def __init__(
        self,
        send: Callable[..., None],
        spawner: SpawnerHandle,
        ranks: list[int],
        timeout: float,
        activity: ActivityWatch | None,
    ) -> None:
        self._send, self._spawner, self._first = send, spawner, ranks[0]
        self._activity = activity
        self.running = dict.fromkeys(ranks, spawner.process.pid)
        """Maps each running rank to its pid, or to the spawner's until the rank is forked."""
        self.is_silent = self._is_finishing = False
        self._pipes: dict[int, int] = {}
        self._selector = selectors.DefaultSelector()
        self._thread = threading.Thread(target=self._watch, args=(timeout,), daemon=True)
        self._thread.start()

    def finish(self) -> bool:
        """Wait for the last output, and return whether the thread has ended."""
        self._is_finishing = True
        self._thread.join(2)
        return not self._thread.is_alive()

    def _watch(self, timeout: float) -> None:
        spawner = self._spawner
        stalls = _StallWatch(timeout)
        with self._selector as selector:
            selector.register(spawner.output, selectors.EVENT_READ, self._first)
            selector.register(spawner.reports, selectors.EVENT_READ)
            while (self.running or self._pipes) and not self._is_finishing:
                for ready, _ in selector.select(_POLL_SECONDS):
                    if ready.data is None:
                        self._read_report()
                    elif self._forward(ready.data, ready.fd) == b"":
                        selector.unregister(ready.fd)
                        if ready.fd != spawner.output:
                            os.close(self._pipes.pop(ready.data))
                for rank, how in stalls.find(self.running, spawner.process.pid):
                    self._send({"type": "stall", "rank": rank, "how": how})
                if self._activity and (is_active := self._activity.check()) is not None:
                    self._send({"type": "active" if is_active else "idle"})
        for rank, pipe in self._pipes.items():
            self._forward(rank, pipe)
            os.close(pipe)

    def _read_report(self) -> None:
        report = self._spawner.receive()
        self._forward(self._first, self._spawner.output)
        if report is None:  # The spawner died, and its ranks with it.
            self._selector.unregister(self._spawner.reports)
            code = 1 if self.is_silent else self._spawner.process.wait() or 1
            for rank in sorted(self.running):
                self._end(rank, code)
        elif "code" in report:
            self._end(report["rank"], report["code"])
        else:
            rank = report["rank"]
            self.running[rank] = report["pid"]
            self._send({"type": "started", "rank": rank, "pid": report["pid"]})
            if "output" in report:  # The pipe is missing if the limit on open files was reached.
                self._pipes[rank] = report["output"]
                os.set_blocking(report["output"], False)
                self._selector.register(report["output"], selectors.EVENT_READ, rank)

    def _end(self, rank: int, code: int) -> None:
        del self.running[rank]
        if not self.is_silent:
            if rank in self._pipes:
                self._forward(rank, self._pipes[rank])
            self._send({"type": "exit", "rank": rank, "code": code})

    def _forward(self, rank: int, pipe: int) -> bytes | None:
        data = _read(pipe)
        if data:
            self._send({"type": "output", "rank": rank}, data)
        return data


def _read(pipe: int) -> bytes | None:
    """Return the bytes waiting in a pipe: None if there are none yet, and b"" at its end."""
    try:
        return os.read(pipe, 1 << 20)
    except BlockingIOError:
        return None


class _StallWatch:
    """Finds stalled ranks: those with a process that stays stopped, or stuck in the kernel.

    Computing, sleeping and waiting on a peer are not stalls, however long they take.
    """

    _STATES = (("Tt", "stopped by a signal or a debugger"), ("D", "stuck on a disk or on NFS"))

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last_check = time.monotonic()
        self._since: dict[tuple[int, int], float] = {}

    def find(self, pids: dict[int, int], spawner: int) -> list[tuple[int, str]]:
        now = time.monotonic()
        if now - self._last_check < max(_POLL_SECONDS, self._timeout / 20) or not pids:
            return []
        self._last_check = now
        tree = processes.descendants()
        ranks = {spawner: min(pids), **{pid: rank for rank, pid in pids.items()}}
        since, found = {}, []
        for pid, process in tree.items():  # Parents come before their children.
            if pid not in ranks and process.parent in ranks and process.parent != spawner:
                ranks[pid] = ranks[process.parent]
            for states, how in self._STATES:
                if process.state in states and pid in ranks:
                    key = (pid, process.cpu_ticks)
                    since[key] = self._since.get(key, now)
                    if now - since[key] >= self._timeout:
                        found.append((ranks[pid], how))
        self._since = since
        return found
