"""A hash table from a vertex's id to its row, for looking up the ends of many edges.

pyarrow's `index_in` builds its table anew in every call, and waits for one cache miss after
another, so its time grows much faster than the graph. This table is built once, and prefetches
for a batch of ids, so that the misses overlap.
"""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numpy.typing import NDArray
from pyarrow import compute

from runners.compiling.jit import INDPTR, array, compiled, output
from runners.datasets.base.texts import Texts
from runners.datasets.tables.cells.rows import matches
from runners.graph.csr import Ids, Offsets

INTEGER = r"^-?\d+$"

_BYTES, _SLOTS = array(types.uint8), array(types.int64)
_EMPTY, _ROW_BITS = -1, 31
_BATCH = 256
# Three zeros may be thousands, as in 1.000.
_WITH_ZEROS = r"^(-?(?:0|[1-9]\d*))[.,](?:00?|0{4,})$"
_WITH_EXPONENT = r"^-?\d(?:\.(?P<decimals>\d+))?[eE]\+(?P<exponent>\d\d)$"
_MAX_EXACT_EXPONENT = 14  # float64 holds every number of 15 digits.

Bytes = NDArray[np.uint8]


def as_texts(cells: pa.Array) -> Texts:
    """Convert text without nulls to `Texts`. A `large_string` array is not copied."""
    cells = cells.cast(pa.large_string())
    _, offsets, utf8 = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    return Texts(bounds, np.frombuffer(utf8 or b"", np.uint8, bounds[-1]))


def as_integers(cells: pa.Array) -> pa.Array:
    """Write ids that were saved as floats, as in 54.0 or 5.400e+01, as whole numbers."""
    cells = compute.replace_substring_regex(cells, _WITH_ZEROS, r"\1")
    has_exponent = matches(cells, _WITH_EXPONENT)
    if not has_exponent.any():
        return cells
    is_exact = has_exponent & ~are_rounded(cells)
    values = cells.filter(is_exact).cast(pa.float64()).to_numpy()
    is_whole = values == np.floor(values)
    is_exact[is_exact] = is_whole
    integers = pa.array(values[is_whole].astype(np.int64)).cast(cells.type)
    return compute.replace_with_mask(cells, pa.array(is_exact), integers)


def are_rounded(cells: pa.Array) -> NDArray[np.bool_]:
    """Which ids have lost their last digits, as 1.23457E+11 has. R's 1e+05 has lost none."""
    parts = compute.extract_regex(cells, _WITH_EXPONENT)
    decimals = compute.utf8_length(compute.struct_field(parts, "decimals")).fill_null(0).to_numpy()
    exponents = compute.struct_field(parts, "exponent").cast(pa.int32()).fill_null(0).to_numpy()
    is_cut_short = (decimals > 2) & (decimals < exponents)
    return np.asarray(is_cut_short | (exponents > _MAX_EXACT_EXPONENT))


class IdIndex:
    """Uses linear probing. A slot has a row in its low bits, and the hash's high bits above."""

    def __init__(self, ids: pa.Array) -> None:
        self.cells, self._ids = ids, as_texts(ids)
        self._slots = np.full(2 << len(ids).bit_length(), _EMPTY, dtype=np.int64)
        _insert(_hashes(self._ids.offsets, self._ids.utf8), self._slots)

    def __contains__(self, cell: str) -> bool:
        return bool(self.rows(pa.array([cell], pa.string()))[0] >= 0)

    @cached_property
    def hashtags(self) -> frozenset[str]:
        """The ids that start with `#`."""
        return frozenset(self.cells.filter(compute.starts_with(self.cells, "#")).to_pylist())

    def rows(self, cells: pa.Array) -> Ids:
        """Return the row of the id in each cell, or -1 for an unknown id.

        If no id is spelled as the cell is, 54.0 finds 54, and 54 finds 54.0.
        """
        found = self._exact_rows(cells)
        if len(unknown := np.flatnonzero(found < 0)):
            integers = as_integers(cells.take(unknown))
            if matches(integers, INTEGER).any():
                found[unknown] = self._of_integers._exact_rows(integers)
        return found

    @cached_property
    def _of_integers(self) -> "IdIndex":
        integers = as_integers(self.cells)
        return self if integers.equals(self.cells) else IdIndex(integers)

    def _exact_rows(self, cells: pa.Array) -> Ids:
        ids, wanted = self._ids, as_texts(cells)
        found: Ids = _find(self._slots, ids.offsets, ids.utf8, wanted.offsets, wanted.utf8)[0]
        return found


@compiled((INDPTR, _BYTES))
def _hashes(offsets: Offsets, utf8: Bytes) -> Offsets:
    """Hash each string with FNV-1a, mix the halves, and keep 62 bits."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(hashes)):
        value = np.uint64(0xCBF29CE484222325)
        for place in range(offsets[row], offsets[row + 1]):
            value = (value ^ np.uint64(utf8[place])) * np.uint64(0x100000001B3)
        value = (value ^ (value >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        hashes[row] = (value ^ (value >> np.uint64(32))) >> np.uint64(2)
    return hashes


@compiled((_SLOTS, output(types.int64)))
def _insert(hashes: Offsets, slots: Offsets) -> None:
    for row, value in enumerate(hashes):
        slot = value & (len(slots) - 1)
        while slots[slot] != _EMPTY:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = (value >> _ROW_BITS << _ROW_BITS) | row


@compiled((_SLOTS, INDPTR, _BYTES, INDPTR, _BYTES))
def _find(slots: Offsets, offsets: Offsets, utf8: Bytes, ends: Offsets, cells: Bytes) -> Any:
    """Return the rows, and a sum of the prefetched bytes that keeps their reads compiled in."""
    hashes, mask, row_mask = _hashes(ends, cells), len(slots) - 1, (1 << _ROW_BITS) - 1
    found, ahead, total = np.full(len(hashes), -1, np.int32), np.empty(_BATCH, np.int64), 0
    for first in range(0, len(hashes), _BATCH):
        count = min(_BATCH, len(hashes) - first)
        for index in range(count):
            ahead[index] = slots[hashes[first + index] & mask]
        for index in range(count):
            ahead[index] = offsets[max(ahead[index], 0) & row_mask]
        for index in range(count if len(utf8) else 0):
            total += utf8[min(ahead[index], len(utf8) - 1)]
        for cell in range(first, first + count):
            slot, size = hashes[cell] & mask, ends[cell + 1] - ends[cell]
            while slots[slot] != _EMPTY and found[cell] < 0:
                row, same = slots[slot] & row_mask, 0
                is_alike = slots[slot] >> _ROW_BITS == hashes[cell] >> _ROW_BITS
                if is_alike and offsets[row + 1] - offsets[row] == size:
                    while same < size and utf8[offsets[row] + same] == cells[ends[cell] + same]:
                        same += 1
                    found[cell] = row if same == size else -1
                slot = (slot + 1) & mask
    return found, total
