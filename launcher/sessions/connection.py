"""The launcher's end of one agent: calls, heartbeats and events."""

import itertools
import queue
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from launcher.agent import wire
from launcher.base.errors import LaunchError
from launcher.transports.base import Pipe

_STARTUP_SECONDS = 60


class AgentEvent(NamedTuple):
    host: int
    message: wire.Message
    data: bytes = b""


class Connection:
    """Calls one agent. Its other messages go to `events`, as does a "lost" event if it ends."""

    def __init__(
        self, index: int, name: str, pipe: Pipe, events: "queue.Queue[AgentEvent]", timeout: float
    ) -> None:
        self._index, self.name, self.pipe = index, name, pipe
        self._events, self._timeout = events, timeout
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        self._calls: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._deadline = time.monotonic() + max(timeout, _STARTUP_SECONDS)
        self._ended = threading.Event()
        self._is_silent = False
        self.loss: str | None = None
        """Why the agent was lost, or None while it is connected."""
        self.has_answered = False
        for loop in (self._read, self._write, self._send_heartbeats):
            threading.Thread(target=loop, daemon=True).start()

    def submit(self, service: str, data: bytes | None = None, **arguments: Any) -> "Future[Any]":
        """Start a call of one of the agent's services (see `launcher.agent.main_loop`)."""
        future: Future[Any] = Future()
        with self._lock:
            if self.loss is not None:
                future.set_exception(self._lost_error())
                return future
            call_id = next(self._ids)
            self._calls[call_id] = future
        call = {"type": "call", "id": call_id, "service": service, "arguments": arguments}
        self._outbox.put(wire.encode(call | {"has_data": data is not None}, data or b""))
        return future

    def call(self, service: str, data: bytes | None = None, **arguments: Any) -> Any:
        return self.submit(service, data, **arguments).result()

    def hang_up(self) -> None:
        """Tell the agent to end. `close` waits for that."""
        self._outbox.put(None)

    def close(self, deadline: float) -> None:
        if not self._is_silent:
            self._ended.wait(max(deadline - time.monotonic(), 0))
        self.pipe.close()

    def _read(self) -> None:
        with suppress(OSError, ValueError):
            for message, data in iter(lambda: wire.receive(self.pipe.reader), None):
                self._deadline = time.monotonic() + self._timeout
                self.has_answered = True
                if message["type"] == "reply":
                    self._finish_call(message, data)
                elif message["type"] == "ending":
                    self._mark_lost(message["reason"])
                elif message["type"] != "heartbeat":
                    self._events.put(AgentEvent(self._index, message, data))
        self._mark_lost("the connection to it was dropped")
        self._ended.set()

    def _finish_call(self, reply: wire.Message, data: bytes) -> None:
        with self._lock:
            future = self._calls.pop(reply["id"], None)
        if future is None:
            return
        if "error" in reply:
            future.set_exception(LaunchError(f"On {self.name}: {reply['error']}."))
        else:
            future.set_result(reply.get("value", data))

    def _write(self) -> None:
        with suppress(OSError, ValueError):
            for data in iter(self._outbox.get, None):
                self.pipe.write(data)
            self.pipe.end_input()

    def _send_heartbeats(self) -> None:
        while not self._ended.wait(wire.HEARTBEAT_SECONDS) and self.loss is None:
            self._outbox.put(wire.encode({"type": "heartbeat"}))
            if time.monotonic() > self._deadline:
                self._is_silent = True
                self._mark_lost(
                    f"it has been silent for {self._timeout:g} s, so its link is cut or it has "
                    "frozen (see --stall-timeout)"
                )

    def _mark_lost(self, reason: str) -> None:
        with self._lock:
            if self.loss is not None:
                return
            self.loss = reason
            waiting, self._calls = self._calls, {}
        self._events.put(AgentEvent(self._index, {"type": "lost", "reason": reason}))
        for future in waiting.values():
            future.set_exception(self._lost_error())

    def _lost_error(self) -> LaunchError:
        return LaunchError(f"Lost {self.name}: {self.loss}.")
