"""The cache: immutable folders of plain arrays, each named by a key of all that shaped it."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.errors import UserError
from runners.files import atomic_writer, digest, write_json
from runners.locks import building
from runners.places import cache_folder

CACHE_VERSION = 1

Arrays = dict[str, NDArray[Any]]

_INDEX = "index.json"


class Cache:
    def __init__(self, root: str | None = None) -> None:
        self.root = cache_folder(root)

    @staticmethod
    def name(kind: str, inputs: Any) -> str:
        return f"prepared/{kind}-{digest([CACHE_VERSION, inputs])}"

    def entry(self, kind: str, inputs: Any, build: Callable[[], Arrays]) -> str:
        """The name of the entry for `inputs`, built now unless it exists.

        Of several processes that ask at once, one builds and the others wait for its lock, which
        the kernel releases if the builder dies.
        """
        name = self.name(kind, inputs)
        if not self.is_whole(name):
            folder = self.root / name
            folder.parent.mkdir(parents=True, exist_ok=True)
            with building(folder):
                if not self.is_whole(name):
                    _write(folder, build())
        return name

    def is_whole(self, name: str) -> bool:
        folder = self.root / name
        try:
            sizes = json.loads((folder / _INDEX).read_bytes())["sizes"]
            return all((folder / file).stat().st_size == size for file, size in sizes.items())
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def open(self, name: str) -> Arrays:
        """Memory-map an entry's arrays."""
        if not self.is_whole(name):
            raise UserError(
                f"{self.root / name} was removed or damaged during the run. "
                "Run again, and it will be rebuilt."
            )
        files = sorted((self.root / name).glob("*.npy"))
        return {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in files}


def _write(folder: Path, arrays: Arrays) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        for name, array in arrays.items():
            with atomic_writer(partial / f"{name}.npy") as file:
                np.save(file, np.ascontiguousarray(array), allow_pickle=False)
        sizes = {file.name: file.stat().st_size for file in sorted(partial.iterdir())}
        write_json(partial / _INDEX, {"format_version": CACHE_VERSION, "sizes": sizes})
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
