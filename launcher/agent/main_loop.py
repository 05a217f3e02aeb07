"""The agent's main loop: answers the launcher's calls, and ends when the launcher goes away."""

from __future__ import annotations

import os
import signal
import threading
import time
from contextlib import suppress
from typing import IO, Any, Callable

from . import facts, files, privacy, processes, wire
from .job import Jobs
from .peer_links import PeerLinks


class MainLoop:
    def __init__(self, incoming: IO[bytes], outgoing: int, settings: dict[str, Any]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._timeout = settings["timeout"]
        self._send_lock = threading.Lock()
        self._last_heard = time.monotonic()
        self._ended = threading.Event()
        self._signal: int | None = None
        self._jobs = Jobs(self.send, self._timeout)
        links = PeerLinks(self.send, settings["token"], self._timeout)
        services: list[Callable[..., Any]] = [
            links.listen,
            links.reach,
            links.watch,
            links.measure,
            links.reserve_port,
            facts.describe_host,
            facts.describe_python,
            facts.list_gpus,
            facts.gpu_driver_fault,
            self._jobs.start,
            self._jobs.stop,
            processes.run_command,
            processes.signal_process,
            files.expand,
            files.fill_in,
            files.listing,
            files.hash_files,
            files.free_bytes,
            files.read,
            files.write,
            files.publish,
            files.remove,
            privacy.private_path,
            privacy.make_private,
            privacy.exposure,
        ]
        self._services = {service.__name__: service for service in services}

    def send(self, message: wire.Message, blob: bytes = b"") -> None:
        data = memoryview(wire.encode(message, blob))
        with self._send_lock:
            try:
                while data:
                    data = data[os.write(self._outgoing, data) :]
            except OSError:
                self._ended.set()

    def on_signal(self, number: int, _frame: object) -> None:
        self._signal = number

    def serve(self) -> None:
        """Return at the end of input, on a signal, or when the launcher has been silent too long.

        This thread never writes, so a blocked pipe cannot keep it from noticing.
        """
        _in_background(self._listen)
        _in_background(self._send_heartbeats)
        while self._signal is None and time.monotonic() - self._last_heard < self._timeout:
            if self._ended.wait(0.05):
                break
        self._jobs.silence()
        if self._signal is not None:
            is_orphan = self._signal == signal.SIGUSR1
            what = "was killed" if is_orphan else f"got {processes.signal_name(self._signal)}"
            _in_background(self.send, {"type": "ending", "reason": f"its agent {what}"}).join(1)

    def _send_heartbeats(self) -> None:
        while True:
            self.send({"type": "heartbeat"})
            time.sleep(wire.HEARTBEAT_SECONDS)

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            for message, blob in iter(lambda: wire.receive(self._incoming), None):
                self._last_heard = time.monotonic()
                if message.get("service") == "start":
                    # A spawner is killed when the thread that forked it ends; this one never does.
                    self._answer(message, blob)
                elif message["type"] == "call":
                    _in_background(self._answer, message, blob)
        self._ended.set()
        threading.Event().wait()

    def _answer(self, call: wire.Message, blob: bytes) -> None:
        reply = {"type": "reply", "id": call["id"]}
        data = {"data": blob} if call["has_data"] else {}
        try:
            value = self._services[call["service"]](**call["arguments"], **data)
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            self.send({**reply, "error": f"{where}{error.strerror or error}"})
        except Exception as error:  # The launcher waits for an answer, whatever went wrong.
            self.send({**reply, "error": repr(error)})
        else:
            if isinstance(value, bytes):
                self.send(reply, value)
            else:
                self.send({**reply, "value": value})


def _in_background(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
