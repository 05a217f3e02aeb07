"""Compiled kernels on disk: one immutable file each, named by a key of all that shaped it.

numba's own cache is keyed by a file's path, misses changes to what a kernel calls, and has an
index that concurrent writers overwrite. Here the writers of one name all write equivalent code,
and rename it into place, so hosts that share a folder need no lock.

Loading a kernel runs it, so only files and folders that no other user can write are used.
"""

import hashlib
import os
import pickle
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from runners.base.files import atomic_writer, digest
from runners.base.places import CACHE_VARIABLE, PRIVATE_FOLDER

_FORMAT_VERSION = 1
_CHECKSUM_BYTES = 32


def kernel_folders() -> list[Path]:
    """Return the cache folders. Kernels are read from any, and written to the first writable.

    The user's folder comes before the data cache, so that a new one of those compiles nothing.
    """
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    places = [
        os.environ.get("NUMBA_CACHE_DIR") or f"{user_cache}/halograph",
        os.environ.get(CACHE_VARIABLE),
        PRIVATE_FOLDER,
    ]
    return [Path(os.path.expanduser(place), "kernels").absolute() for place in places if place]


class KernelCache(NullCache):
    """Replaces numba's cache, whose dispatcher calls `load_overload` and `save_overload`."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._name = function.__name__.strip("_")
        self._inputs = [
            _FORMAT_VERSION,
            *(library.__version__ for library in (numba, llvmlite, np)),
            sys.implementation.cache_tag,
            [str(getattr(numba.config, name)) for name in ("OPT", "BOUNDSCHECK")],
            _describe([options, function], set()),
        ]

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        for folder in kernel_folders():
            with suppress(OSError):
                stored = _read_private(folder, name)
                checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    # Machine code needs numba's allocator only. The rest is slow to import.
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store a compiled kernel. If no folder is writable, warn; it is compiled next time."""
        if result.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        name = self._file_name(signature, result.codegen)
        payload = dumps(result._reduce())
        for folder in kernel_folders():
            with suppress(OSError):
                folder.parent.mkdir(0o755, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                with _opened_private(folder), atomic_writer(folder / name) as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(hashlib.sha256(payload).digest() + payload)
                return
        _warn_of_no_folder()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        processor = codegen.magic_tuple()
        return f"{self._name}-{digest([self._inputs, str(signature), processor])}.kernel"


def _read_private(folder: Path, name: str) -> bytes:
    """Read a file that no other user can write. Checking after opening rules out a swap."""
    with _opened_private(folder) as parent, _opened_private(name, parent) as descriptor:
        return b"".join(iter(partial(os.read, descriptor, 1 << 20), b""))


@contextmanager
def _opened_private(path: Path | str, parent: int | None = None) -> Iterator[int]:
    """Raises `PermissionError` if anyone but this user and root can write the file or folder."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=parent)
    try:
        status = os.fstat(descriptor)
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(path)
        yield descriptor
    finally:
        os.close(descriptor)


@cache
def _warn_of_no_folder() -> None:
    print(
        f"Warning: kernels are compiled at every start, because {kernel_folders()[0]} cannot be "
        "written, or others can write it. Set NUMBA_CACHE_DIR to a folder that is yours alone.",
        file=sys.stderr,
    )


def _describe(value: Any, seen: set[Any]) -> Any:
    """Describe a value that numba freezes into a kernel, with no paths, lines or addresses."""
    if hasattr(value, "py_func"):
        return _describe([value.py_func, value.targetoptions], seen)
    if isinstance(value, FunctionType | type):
        return [value.__module__, value.__qualname__, _describe(_parts(value, seen), seen)]
    if isinstance(value, numba.core.extending._Intrinsic):
        return _describe(value._defn, seen)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _describe(value.co_consts, seen)]
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.tolist()]
    if isinstance(value, tuple | list):
        return [_describe(item, seen) for item in value]
    if isinstance(value, dict):
        return {str(key): _describe(item, seen) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return repr(value)


def _parts(value: FunctionType | type, seen: set[Any]) -> list[Any]:
    """Return a function's or class's code and what it refers to. A library's version suffices."""
    if value in seen or value.__module__.partition(".")[0] in ("numba", "llvmlite", "numpy"):
        return []
    seen.add(value)
    if isinstance(value, type):
        return [part for part in vars(value).values() if isinstance(part, FunctionType)]
    scope = value.__globals__
    used = {name: scope[name] for name in sorted(_names(value.__code__)) if name in scope}
    enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, used, enclosed]


def _names(code: CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
