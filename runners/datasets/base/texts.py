"""Stores many strings as two plain arrays, so that the cache can save and memory-map them."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays


@dataclass(frozen=True)
class Texts:
    offsets: NDArray[np.int64]
    utf8: NDArray[np.uint8]

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Texts":
        encoded = [string.encode() for string in strings]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(offsets, np.frombuffer(b"".join(encoded), dtype=np.uint8))

    @classmethod
    def among(cls, arrays: Arrays, name: str) -> "Texts | None":
        """Return the strings that `arrays(name)` stored, or None if there are none."""
        if f"{name}_offsets" not in arrays:
            return None
        return cls(arrays[f"{name}_offsets"], arrays[f"{name}_utf8"])

    @classmethod
    def strings_among(cls, arrays: Arrays, name: str) -> list[str]:
        texts = cls.among(arrays, name)
        return texts.strings() if texts else []

    def arrays(self, name: str) -> Arrays:
        return {f"{name}_offsets": self.offsets, f"{name}_utf8": self.utf8}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: NDArray[np.int32]) -> list[str]:
        bounds = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        data = self.utf8.data
        return [str(data[start:stop], "utf-8") for start, stop in bounds]

    def strings(self, start: int = 0, stop: int | None = None) -> list[str]:
        offsets = self.offsets[start : None if stop is None else stop + 1]
        data = self.utf8[offsets[0] : offsets[-1]].tobytes()
        return [data[a:b].decode() for a, b in pairwise((offsets - offsets[0]).tolist())]
