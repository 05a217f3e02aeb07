"""File operations that the launcher asks for."""

from __future__ import annotations

import filecmp
import hashlib
import os
import re
import shutil
from contextlib import suppress

_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")


def expand(path: str) -> str:
    """Return `path` made absolute, with `~` and variables replaced. Unset variables stay."""
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def fill_in(path: str, env: dict[str, str]) -> str:
    """Replace `~` and variables in `path`. An unset one is an error, unless that path exists."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        known = {**os.environ, **env}
        literal = path[: match.end()] + path[match.end() :].partition("/")[0]
        if name not in known and not os.path.exists(os.path.expanduser(literal)):
            raise OSError(
                f"the variable {name} in {path} is not set in a login that runs a command. "
                "Give it under `env`, or spell it out"
            )
        return known.get(name, match[0])

    return os.path.expanduser(_VARIABLE.sub(value, path))


def listing(path: str) -> dict[str, list[int]] | None:
    """Return [size, mtime, mode] by file under `path` ("." for a file), or None if missing."""
    with suppress(OSError):
        os.listdir(os.path.dirname(path))  # Makes an NFS client forget that `path` was missing.
    if not os.path.exists(path):
        return None
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    found = {}
    for file in [path] if os.path.isfile(path) else files:
        with suppress(FileNotFoundError):
            status = os.stat(file)
            name = os.path.relpath(file, path)
            found[name] = [status.st_size, status.st_mtime_ns, status.st_mode]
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
    """Move the finished copy `partial` to `path`.

    Folders are named by their content, so if another launcher's copy is there already, only the
    files that it lacks or that differ are moved in.
    """
    try:
        os.replace(partial, path)
    except OSError:
        if not os.path.isdir(path):
            raise
        present = listing(path) or {}
        for name in listing(partial) or {}:
            ours, theirs = os.path.join(partial, name), os.path.join(path, name)
            if name not in present or not filecmp.cmp(ours, theirs, shallow=False):
                os.renames(ours, theirs)
        remove(partial)


def remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            os.unlink(path)
