"""The agent's side of a spawner (see `spawner`): starts it, sends it orders, reads its reports."""

from __future__ import annotations

import array
import json
import os
import socket
import subprocess
import threading
from contextlib import suppress
from typing import Any

from . import processes, wire


class SpawnerHandle:
    """Starts a spawner from `recipe`: its `python`, `cwd`, `env`, `preload` and `script`."""

    def __init__(self, source: str, recipe: dict[str, Any]) -> None:
        self.recipe = recipe
        self.reports, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        quick_start = [] if recipe["preload"] else ["-I", "-S"]  # It will only fork and exec.
        with theirs:
            self.process = subprocess.Popen(
                [recipe["python"], *quick_start, "-c", wire.LOADER, "halograph-job"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=recipe["cwd"],
                env={**os.environ, **recipe["env"]},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            settings = {"reports": theirs.fileno(), "parent": os.getpid()}
        assert self.process.stdin is not None and self.process.stdout is not None
        self._orders = self.process.stdin
        self.output = self.process.stdout.fileno()
        os.set_blocking(self.output, False)
        settings.update(preload=recipe["preload"], script=recipe["script"])
        self._write(wire.encode_program(source) + _line(settings))

    def is_usable(self) -> bool:
        found = processes.inspect(self.process.pid) if self.process.poll() is None else None
        return found is not None and found.state not in "TtZX"

    def order(self, argv: list[str], ranks: list[dict[str, Any]]) -> None:
        # The spawner reads nothing while it imports, so a write here could block the agent.
        line = _line({"argv": argv, "ranks": ranks})
        threading.Thread(target=self._write, args=(line,), daemon=True).start()

    def receive(self) -> dict[str, int] | None:
        """Return a rank's `pid` and `output` pipe, or its exit `code`; None if the spawner died."""
        pipes = array.array("i")
        space = socket.CMSG_SPACE(pipes.itemsize)
        data, attached, _, _ = self.reports.recvmsg(256, space, socket.MSG_CMSG_CLOEXEC)
        if not data:
            return None
        report: dict[str, int] = json.loads(data)
        for _, _, payload in attached:
            pipes.frombytes(payload)
            report["output"] = pipes[0]
        return report

    def _write(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # `receive` will report that the spawner died.
            self._orders.write(data)
            self._orders.flush()


def _line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
