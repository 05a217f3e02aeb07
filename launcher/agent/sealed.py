"""A TCP connection on which every frame proves knowledge of a shared secret.

Frames cannot be forged, replayed or reordered. They are not encrypted, just as the training
traffic on the same network is not.
"""

from __future__ import annotations

import hmac
import os
import socket
import struct

_NONCE_BYTES, _TAG_BYTES = 16, 32
_MAX_FRAME_BYTES = 1 << 16


class SealedChannel:
    def __init__(self, connection: socket.socket, secret: str, is_server: bool) -> None:
        self._connection, self._stream = connection, connection.makefile("rb")
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ours = os.urandom(_NONCE_BYTES)
        connection.sendall(ours)
        theirs = self._stream.read(_NONCE_BYTES)
        # The role keeps a server's own frames from being reflected back at it.
        own_role, other_role = (b"server", b"client") if is_server else (b"client", b"server")
        self._send_key = hmac.digest(secret.encode(), own_role + ours + theirs, "sha256")
        self._receive_key = hmac.digest(secret.encode(), other_role + theirs + ours, "sha256")
        self._num_sent = self._num_received = 0

    def send(self, data: bytes) -> None:
        for start in range(0, len(data), _MAX_FRAME_BYTES):
            frame = data[start : start + _MAX_FRAME_BYTES]
            tag = _tag(self._send_key, self._num_sent, frame)
            self._num_sent += 1
            self._connection.sendall(struct.pack("!I", len(frame)) + tag + frame)

    def receive(self) -> bytes:
        """The next frame; b"" at the end, or at the first frame that is not genuine."""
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
