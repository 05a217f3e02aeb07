"""The cache: immutable folders of plain arrays, each named by a key of all that shaped it."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from runners.base import events
from runners.base.errors import UserError, describe_os_error
from runners.base.files import atomic_writer, digest, file_crc32, write_json
from runners.base.locks import building
from runners.base.places import cache_folder

CACHE_VERSION = 1

Arrays = dict[str, NDArray[Any]]

_INDEX = "index.json"


class Cache:
    """An entry's `index.json` has each file's size and CRC-32."""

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
            unchecked = {} if name in self._checked else index["crc32"]
            if any(file_crc32(folder / file) != crc for file, crc in unchecked.items()):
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


def _write(folder: Path, arrays: Arrays) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        for name, array in arrays.items():
            with atomic_writer(partial / f"{name}.npy") as file:
                np.save(file, np.ascontiguousarray(array), allow_pickle=False)
        files = sorted(partial.iterdir())
        index = {
            "format_version": CACHE_VERSION,
            "sizes": {file.name: file.stat().st_size for file in files},
            "crc32": {file.name: file_crc32(file) for file in files},
        }
        write_json(partial / _INDEX, index)
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
