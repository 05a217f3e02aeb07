"""Keeps code, and files that say what to run, in folders that no other user can change."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from contextlib import suppress
from typing import Iterator

PRIVATE_FOLDER = "~/.halograph"
"""This folder is used in place of a cache that other users can write."""


def private_path(cache: str, name: str) -> str:
    """Return the path of `name` in the cache, or in `PRIVATE_FOLDER` if that is exposed."""
    for base in (cache, os.path.expanduser(PRIVATE_FOLDER)):
        path = os.path.join(base, name)
        if (reason := exposure(path)) is None:
            return os.path.realpath(path)
    raise PermissionError(f"{reason}, so {path} is not safe to use. Make it yours alone")


def make_private(path: str) -> str:
    """Create the folder that `private_path` returned, with mode 0700 whatever the umask."""
    for folder in _ancestors(path):
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700 if folder == path else 0o755)
    if reason := exposure(path):  # Another user created it first, in a folder like /tmp.
        raise PermissionError(f"{reason}. Run again")
    return path


def exposure(path: str, inside: list[str] | None = None) -> str | None:
    """Return how another user, apart from root, could change `path`, or None if none can.

    This checks the folders above it, and everything below it or only the entries in `inside`.
    """
    given, path = os.path.abspath(path), os.path.realpath(path)
    # Both paths count, because a link on the way can be changed too.
    for folder in dict.fromkeys([*_ancestors(given), *_ancestors(path)]):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(folder)
            # In a sticky folder, others can add entries but cannot replace ours.
            is_sticky = folder != path and bool(status.st_mode & stat.S_ISVTX)
            if reason := _other_writer(folder, status, is_sticky):
                return reason
    pending = [path] if inside is None else [os.path.join(path, name) for name in inside]
    while pending:
        entry = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(entry)
            if reason := _other_writer(entry, status, is_sticky=False):
                return reason
            if stat.S_ISDIR(status.st_mode) and status.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
                pending += [os.path.join(entry, name) for name in os.listdir(entry)]
    return None


def _ancestors(path: str) -> Iterator[str]:
    """Yield the folders above `path` from the top down, and then `path`.

    The home folder and those above it are skipped: whoever can write them controls the account.
    """
    parent = os.path.dirname(path)
    home = os.path.expanduser("~")
    if path != parent:
        if parent not in (home, os.path.realpath(home)):
            yield from _ancestors(parent)
        yield path


def _other_writer(path: str, status: os.stat_result, is_sticky: bool) -> str | None:
    if status.st_uid not in (os.geteuid(), 0):
        return f"{path} belongs to another user"
    if is_sticky or stat.S_ISLNK(status.st_mode):
        return None
    if status.st_mode & stat.S_IWOTH:
        return f"everyone can write {path}"
    if status.st_mode & stat.S_IWGRP and not _is_group_private(path, status.st_gid):
        return f"a group can write {path}"
    return None


def _is_group_private(path: str, gid: int) -> bool:
    """Return whether `gid` is this user's one-member group, as on Debian and RHEL (umask 002)."""
    with suppress(OSError):  # With an ACL, the group's bits apply to everyone whom it lists.
        if "system.posix_acl_access" in os.listxattr(path):
            return False
    try:
        user = pwd.getpwuid(os.geteuid())
        group = grp.getgrgid(gid)
    except KeyError:
        return False
    return gid == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}
