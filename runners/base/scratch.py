"""Where large arrays go while a graph is prepared or a run is offloaded.

Code that allocates a row per vertex or per edge asks `spilling.large_array`, or within a step
`kernels.base.host.new_rows`, and so need not know whether they are mapped from files.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runners.base.mapped import prefer_huge_pages, scratch_array

_ALIGNMENT = 64

_active: ContextVar["Scratch | None"] = ContextVar("scratch", default=None)


class Arena:
    """A buffer that is lent out in pieces. Reuse spares every step the faults of new pages."""

    def __init__(self, buffer: NDArray[np.uint8]) -> None:
        prefer_huge_pages(buffer)
        self._buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :]
        self._lent: dict[int, int] = {}
        """The end of each piece, by its start."""

    def lend(self, num_bytes: int) -> NDArray[np.uint8] | None:
        """Return the first free piece of this size, if any. It is lent until the result itself is
        freed: a numpy view of it does not keep it."""
        start = 0
        for begin, end in sorted(self._lent.copy().items()):
            if begin - start >= num_bytes:
                break
            start = end
        if start + num_bytes > len(self._buffer):
            return None
        self._lent[start] = start + num_bytes + -num_bytes % _ALIGNMENT
        piece = self._buffer[start : start + num_bytes]
        weakref.finalize(piece, self._lent.pop, start)
        return piece


class Scratch:
    def __init__(
        self,
        folder: Path | None,
        min_mapped_bytes: int,
        advice: str,
        table_bytes: int = 0,
        kept_bytes: int = 0,
    ) -> None:
        """Without a `folder`, everything is in memory. `advice` is for a user whose disk is full.

        A step's tables take about `table_bytes`, of which `kept_bytes` stay in memory in any case.
        """
        self._folder, self._min_mapped_bytes, self._advice = folder, min_mapped_bytes, advice
        self._arenas = [Arena(np.empty(kept_bytes, np.uint8))] if kept_bytes else []
        self._next_bytes = table_bytes - kept_bytes
        self.arena_bytes = kept_bytes

    def folder_for(self, num_bytes: int) -> Path | None:
        """Return where an array of this size is mapped from, or None if it stays in memory."""
        return self._folder if num_bytes >= self._min_mapped_bytes else None

    def array(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised array that outlasts a step."""
        num_cells = math.prod(map(int, shape)) if isinstance(shape, Sequence) else int(shape)
        if folder := self.folder_for(num_cells * np.dtype(dtype).itemsize):
            return scratch_array(folder, shape, dtype, self._advice)
        return np.empty(shape, dtype)

    def table(self, num_bytes: int) -> NDArray[np.uint8]:
        """Return uninitialised bytes for use within a step, as `Arena.lend` does."""
        for arena in self._arenas:
            if (piece := arena.lend(num_bytes)) is not None:
                return piece
        size, self._next_bytes = max(self._next_bytes, num_bytes), 0
        self._arenas.append(Arena(self.array(size + _ALIGNMENT, np.uint8)))
        self.arena_bytes += size
        return self.table(num_bytes)


@contextmanager
def using(scratch: Scratch | None) -> Iterator[None]:
    """Have this thread take its large arrays from `scratch`."""
    token = _active.set(scratch)
    try:
        yield
    finally:
        _active.reset(token)


def active_scratch() -> Scratch | None:
    return _active.get()
