"""Locks and waits for a folder that several hosts may share. Every wait has a time limit."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from runners.base import events
from runners.base.errors import UserError

_BUILD_SECONDS = 6 * 3600
_NFS_SECONDS = 65  # An NFS client may trust what it knows of a folder for a minute.


@contextmanager
def building(folder: Path, patience: float = _BUILD_SECONDS) -> Iterator[None]:
    """Hold the lock for creating `folder`. The kernel frees it if its holder dies."""
    lock = _lock_of(folder)
    try:
        try:
            lock.acquire(timeout=min(patience, 2))
        except Timeout:
            events.note(f"Waiting for another process, which is writing {folder}")
            lock.acquire(timeout=patience)
    except Timeout:
        raise UserError(
            f"Another process has been writing {folder} for {patience:g} s. "
            "If it hangs, stop it (see `halograph status`), and run again."
        ) from None
    try:
        os.listdir(folder.parent)  # Makes an NFS client forget that the folder was missing.
        yield
    finally:
        lock.release()


@contextmanager
def if_unclaimed(folder: Path) -> Iterator[bool]:
    """Hold the lock for creating `folder` if it is free, and yield whether it was."""
    lock = _lock_of(folder)
    with suppress(Timeout):
        lock.acquire(timeout=0)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def _lock_of(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_name(f".{folder.name}.lock"))


def wait_for(path: Path, patience: float = _NFS_SECONDS) -> None:
    """Give a file that another host has written some time to appear."""
    deadline = time.monotonic() + patience
    while path.name not in os.listdir(path.parent) and time.monotonic() < deadline:
        time.sleep(0.1)
