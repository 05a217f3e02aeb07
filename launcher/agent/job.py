"""Running one job's ranks on this host, and reporting their output, exits and stalls."""

from __future__ import annotations

import json
import os
import selectors
import subprocess
import threading
import time
from contextlib import suppress
from typing import Any, Callable

from . import processes, wire

_POLL_SECONDS = 0.5
_REPORTS = -1


class Job:
    def __init__(self, send: Callable[..., None], timeout: float) -> None:
        self._send, self._timeout = send, timeout
        self._relay: threading.Thread | None = None
        self._stopping, self._swept = threading.Event(), threading.Event()

    def start(self, plan: dict[str, Any], spawner: str) -> None:
        """Start `spawner`'s source under the job's own interpreter, which forks the ranks."""
        pipes = {rank["rank"]: os.pipe() for rank in plan["ranks"]}
        pipes[_REPORTS] = os.pipe()
        quick_start = [] if plan["preload"] else ["-I", "-S"]  # It will only fork and exec.
        try:
            process = subprocess.Popen(
                [plan["python"], *quick_start, "-c", wire.LOADER, "halograph-job"],
                stdin=subprocess.PIPE,
                stdout=pipes[plan["ranks"][0]["rank"]][1],
                stderr=subprocess.STDOUT,
                cwd=plan["cwd"],
                env={**os.environ, **plan["env"]},
                pass_fds=[write_end for _, write_end in pipes.values()],
                start_new_session=True,
            )
        finally:
            for _, write_end in pipes.values():
                os.close(write_end)
        ends = {key: write_end for key, (_, write_end) in pipes.items()}
        order = {**plan, "reports": ends.pop(_REPORTS), "outputs": ends, "parent": os.getpid()}
        assert process.stdin is not None
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(wire.encode_program(spawner) + json.dumps(order).encode())
        self._stopping, self._swept = threading.Event(), threading.Event()
        read_ends = {key: read_end for key, (read_end, _) in pipes.items()}
        self._relay = threading.Thread(target=self._watch, args=(process, read_ends), daemon=True)
        self._relay.start()

    def silence(self) -> None:
        """From now on, ranks end because we end them, which is not news."""
        self._stopping.set()

    def stop(self) -> list[int]:
        """End whatever is left of the job. Returns the pids of any that could not be ended."""
        self.silence()
        survivors = processes.sweep()
        self._swept.set()
        if self._relay is not None:
            self._relay.join(2)
        return survivors

    def _watch(self, spawner: subprocess.Popen[bytes], pipes: dict[int, int]) -> None:
        stopping, swept = self._stopping, self._swept
        pids: dict[int, int] = {}
        unreported = set(pipes) - {_REPORTS}
        stalls, pending = _StallWatch(self._timeout), b""
        with selectors.DefaultSelector() as selector:
            for key, pipe in pipes.items():
                os.set_blocking(pipe, False)
                selector.register(pipe, selectors.EVENT_READ, key)
            while selector.get_map() and not swept.is_set():
                for ready, _ in selector.select(_POLL_SECONDS):
                    data = _read(ready.fd)
                    if data == b"":
                        selector.unregister(ready.fd)
                    if ready.data != _REPORTS:
                        self._forward(ready.data, data)
                        continue
                    *lines, pending = (pending + (data or b"")).split(b"\n")
                    reports = [json.loads(line) for line in lines]
                    if data == b"" and unreported and not stopping.is_set():
                        code = spawner.wait()  # The spawner died, and its ranks with it.
                        left = unreported - {r["rank"] for r in reports if "code" in r}
                        reports += [{"rank": rank, "code": code or 1} for rank in sorted(left)]
                    for report in reports:
                        rank = report["rank"]
                        if "pid" in report:
                            pids[rank] = report["pid"]
                            self._send({"type": "started", **report})
                        elif not stopping.is_set():
                            unreported.discard(rank)
                            self._forward(rank, _read(pipes[rank]))
                            self._send({"type": "exit", **report})
                running = {rank: pids.get(rank, spawner.pid) for rank in unreported}
                for rank, how in stalls.find(running, spawner.pid):
                    self._send({"type": "stall", "rank": rank, "how": how})
        for pipe in pipes.values():
            os.close(pipe)

    def _forward(self, rank: int, data: bytes | None) -> None:
        if data:
            self._send({"type": "output", "rank": rank}, data)


def _read(pipe: int) -> bytes | None:
    """All that a pipe can hold; b"" at its end, and None when it is merely empty."""
    try:
        return os.read(pipe, 1 << 20)
    except BlockingIOError:
        return None


class _StallWatch:
    """A rank is stalled when it, or a process under it, stays stopped or stuck in the kernel.

    Computing, sleeping and waiting on a peer are not stalls, however long they take.
    """

    _STATES = (("Tt", "stopped by a signal or a debugger"), ("D", "stuck on a disk or on NFS"))

    def __init__(self, timeout: float) -> None:
        self._timeout, self._last_look = timeout, time.monotonic()
        self._since: dict[tuple[int, int], float] = {}

    def find(self, pids: dict[int, int], spawner: int) -> list[tuple[int, str]]:
        now = time.monotonic()
        if now - self._last_look < max(_POLL_SECONDS, self._timeout / 20) or not pids:
            return []
        self._last_look = now
        tree = processes.descendants(os.getpid())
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
