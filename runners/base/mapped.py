"""Arrays that are mapped from files, so that the kernel can take their memory back."""

import errno
import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runners.base.errors import UserError
from runners.base.units import format_bytes


def scratch_array(
    folder: Path, shape: int | Sequence[int], dtype: DTypeLike, advice: str = "Make room there."
) -> NDArray[Any]:
    """Return zeros that are mapped from a private file in `folder`, which must exist.

    The file has no name, so it goes with the array's last view or with the process, however that
    ends. Its blocks are reserved now: a write to a mapped hole on a full disk kills with SIGBUS.
    `advice` ends the message if the file cannot be made.
    """
    sizes = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
    num_bytes = math.prod(sizes) * np.dtype(dtype).itemsize
    if not num_bytes:
        return np.zeros(sizes, dtype)
    try:
        require_disk(folder, num_bytes, "A scratch file", advice)
        with tempfile.TemporaryFile(dir=folder) as file:
            _reserve(file.fileno(), num_bytes)
            return np.ndarray(sizes, dtype, mmap.mmap(file.fileno(), num_bytes))
    except OSError as error:
        reason = "the disk is full" if error.errno == errno.ENOSPC else error.strerror
        size = format_bytes(num_bytes)
        raise UserError(
            f"Cannot make a scratch file of {size} in {folder}: {reason}. {advice}"
        ) from None


def free_disk(folder: Path) -> int:
    """Return the free bytes on the disk of `folder`, which need not exist yet."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    return shutil.disk_usage(existing).free


def require_disk(folder: Path, num_bytes: int, what: str, advice: str) -> None:
    """Refuse `what` unless the disk of `folder` has room for it."""
    free = free_disk(folder)
    if num_bytes > free:
        raise UserError(
            f"{what} needs {format_bytes(num_bytes)} of disk in {folder}, which has "
            f"{format_bytes(free)} free. {advice}"
        )


def release_pages(*arrays: NDArray[Any]) -> None:
    """Stop the arrays' pages from counting as this process's memory. The arrays stay valid."""
    for array in arrays:
        if not array.flags.writeable and (mapping := _mapping_of(array)):
            mapping.madvise(mmap.MADV_DONTNEED)


def prefer_huge_pages(array: NDArray[Any]) -> None:
    """For a file that is overwritten again and again: each page that the kernel has written to
    the disk costs a fault at its next write."""
    if mapping := _mapping_of(array):
        with suppress(AttributeError, OSError):  # Not every system has them.
            mapping.madvise(mmap.MADV_HUGEPAGE)


def _mapping_of(array: NDArray[Any]) -> mmap.mmap | None:
    owner: Any = array
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


def _reserve(descriptor: int, num_bytes: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, num_bytes)
    else:  # macOS lacks it.
        os.ftruncate(descriptor, num_bytes)
