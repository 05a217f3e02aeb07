"""Turning a list of edges into sorted rows, in memory that does not grow with the edges.

It is a distribution sort. The entries are dealt into *buckets* of consecutive rows, each written
from front to back. Each bucket is then small enough to be sorted within a processor's cache.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from runners.base import events
from runners.base.spilling import blocks, large_array
from runners.compiling.jit import BOOL, IDS, INDPTR, INT, array, compiled, output
from runners.machine.limits import usable_cores

_Ids = NDArray[np.int32]
_Counts = NDArray[np.int64]
_Keys = NDArray[np.int64]
"""Each entry's row, column, and whether it is the reverse of an edge, in 31 + 31 + 1 bits."""
_Weights = NDArray[np.float32]
"""Kernels take an empty array if the edges have no weights."""

_MIN_BUCKET_SIZE = 1 << 16
_MAX_BUCKETS = 1 << 11  # Each is written to at once, so each needs a page and a line of cache.
_BIN_BITS = 16  # Entries are counted in this many bits' bins of rows, which then form the buckets.
_MAX_THREADS = 8
_NO_WEIGHTS = np.empty(0, np.float32)
_WEIGHTS, _OUTPUT_WEIGHTS, _COUNTS = array(types.float32), output(types.float32), output(INT)


def scratch_bytes(num_edges: int, directed: bool, has_weights: bool) -> int:
    """Return the most that `sorted_rows` holds at once, its result included."""
    return num_edges * (1 if directed else 2) * (20 if has_weights else 12)


def sorted_rows(
    sources: NDArray[Any],
    targets: NDArray[Any],
    num_vertices: int,
    directed: bool,
    weights: NDArray[Any] | None,
) -> tuple[_Counts, _Ids, _Weights | None]:
    """Return the offsets, indices and weights that `CsrGraph.from_edges` describes."""
    num_threads = min(len(blocks(len(sources))), _MAX_THREADS)
    num_threads = min(num_threads, usable_cores()) if num_threads > 1 else 1
    with ThreadPoolExecutor(num_threads) as pool:
        in_threads: Any = pool.map if num_threads > 1 else map
        sorter = _Sorter(sources, targets, weights, num_vertices, directed)
        return sorter.merged(*sorter.dealt(in_threads, num_threads), in_threads, num_threads)


