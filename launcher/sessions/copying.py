"""Copies files between hosts, this machine included, through their agents."""

import posixpath
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

from launcher.base.errors import LaunchError
from launcher.sessions.connection import Connection

_CHUNK_BYTES = 1 << 19
_CHUNKS_IN_FLIGHT = 4


@dataclass(frozen=True)
class HostPath:
    """A path on a host."""

    agent: Connection
    path: str

    def __truediv__(self, name: str) -> "HostPath":
        return HostPath(self.agent, posixpath.normpath(posixpath.join(self.path, name)))

    def listing(self) -> dict[str, list[int]] | None:
        return cast(dict[str, list[int]] | None, self.agent.call("listing", path=self.path))

    def sizes(self) -> dict[str, int]:
        return {name: size for name, (size, *_) in (self.listing() or {}).items()}

    def hash_files(self, names: Sequence[str]) -> str | None:
        """Return a hash of these files' names and contents, or None if one is missing."""
        return cast(str | None, self.agent.call("hash_files", folder=self.path, names=names))

    def remove(self) -> None:
        self.agent.call("remove", path=self.path)


def is_shared(folder: HostPath, other: Connection) -> bool:
    """Return whether a file written in `folder` appears on `other`, at the same path."""
    name = f".probe-{secrets.token_hex(8)}"
    folder.agent.call("write", b"", path=(folder / name).path, offset=0)
    try:
        return (HostPath(other, folder.path) / name).listing() is not None
    finally:
        (folder / name).remove()


def private_folder(agent: Connection, cache: str, name: str) -> HostPath:
    """Create a folder that no other user of the host can change, in the cache if that is safe."""
    path = agent.call("private_path", cache=cache, name=name)
    return HostPath(agent, agent.call("make_private", path=path))


def copy_folder(source: HostPath, target: HostPath) -> int:
    """Copy an immutable folder unless `target` has it, and return the bytes sent.

    The folder appears whole or not at all, also when several launchers send it at once.
    """
    files = source.listing() or {}
    sizes = {name: size for name, (size, *_) in files.items()}
    if sizes.items() <= target.sizes().items():
        return 0
    with _published(target) as partial:
        for name, (size, _, mode) in files.items():
            _stream(source / name, partial / name, size, mode & 0o777 | 0o600)
    return sum(sizes.values())


def copy_code(
    source: HostPath, names: Sequence[str], agent: Connection, cache: str, kind: str
) -> str:
    """Copy the files `names` to a private folder on the host if needed, and return its path."""
    digest = source.hash_files(names)
    target = private_folder(agent, cache, f"{kind}/{digest}")
    if target.hash_files(names) != digest:
        with _published(target, staging=target) as partial:
            for name in names:
                size, _, mode = ((source / name).listing() or {})["."]
                _stream(source / name, partial / name, size, mode & 0o755 | 0o600)
    return target.path


def copy_file(source: HostPath, target: HostPath, size: int) -> None:
    with _published(target) as partial:
        _stream(source, partial, size)


@contextmanager
def _published(target: HostPath, staging: HostPath | None = None) -> Iterator[HostPath]:
    """Yield a temporary place in `staging` or beside `target`, and then rename it to `target`."""
    name = f".{posixpath.basename(target.path)}.{secrets.token_hex(4)}.partial"
    partial = (staging or target / "..") / name
    try:
        yield partial
        target.agent.call("publish", partial=partial.path, path=target.path)
    except BaseException:
        with suppress(LaunchError):
            partial.remove()
        raise


def _stream(source: HostPath, target: HostPath, size: int, mode: int = 0o666) -> None:
    read, write = source.agent.submit, target.agent.submit
    offsets = range(0, max(size, 1), _CHUNK_BYTES)
    chunks = _pipelined(
        read("read", path=source.path, offset=offset, length=min(_CHUNK_BYTES, size - offset))
        for offset in offsets
    )
    writes = _pipelined(
        write("write", chunk, path=target.path, offset=offset, mode=mode)
        for offset, chunk in zip(offsets, chunks, strict=True)
    )
    list(writes)


def _pipelined(calls: Iterator[Future[Any]]) -> Iterator[Any]:
    """Yield the result of each call in order, while the next few are already under way."""
    pending = deque(islice(calls, _CHUNKS_IN_FLIGHT))
    while pending:
        pending.extend(islice(calls, 1))
        yield pending.popleft().result()
