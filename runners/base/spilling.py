"""Arrays that may be larger than memory, such as those with a row per edge.

While a cache entry is built, or a run is offloaded to disk, a large one is *spilled*: it is mapped
from a scratch file. Whoever fills or reads it goes block by block, so that no temporary array is
as large.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runners.base.places import CACHE_VARIABLE
from runners.base.scratch import Scratch, active_scratch, using

MORE_DISK = f"Free some space, or set {CACHE_VARIABLE} to a folder on a larger disk."

_MIN_SPILLED_BYTES = 64 << 20
_CELLS_PER_BLOCK = 1 << 20


def spilling_to(folder: Path) -> AbstractContextManager[None]:
    return using(Scratch(folder, _MIN_SPILLED_BYTES, MORE_DISK))


def spill_folder(num_bytes: int) -> Path | None:
    """Return where an array of this size would be spilled, or None if it stays in memory."""
    scratch = active_scratch()
    return scratch.folder_for(num_bytes) if scratch else None


def large_array(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, but spilled if it is large."""
    scratch = active_scratch()
    return scratch.array(shape, dtype) if scratch else np.empty(shape, dtype)


def blocks(num_rows: int, width: int = 1) -> list[slice]:
    """Cut rows of `width` cells into blocks. There is at least one, which may be empty."""
    step = max(_CELLS_PER_BLOCK // max(width, 1), 1)
    return [slice(start, min(start + step, num_rows)) for start in range(0, num_rows or 1, step)]


def uneven_blocks(sizes: NDArray[Any]) -> list[slice]:
    """Cut rows of these `sizes` into blocks, each of which is at most a row too large."""
    starts = np.cumsum(sizes) - sizes
    cuts = np.flatnonzero(np.diff(starts // _CELLS_PER_BLOCK)) + 1
    return list(map(slice, [0, *cuts], [*cuts, len(sizes)]))


def by_blocks(function: Callable[..., Any], *arrays: NDArray[Any]) -> NDArray[Any]:
    """Return `function(*arrays)`, for a function that makes each row from the arrays' same row."""
    empty = function(*(array[:0] for array in arrays))
    width = max(math.prod(array.shape[1:]) for array in (empty, *arrays))
    result = large_array((len(arrays[0]), *empty.shape[1:]), empty.dtype)
    for block in blocks(len(result), width):
        result[block] = function(*(array[block] for array in arrays))
    return result


def count_by_blocks(condition: Callable[..., Any], *arrays: NDArray[Any]) -> int:
    """Return the number of rows for which `condition(*arrays)` holds."""
    flags = (condition(*(array[block] for array in arrays)) for block in blocks(len(arrays[0])))
    return int(sum(map(np.count_nonzero, flags)))


def selected(values: NDArray[Any], is_kept: NDArray[np.bool_]) -> NDArray[Any]:
    """Return `values[is_kept]`."""
    result = large_array((int(np.count_nonzero(is_kept)), *values.shape[1:]), values.dtype)
    size = 0
    for block in blocks(len(values), math.prod(values.shape[1:])):
        piece = values[block][is_kept[block]]
        result[size : size + len(piece)] = piece
        size += len(piece)
    return result


class GrowingArray:
    """Joins pieces, whose number is not known, along their first axis."""

    def __init__(self) -> None:
        self._room: NDArray[Any] = np.empty(0)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, piece: NDArray[Any]) -> None:
        end = self._size + len(piece)
        if end > len(self._room) or not self._size:
            larger = large_array((2 * end, *piece.shape[1:]), piece.dtype)
            if self._size:
                larger[: self._size] = self.joined()
            self._room = larger
        self._room[self._size : end] = piece
        self._size = end

    def joined(self) -> NDArray[Any]:
        return self._room[: self._size]