class _Sorter:
    def __init__(
        self,
        sources: NDArray[Any],
        targets: NDArray[Any],
        weights: NDArray[Any] | None,
        num_vertices: int,
        directed: bool,
    ) -> None:
        self._ends, self._weights = (sources, targets), weights
        self._num_vertices, self._directed = num_vertices, directed
        self._shift = max(int(num_vertices).bit_length() - _BIN_BITS, 0)

    def dealt(
        self, in_threads: Callable[..., Any], num_threads: int
    ) -> tuple[_Keys, _Weights, list[slice]]:
        """Return the entries' keys and weights, bucket by bucket, and the buckets' ranges."""
        num_edges = len(self._ends[0])
        counts = np.zeros((num_threads, (self._num_vertices >> self._shift) + 1), np.int64)

        def count(thread: int, block: slice) -> None:
            _count(*self._block(block), self._directed, self._shift, counts[thread])

        for group in _groups(blocks(num_edges), num_threads, "Counting"):
            list(in_threads(count, range(num_threads), group))

        bin_sizes = counts.sum(axis=0)
        num_entries = int(bin_sizes.sum())
        bucket_size = max(num_entries // _MAX_BUCKETS, _MIN_BUCKET_SIZE)
        wanted = (np.cumsum(bin_sizes) - bin_sizes) // bucket_size
        _, first_bins, bucket_of = np.unique(wanted, return_index=True, return_inverse=True)
        sizes = np.add.reduceat(counts, first_bins, axis=1).T  # A bucket has a range per thread.
        cursors = (np.cumsum(sizes).reshape(sizes.shape) - sizes).T.copy()
        bounds = [*cursors[0].tolist(), num_entries]

        keys = large_array(num_entries, np.int64)
        weights = large_array(0 if self._weights is None else num_entries, np.float32)
        buckets = bucket_of.astype(np.int32)

        def deal(thread: int, block: slice) -> None:
            edges = self._block(block)
            _deal(*edges, self._directed, self._shift, buckets, cursors[thread], keys, weights)

        for group in _groups(blocks(num_edges), num_threads, "Grouping"):
            list(in_threads(deal, range(num_threads), group))
        return keys, weights, list(map(slice, bounds, bounds[1:]))

    def merged(
        self,
        keys: _Keys,
        weights: _Weights,
        buckets: list[slice],
        in_threads: Callable[..., Any],
        num_threads: int,
    ) -> tuple[_Counts, _Ids, _Weights | None]:
        """Sort each bucket, and merge the entries that have the same row and column."""
        indptr = np.zeros(self._num_vertices + 1, np.int64)
        indices, merged = large_array(len(keys), np.int32), large_array(len(weights), np.float32)

        def sort(bucket: slice) -> tuple[_Ids, _Weights]:
            if not len(weights):
                return _merge(np.sort(keys[bucket]), _NO_WEIGHTS, indptr[1:])
            order = np.argsort(keys[bucket])
            return _merge(keys[bucket][order], weights[bucket][order], indptr[1:])

        size, has_weights = 0, False
        for group in _groups(buckets, 2 * num_threads, "Sorting"):
            for columns, values in in_threads(sort, group):
                indices[size : size + len(columns)] = columns
                merged[size : size + len(values)] = values
                has_weights = has_weights or bool((values != 1).any())
                size += len(columns)
        return np.cumsum(indptr, out=indptr), indices[:size], merged[:size] if has_weights else None

    def _block(self, block: slice) -> tuple[_Ids, _Ids, _Weights]:
        sources, targets = (np.ascontiguousarray(ends[block], np.int32) for ends in self._ends)
        if self._weights is None:
            return sources, targets, _NO_WEIGHTS
        return sources, targets, np.ascontiguousarray(self._weights[block], np.float32)


def _groups(jobs: Sequence[slice], size: int, verb: str) -> Iterator[Sequence[slice]]:
    """Yield a few jobs at a time, so that neither results nor an interrupt wait for long."""
    groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    return events.in_phase(f"{verb} edges", groups)


@compiled((IDS, IDS, _WEIGHTS, BOOL, INT, _COUNTS))
def _count(
    sources: _Ids, targets: _Ids, weights: _Weights, directed: bool, shift: int, counts: _Counts
) -> None:
    for edge in range(len(sources)):
        if sources[edge] != targets[edge] and (len(weights) == 0 or weights[edge] != 0):
            counts[targets[edge] >> shift] += 1
            counts[sources[edge] >> shift] += not directed


@compiled((IDS, IDS, _WEIGHTS, BOOL, INT, IDS, _COUNTS, _COUNTS, _OUTPUT_WEIGHTS))
def _deal(
    sources: _Ids,
    targets: _Ids,
    weights: _Weights,
    directed: bool,
    shift: int,
    buckets: _Ids,
    cursors: _Counts,
    keys: _Keys,
    dealt_weights: _Weights,
) -> None:
    for edge in range(len(sources)):
        row, column = np.int64(targets[edge]), np.int64(sources[edge])
        if row != column and (len(weights) == 0 or weights[edge] != 0):
            for is_reverse in range(1 if directed else 2):
                bucket = buckets[row >> shift]
                keys[cursors[bucket]] = row << 32 | column << 1 | is_reverse
                if len(weights):
                    dealt_weights[cursors[bucket]] = weights[edge]
                cursors[bucket] += 1
                row, column = column, row


@compiled((INDPTR, _WEIGHTS, _COUNTS))
def _merge(keys: _Keys, weights: _Weights, degrees: _Counts) -> tuple[_Ids, _Weights]:
    """Return the column and weight of each distinct entry of sorted `keys`, and count them.

    The weights of equal keys add up. Of an entry's two directions, the heavier counts.
    """
    columns, merged = np.empty(len(keys), np.int32), np.zeros(len(weights), np.float32)
    size, previous, total = 0, -1, 0.0
    for entry, key in enumerate(keys):
        is_new = key >> 1 != previous >> 1
        size += is_new
        degrees[key >> 32] += is_new
        columns[size - 1] = (key & 0xFFFFFFFF) >> 1
        if len(weights):
            total = weights[entry] + (total if key == previous else 0.0)
            merged[size - 1] = max(merged[size - 1], total)
        previous = key
    return columns[:size], merged[:size]
