"""Dot products of pairs of rows on a CPU, and their gradient. No row is copied per pair."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from runners.compiling.jit import INT, array, output
from runners.kernels.base.host import flat, in_threads, kernel, shares
from runners.kernels.cpu.simd import get, prefetch, put, real

_PAIRS_AHEAD, _PREFETCH_STEP = 8, 16


def pair_dots(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return the dot product of `rows[first]` and `rows[second]`, whose indices are int64."""
    dots, width = rows.new_empty(len(first)), rows.shape[1]
    arguments = (flat(rows), width, flat(first), flat(second), flat(dots))
    in_threads(partial(_dots, *arguments), shares(len(first), len(first) * width))
    return dots


def pair_gradients(rows: Tensor, first: Tensor, second: Tensor, slopes: Tensor) -> Tensor:
    """Return the gradient of `rows` from the `slopes` of `pair_dots`. Threads share the rows."""
    total, width = torch.zeros_like(rows, memory_format=torch.contiguous_format), rows.shape[1]
    arguments = (flat(rows), width, flat(first), flat(second), flat(slopes), flat(total))
    in_threads(partial(_spread, *arguments), shares(len(rows), len(first) * width))
    return total


@kernel(lambda s, _: (array(s), INT, array(INT), array(INT), output(s), INT, INT))
def _dots(rows: Any, width: int, first: Any, second: Any, dots: Any, start: int, stop: int) -> None:
    for pair in range(start, stop):
        ahead = get(second, min(pair + _PAIRS_AHEAD, stop - 1)) * width
        for line in range(0, width, _PREFETCH_STEP):
            prefetch(rows, ahead + line)
        one, other, total = get(first, pair) * width, get(second, pair) * width, real(rows, 0)
        for column in range(width):
            total += get(rows, one + column) * get(rows, other + column)
        put(dots, pair, total)


@kernel(lambda s, _: (array(s), INT, array(INT), array(INT), array(s), output(s), INT, INT))
def _spread(
    rows: Any, width: int, first: Any, second: Any, slopes: Any, total: Any, start: int, stop: int
) -> None:
    for pair in range(len(first)):
        ahead = get(second, min(pair + _PAIRS_AHEAD, len(first) - 1)) * width
        for line in range(0, width, _PREFETCH_STEP):
            prefetch(rows, ahead + line)
            prefetch(total, ahead + line)
        ends, slope = (get(first, pair), get(second, pair)), get(slopes, pair)
        for side in range(2):
            if start <= ends[side] < stop:
                to, of = ends[side] * width, ends[1 - side] * width
                for column in range(width):
                    put(
                        total, to + column, get(total, to + column) + slope * get(rows, of + column)
                    )
