"""The cache: immutable folders of plain arrays, each named by a key of all that shaped it."""

import io
import json
import math
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runners.base import events
from runners.base.errors import UserError, describe_os_error
from runners.base.files import atomic_writer, digest, file_crc32, write_json
from runners.base.locks import building, if_unclaimed
from runners.base.mapped import require_disk
from runners.base.places import cache_folder
from runners.base.spilling import MORE_DISK, blocks, spilling_to

CACHE_VERSION = 1

Arrays = dict[str, NDArray[Any]]

_INDEX = "index.json"
_MAX_BYTES_ALWAYS_CHECKED = 64 << 20
_SECONDS_TRUSTED = 24 * 3600


class Cache:
    """An entry's `index.json` has each file's size and CRC-32.

    Every process that opens a small entry compares its checksums. Those of a large one are compared
    once a day, and whenever one of its files has changed.
    """

    def __init__(self, root: str | None = None) -> None:
        self.root = cache_folder(root)
        self._checked: set[str] = set()
        """Entries whose checksums this object has compared. Once is enough for a run."""

    @staticmethod
    def name(kind: str, inputs: Any) -> str:
        return f"prepared/{kind}-{digest([CACHE_VERSION, inputs])}"

    def entry(self, kind: str, inputs: Any, build: Callable[[], Arrays]) -> str:
        """Return the name of the entry for `inputs`, building it unless it exists undamaged.

        Of several processes that ask at once, one builds and the others wait for its lock, which
        the kernel releases if the builder dies.
        """
        name = self.name(kind, inputs)
        if not self.is_whole(name):
            folder = self.root / name
            folder.parent.mkdir(parents=True, exist_ok=True)
            with building(folder):
                if not self.is_whole(name):
                    if folder.exists():
                        events.note(f"{folder} is damaged: building it again")
                    _remove_abandoned(folder.parent)
                    with spilling_to(folder.parent):
                        _write(folder, build())
                    self._checked.add(name)
        return name

    def is_whole(self, name: str) -> bool:
        return self._state(name) == "whole"

    def _state(self, name: str) -> Literal["whole", "missing", "damaged"]:
        """An entry is damaged only if it was read and is wrong. A read that fails may pass."""
        folder = self.root / name
        try:
            index = json.loads((folder / _INDEX).read_bytes())
            if any((folder / file).stat().st_size != size for file, size in index["sizes"].items()):
                return "damaged"
            if name not in self._checked and not _has_checksums(folder, index["crc32"]):
                return "damaged"
        except (FileNotFoundError, NotADirectoryError):
            return "missing"
        except OSError as error:
            raise UserError(
                f"Cannot read the cache: {describe_os_error(error)}. Check the disk or mount of "
                f"{self.root}, and run again."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            return "damaged"
        self._checked.add(name)
        return "whole"

    def open(self, name: str) -> Arrays:
        """Memory-map an entry's arrays."""
        folder = self.root / name
        state = self._state(name)
        if state == "damaged":
            shutil.rmtree(folder, ignore_errors=True)  # If it is a copy, it is then sent again.
        if state != "whole":
            raise UserError(
                f"{folder} was removed or is damaged. Run again, and it will be rebuilt."
            )
        files = sorted(folder.glob("*.npy"))
        return {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in files}


def _has_checksums(folder: Path, checksums: dict[str, int]) -> bool:
    state = _state_if_large(folder)
    with suppress(OSError, ValueError, KeyError, TypeError):
        stamp = json.loads(_stamp_of(folder).read_bytes())
        if stamp["state"] == state and 0 <= time.time() - stamp["time"] < _SECONDS_TRUSTED:
            return True
    if any(file_crc32(folder / file) != crc for file, crc in checksums.items()):
        return False
    _stamp(folder, state)
    return True


def _state_if_large(folder: Path) -> str | None:
    """Return a key that changes with any write. One can restore a file's mtime, but not ctime."""
    files = {file.name: file.stat() for file in folder.iterdir()}
    if sum(status.st_size for status in files.values()) <= _MAX_BYTES_ALWAYS_CHECKED:
        return None
    return digest({name: [s.st_ino, s.st_size, s.st_ctime_ns] for name, s in files.items()})


def _stamp(folder: Path, state: str | None) -> None:
    """Record that the checksums were right in this state, unless the cache is read-only."""
    if state is not None:
        with suppress(OSError):
            write_json(_stamp_of(folder), {"state": state, "time": time.time()})


def _stamp_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.checked")


def _remove_abandoned(parent: Path) -> None:
    """Remove the entries whose builder was killed while it wrote them."""
    for partial in parent.glob(".*.partial"):
        name = partial.name.removeprefix(".").removesuffix(".partial")
        with suppress(OSError):  # In a shared cache, it may be another user's.
            if partial.is_dir():
                with if_unclaimed(parent / name) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(partial)


def _write(folder: Path, arrays: Arrays) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    kind = folder.name.rpartition("-")[0]
    num_bytes = sum(array.nbytes for array in arrays.values())
    require_disk(folder.parent, num_bytes, f"Storing the {kind}", MORE_DISK)
    partial.mkdir()
    try:
        files = {f"{name}.npy": array for name, array in sorted(arrays.items())}
        checksums = {name: _save(partial / name, array, kind) for name, array in files.items()}
        sizes = {name: (partial / name).stat().st_size for name in files}
        index = {"format_version": CACHE_VERSION, "sizes": sizes, "crc32": checksums}
        write_json(partial / _INDEX, index)
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
        _stamp(folder, _state_if_large(folder))
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _save(path: Path, array: NDArray[Any], kind: str) -> int:
    """Write an npy file block by block, and return its CRC-32."""
    array = np.atleast_1d(array)
    assert not array.dtype.hasobject
    header, descr = io.BytesIO(), np.lib.format.dtype_to_descr(array.dtype)
    np.lib.format.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": False, "shape": array.shape}
    )
    checksum = zlib.crc32(header.getvalue())
    with atomic_writer(path) as file:
        file.write(header.getvalue())
        all_blocks = blocks(len(array), math.prod(array.shape[1:]))
        for block in events.in_phase(f"Storing the {kind}", all_blocks):
            piece = np.ascontiguousarray(array[block]).reshape(-1).view(np.uint8).data
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
    return checksum
