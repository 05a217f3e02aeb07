"""Authenticates TCP connections with a shared secret, which is itself never sent."""

from __future__ import annotations

import errno
import hmac
import os
import selectors
import socket
import struct
from contextlib import suppress
from typing import Iterator

_MAX_WAITING = 256
_NONCE_BYTES, _TAG_BYTES = 16, 32
_MAX_FRAME_BYTES = 1 << 16


def prove(connection: socket.socket, secret: str) -> None:
    """Answer the challenge of the `Gate` at the other end of `connection`."""
    with connection.makefile("rb") as stream:
        connection.sendall(_answer(secret, stream.read(_NONCE_BYTES)))


def _answer(secret: str, challenge: bytes) -> bytes:
    return hmac.digest(secret.encode(), b"gate" + challenge, "sha256")


class Gate:
    """A listener that admits only connections that prove to know the secret.

    Until then a connection costs one socket, and no thread or process. If too many are waiting, the
    oldest is closed.
    """

    def __init__(self, address: str, secret: str) -> None:
        self._secret = secret
        self._listener = socket.create_server((address, 0), backlog=_MAX_WAITING)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._selector = selectors.PollSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._waiting: dict[socket.socket, tuple[bytes, bytearray]] = {}
        """Maps each connection, oldest first, to the right answer and the bytes it has sent."""

    def admitted(self) -> Iterator[socket.socket]:
        """Yield each connection that gives the right answer, until `shut` is called."""
        while True:
            ready = {key.fileobj for key, _ in self._selector.select()}
            for connection in [waiting for waiting in self._waiting if waiting in ready]:
                if self._read_answer(connection):
                    yield connection
            try:
                if self._listener in ready:
                    self._challenge(self._listener.accept()[0])
            except OSError as error:
                if error.errno == errno.EINVAL:
                    break
        self.release()

    def shut(self) -> None:
        """Stop listening. Any thread may call this."""
        self._listener.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """Close this process's copies of the sockets. A forked process keeps its own."""
        for connection in (self._listener, *self._waiting):
            connection.close()

    def _challenge(self, connection: socket.socket) -> None:
        if len(self._waiting) == _MAX_WAITING:
            self._forget(next(iter(self._waiting))).close()
        challenge = os.urandom(_NONCE_BYTES)
        self._waiting[connection] = _answer(self._secret, challenge), bytearray()
        self._selector.register(connection, selectors.EVENT_READ)
        connection.sendall(challenge)

    def _read_answer(self, connection: socket.socket) -> bool:
        """Read more of an answer, and return whether it is now complete and right."""
        expected, given = self._waiting[connection]
        data = b""
        with suppress(OSError):
            data = connection.recv(len(expected) - len(given), socket.MSG_DONTWAIT)
        given += data
        if data and len(given) < len(expected):
            return False
        self._forget(connection)
        is_right = hmac.compare_digest(given, expected)
        if not is_right:
            connection.close()
        return is_right

    def _forget(self, connection: socket.socket) -> socket.socket:
        del self._waiting[connection]
        self._selector.unregister(connection)
        return connection


class SignedChannel:
    """A TCP connection whose frames carry an HMAC, so none can be forged, replayed or reordered.

    Frames are not encrypted, just as the training traffic on the same network is not.
    """

    def __init__(self, connection: socket.socket, secret: str, is_server: bool) -> None:
        self._connection = connection
        self._stream = connection.makefile("rb")
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ours = os.urandom(_NONCE_BYTES)
        connection.sendall(ours)
        theirs = self._stream.read(_NONCE_BYTES)
        # The role keeps a server's own frames from being reflected back at it.
        our_role, their_role = (b"server", b"client") if is_server else (b"client", b"server")
        self._send_key = hmac.digest(secret.encode(), our_role + ours + theirs, "sha256")
        self._receive_key = hmac.digest(secret.encode(), their_role + theirs + ours, "sha256")
        self._num_sent = self._num_received = 0

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_FRAME_BYTES):
            frame = data[start : start + _MAX_FRAME_BYTES]
            tag = _tag(self._send_key, self._num_sent, frame)
            self._num_sent += 1
            self._connection.sendall(struct.pack("!I", len(frame)) + tag + frame)

    def receive(self) -> bytes:
        """Return the next frame, or b"" at the end of input or if its HMAC is wrong."""
        header = self._stream.read(4 + _TAG_BYTES)
        size = int.from_bytes(header[:4], "big")
        if size > _MAX_FRAME_BYTES:
            return b""
        frame = self._stream.read(size)
        expected = _tag(self._receive_key, self._num_received, frame)
        self._num_received += 1
        return frame if hmac.compare_digest(header[4:], expected) else b""


def _tag(key: bytes, number: int, frame: bytes) -> bytes:
    return hmac.digest(key, struct.pack("!Q", number) + frame, "sha256")
