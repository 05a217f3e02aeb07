"""One relation's sums and products on a CPU, a few rows at a time, so that they stay in cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from runners.graph.csr import Ids, Offsets
from runners.kernels.base.host import aligned, factors, flat, in_threads, summed_in_threads
from runners.kernels.cpu.dense import Correlation, Multiplier
from runners.kernels.cpu.sparse import add_flat_rows, row_shares, sum_flat_rows

_ROWS_AT_ONCE = 384  # A multiple of the dense kernels' tiles and blocks.


class Groups(NamedTuple):
    """A CSR matrix, each of whose rows stands for one of the distinct `rows` of a larger one."""

    rows: Ids
    indptr: Offsets
    indices: Ids
    values: Tensor | None


def add_products(groups: Groups, x: Tensor, matrix: Tensor, total: Tensor) -> None:
    """Add `A @ x @ matrix` to the contiguous `total`."""
    target, width = flat(total), total.shape[1]

    def task(start: int, stop: int) -> None:
        multiply, products = Multiplier(matrix, x), _scratch(target, width)
        for rows, sums in _sums(groups, x, start, stop):
            multiply(sums, products, 0, len(rows))
            add_flat_rows(rows, products, target, width)

    in_threads(task, row_shares(groups.indptr, x.shape[1]))


def add_gradients(
    groups: Groups, gradient: Tensor, x: Tensor, weight: Tensor, for_x: Tensor | None
) -> Tensor:
    """`groups` is Aᵀ. Add `Aᵀ @ gradient @ weight` to `for_x`; return `gradientᵀ @ A @ x`."""
    source, width, target = flat(x), x.shape[1], None if for_x is None else flat(for_x)
    counting, ones = np.arange(_ROWS_AT_ONCE + 1), factors(None, x)

    def task(start: int, stop: int) -> Tensor:
        multiply, scratch = Multiplier(weight, x), _scratch(source, width)
        correlation = Correlation(len(weight), width, x)
        for rows, sums in _sums(groups, gradient, start, stop):
            sum_flat_rows(counting[: len(rows) + 1], rows, ones, source, scratch, width)
            correlation.add(sums, scratch, 0, len(rows))
            if target is not None:
                multiply(sums, scratch, 0, len(rows))
                add_flat_rows(rows, scratch, target, width)
        return correlation.total

    return summed_in_threads(task, row_shares(groups.indptr, width))


def _sums(groups: Groups, x: Tensor, start: int, stop: int) -> Iterator[tuple[Ids, Any]]:
    """Yield some rows, and their flat rows of `A @ x`, which the next overwrite."""
    source, width, values = flat(x), x.shape[1], factors(groups.values, x)
    sums = _scratch(source, width)
    for first in range(start, stop, _ROWS_AT_ONCE):
        last = min(first + _ROWS_AT_ONCE, stop)
        sum_flat_rows(groups.indptr[first : last + 1], groups.indices, values, source, sums, width)
        yield groups.rows[first:last], sums


def _scratch(like: Any, width: int) -> Any:
    return aligned(_ROWS_AT_ONCE * width, like.dtype)
