"""Sparse-times-dense products on a CPU.

A row's sum stays in vector registers, and its neighbours' rows are prefetched some edges ahead.
"""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from runners.compiling.jit import BOOL, IDS, INDPTR, INT, array, inlined, output
from runners.graph.csr import Ids, Offsets
from runners.kernels.base.host import factors, flat, in_threads, kernel, shares, summed_in_threads
from runners.kernels.cpu.simd import (
    add_scaled,
    fetch,
    get,
    lanes,
    load,
    prefetch,
    put,
    real,
    store,
    zeros,
)

_EDGES_AHEAD, _ROWS_AHEAD = 14, 6
_PREFETCH_STEP = 32  # Every other cache line of float32. The processor fetches the other.


def sum_rows(
    indptr: Offsets, indices: Ids, values: Tensor | None, x: Tensor, total: Tensor, adds: bool
) -> None:
    """Write a CSR matrix times `x` [columns, width] to the contiguous `total`, or add it if `adds`.
    Without `values`, all entries are 1."""
    arguments = (indptr, indices, *factors(values, x), flat(x), flat(total), x.shape[1], adds)
    in_threads(partial(_sum_rows, *arguments), row_shares(indptr, x.shape[1]))


def spread_rows(indptr: Offsets, indices: Ids, values: Tensor, x: Tensor, height: int) -> Tensor:
    """Return a CSR matrix's transpose times `x`, as [height, width]. Each thread holds a copy of
    the result, so it should be small."""
    arguments = (indptr, indices, flat(values), flat(x.to(values.dtype)), x.shape[1])

    def task(start: int, stop: int) -> Tensor:
        total = values.new_zeros(height, x.shape[1])
        _spread_rows(*arguments, flat(total), start, stop)
        return total

    return summed_in_threads(task, row_shares(indptr, x.shape[1]))


def sum_flat_rows(
    indptr: Offsets, indices: Ids, values: tuple[Any, int], x: Any, total: Any, width: int
) -> None:
    """Compute `sum_rows` in this thread, for flat arrays and the `factors` of the values."""
    _sum_rows(indptr, indices, *values, x, total, width, False, 0, len(indptr) - 1)


def add_flat_rows(rows: Ids, values: Any, total: Any, width: int) -> None:
    """Add the first rows of `values` to the given `rows` of `total`. Both are flat."""
    _add_rows(rows, values, total, width, 0, len(rows))


def row_shares(indptr: Offsets, width: int) -> list[int]:
    """Return row bounds that give each thread about the same number of edges."""
    edges = shares(int(indptr[-1]), int(indptr[-1]) * width)
    return [0, *np.searchsorted(indptr, edges[1:-1]).tolist(), len(indptr) - 1]


@inlined
def _sum_panel(zero: Any, task: Any, row: int, column: int) -> Any:
    """Compute `lanes(zero)` columns of a result row in registers. Return the next column."""
    indptr, indices, values, step, x, total, width, adds = task
    sums = load(zero, total, row * width + column) if adds else zero
    final = len(indices) - 1
    for edge in range(get(indptr, row), get(indptr, row + 1)):
        ahead = get(indices, min(edge + _EDGES_AHEAD, final)) * width + column
        for line in range(0, lanes(zero), _PREFETCH_STEP):
            prefetch(x, ahead + line)
        source = load(zero, x, get(indices, edge) * width + column)
        sums = add_scaled(sums, get(values, edge * step), source)
    store(total, row * width + column, sums)
    return column + lanes(zero)


@kernel(lambda s, r: (INDPTR, IDS, array(r), INT, array(s), output(s), INT, BOOL, INT, INT))
def _sum_rows(
    indptr: Offsets,
    indices: Ids,
    values: Any,
    step: int,
    x: Any,
    total: Any,
    width: int,
    adds: bool,
    start: int,
    stop: int,
) -> None:
    wide, half, narrow = zeros(x, 8), zeros(x, 4), zeros(x, 1)
    task = (indptr, indices, values, step, x, total, width, adds)
    for row in range(start, stop):
        first, last, column = get(indptr, row), get(indptr, row + 1), np.int64(0)
        if adds and first == last:
            continue
        while column + lanes(wide) <= width:
            column = _sum_panel(wide, task, row, column)
        if column + lanes(half) <= width:
            column = _sum_panel(half, task, row, column)
        # Unless it adds, the last panel may overlap the one before.
        while column < width and (column if adds else 0) + lanes(narrow) <= width:
            column = _sum_panel(narrow, task, row, min(column, width - lanes(narrow)))
        for rest in range(column, width):
            summed = get(total, row * width + rest) if adds else real(x, 0)
            for edge in range(first, last):
                summed += get(values, edge * step) * get(x, get(indices, edge) * width + rest)
            put(total, row * width + rest, summed)


@kernel(lambda _, r: (INDPTR, IDS, array(r), array(r), INT, output(r), INT, INT))
def _spread_rows(
    indptr: Offsets,
    indices: Ids,
    values: Any,
    x: Any,
    width: int,
    total: Any,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        for edge in range(get(indptr, row), get(indptr, row + 1)):
            value, place = get(values, edge), get(indices, edge) * width
            for column in range(width):
                share = value * get(x, row * width + column)
                put(total, place + column, get(total, place + column) + share)


@kernel(lambda s, _: (IDS, array(s), output(s), INT, INT, INT))
def _add_rows(rows: Ids, values: Any, total: Any, width: int, start: int, stop: int) -> None:
    for index in range(start, stop):
        fetch(total, get(rows, min(index + _ROWS_AHEAD, stop - 1)) * width, width)
        place = get(rows, index) * width
        for column in range(width):
            added = get(total, place + column) + get(values, index * width + column)
            put(total, place + column, added)
