"""Connects agents over the data network, to find routes, detect cut links and measure speed."""

from __future__ import annotations

import json
import socket
import threading
import time
from contextlib import suppress
from typing import Callable

from . import wire
from .authentication import Gate, prove

_CONNECT_SECONDS = 5
_BLOCK = bytes(1 << 18)


class PeerLinks:
    def __init__(self, send: Callable[..., None], token: str, timeout: float) -> None:
        self._send, self._token, self._timeout = send, token, timeout
        self._index = -1
        self._watched: dict[int, socket.socket] = {}
        self._reserved: socket.socket | None = None
        self._gate: Gate | None = None

    def listen(self, index: int, address: str) -> int:
        """Listen at `address` only, replacing any earlier listener, and return the port."""
        self._index = index
        earlier, self._gate = self._gate, Gate(address, self._token)
        if earlier is None:
            threading.Thread(target=self._monitor, daemon=True).start()
        else:
            earlier.shut()
        threading.Thread(target=self._accept, args=(self._gate,), daemon=True).start()
        return self._gate.port

    def reserve_port(self) -> int:
        """Return a free port for rank 0's rendezvous, and keep it bound without listening.

        Other programs then cannot pick it, but one that sets SO_REUSEADDR, as torch does, can.
        """
        if self._reserved is not None:
            self._reserved.close()
        self._reserved = socket.socket()
        self._reserved.bind(("", 0))
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(self._reserved.getsockname()[1])

    def reach(self, peer: int, address: str, port: int) -> str:
        """Check that `peer` answers at `address`, and return this host's end of that route."""
        with self._connect(peer, address, port, "reach") as connection:
            return str(connection.getsockname()[0])

    def watch(self, peer: int, address: str, port: int) -> None:
        self._watched[peer] = self._connect(peer, address, port, "watch")

    def measure(self, peer: int, address: str, port: int, seconds: float) -> dict[str, float]:
        """Return the median round trip to `peer` in seconds, and the rate to it in bits/s."""
        with self._connect(peer, address, port, "echo") as connection:
            trips = []
            for _ in range(21):
                start = time.perf_counter()
                connection.sendall(b".")
                connection.recv(1)
                trips.append(time.perf_counter() - start)
        with self._connect(peer, address, port, "sink") as connection:
            connection.settimeout(60)
            start = time.perf_counter()
            sent = 0
            while time.perf_counter() - start < seconds:
                sent += connection.send(_BLOCK)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
            rate = 8 * sent / (time.perf_counter() - start)
        return {"round_trip": sorted(trips)[len(trips) // 2], "rate": rate}

    def _connect(self, peer: int, address: str, port: int, purpose: str) -> socket.socket:
        connection = socket.create_connection((address, port), _CONNECT_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        prove(connection, self._token)
        connection.sendall(json.dumps([self._index, peer, purpose]).encode() + b"\n")
        if connection.recv(1) != b"+":
            connection.close()
            raise OSError("another machine answers at that address")
        return connection

    def _accept(self, gate: Gate) -> None:
        for connection in gate.admitted():
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError, TypeError), connection:
            connection.settimeout(60)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection.makefile("rb") as stream:
                peer, wanted, purpose = json.loads(stream.readline(256))
            if wanted != self._index:
                return
            connection.sendall(b"+")
            if purpose == "watch":
                self._watched[peer] = connection.dup()
                return
            for data in iter(lambda: connection.recv(len(_BLOCK)), b""):
                if purpose == "echo":
                    connection.sendall(data)

    def _monitor(self) -> None:
        """Report watched peers that go silent. The launcher itself notices one that disconnects."""
        heard: dict[int, float] = {}
        while True:
            time.sleep(wire.HEARTBEAT_SECONDS)
            for peer, connection in list(self._watched.items()):
                now = time.monotonic()
                try:
                    connection.setblocking(False)
                    connection.send(b".")
                    if connection.recv(4096):
                        heard[peer] = now
                except BlockingIOError:
                    pass
                except OSError:
                    self._watched.pop(peer).close()
                    continue
                if now - heard.setdefault(peer, now) > self._timeout:
                    self._watched.pop(peer).close()
                    self._send({"type": "cut", "peer": peer})
