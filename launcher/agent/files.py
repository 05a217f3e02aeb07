"""File operations that the launcher asks for."""

from __future__ import annotations

import hashlib
import os
import shutil
from contextlib import suppress


def expand(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def listing(path: str) -> dict[str, list[int]] | None:
    """Size, time and mode of each file under `path` ("." if it is a file), or None if missing."""
    with suppress(OSError):
        os.listdir(os.path.dirname(path))  # Makes an NFS client forget that `path` was missing.
    if not os.path.exists(path):
        return None
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    found = {}
    for file in [path] if os.path.isfile(path) else files:
        with suppress(FileNotFoundError):
            status = os.stat(file)
            found[os.path.relpath(file, path)] = [
                status.st_size,
                status.st_mtime_ns,
                status.st_mode,
            ]
    return found


def hash_files(folder: str, names: list[str]) -> str | None:
    if not os.path.isdir(folder):
        return None
    total = hashlib.sha256()
    for name in names:
        try:
            with open(os.path.join(folder, name), "rb") as file:
                total.update(os.fsencode(name) + hashlib.sha256(file.read()).digest())
        except OSError:
            return None
    return total.hexdigest()[:20]


def free_bytes(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return shutil.disk_usage(path).free


def read(path: str, offset: int, length: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(offset)
        return file.read(length)


def write(path: str, offset: int, data: bytes, mode: int = 0o666) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.seek(offset)
            file.write(data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def publish(partial: str, path: str) -> None:
    """Move a finished copy into place. A folder is named by its content, so where someone else's
    copy got there first, only files that are missing from it or cut short are taken from ours."""
    try:
        os.replace(partial, path)
    except OSError:
        if not os.path.isdir(path):
            raise
        present = listing(path) or {}
        for name, (size, *_) in (listing(partial) or {}).items():
            if name not in present or present[name][0] != size:
                os.renames(os.path.join(partial, name), os.path.join(path, name))
        remove(partial)


def remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)
