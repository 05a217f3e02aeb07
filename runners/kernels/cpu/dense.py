"""Products of a tall matrix on a CPU, tiled as by Goto and van de Geijn (2008).

A GNN's products have millions of rows and few columns. A general BLAS copies the tall operand
before it multiplies, which at these widths takes about as long as the arithmetic.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.compiling.jit import BOOL, INT, array, inlined, output
from runners.kernels.base.host import (
    aligned,
    computed_type,
    factors,
    flat,
    in_threads,
    kernel,
    shares,
    summed_in_threads,
)
from runners.kernels.cpu.simd import (
    REGISTER_BYTES,
    add_scaled,
    fetch,
    get,
    is_bfloat16,
    lanes,
    load,
    plain,
    prefetch,
    put,
    real,
    store,
    zeros,
)

_TILE_ROWS, _TILE_REGISTERS = 6, 2  # Twelve sums, two operands and a factor fit in 16 registers.
_BLOCK_ROWS = 64


class Multiplier:
    """Computes rows of `scale * (x @ matrix) + bias`, for flat arrays of the type of `like`."""

    def __init__(
        self, matrix: Tensor, like: Tensor, scale: Tensor | None = None, bias: Tensor | None = None
    ) -> None:
        self._depth, self._width = depth, width = matrix.shape
        kind = computed_type(like)
        numbers = matrix.detach().to(kind).numpy()
        size = _TILE_REGISTERS * REGISTER_BYTES // numbers.itemsize
        padded = np.zeros((depth + 1, width + -width % size), numbers.dtype)
        padded[:depth, :width] = numbers
        if bias is not None:
            padded[depth, :width] = flat(bias.to(kind))
        self._panels = panels = aligned(padded.size, padded.dtype)
        panels.reshape(-1, depth + 1, size)[:] = padded.reshape(depth + 1, -1, size).swapaxes(0, 1)
        self._scale, self._scratch_size = factors(scale, like), _TILE_ROWS * depth + size

    def __call__(self, x: Any, total: Any, start: int, stop: int, adds: bool = False) -> None:
        scratch = np.empty(self._scratch_size, self._panels.dtype)
        arguments = (x, self._depth, self._panels, *self._scale, total, self._width, adds)
        _multiply(*arguments, scratch, start, stop)


class Correlation:
    """Adds up rows of `x.T @ (scale * y)` in one thread, for flat arrays of the type of `like`."""

    def __init__(self, height: int, width: int, like: Tensor, scale: Tensor | None = None) -> None:
        self._height, self._width, self._scale = height, width, factors(scale, like)
        numbers = self._scale[0]
        padded = width + -width % (_TILE_REGISTERS * REGISTER_BYTES // numbers.itemsize)
        sizes = (_BLOCK_ROWS * height, _BLOCK_ROWS * padded, (height + _TILE_ROWS) * padded)
        self._buffers = _, panels, total = [aligned(size, numbers.dtype) for size in sizes]
        panels[:], total[:] = 0, 0
        self.total = torch.from_numpy(total.reshape(-1, padded)[:height, :width])

    def add(self, x: Any, y: Any, start: int, stop: int) -> None:
        _correlate(x, self._height, y, self._width, *self._scale, *self._buffers, start, stop)


def multiply(
    x: Tensor, matrix: Tensor, scale: Tensor | None, bias: Tensor | None, total: Tensor, adds: bool
) -> None:
    """Write `scale * (x @ matrix) + bias` to `total`, or add it if `adds`. `x` is [rows, in]."""
    task = partial(Multiplier(matrix, x, scale, bias), flat(x), flat(total), adds=adds)
    in_threads(task, shares(len(x), x.numel() * matrix.shape[1] // 8))


def correlate(x: Tensor, y: Tensor, scale: Tensor | None) -> Tensor:
    """Return the weight gradient `x.T @ (scale * y)`, for `x` [rows, m] and `y` [rows, n]."""
    arrays, scale = (flat(x), flat(y)), None if scale is None else scale.to(computed_type(x))

    def task(start: int, stop: int) -> Tensor:
        correlation = Correlation(x.shape[1], y.shape[1], x, scale)
        correlation.add(*arrays, start, stop)
        return correlation.total

    return summed_in_threads(task, shares(len(x), x.numel() * y.shape[1] // 8))


@inlined
def _readable(x: Any, offset: int, count: int, scratch: Any) -> Any:
    """Return an array and offset to read `x` from. bfloat16 is converted once, not per tile."""
    if is_bfloat16(x):
        for index in range(count):
            put(scratch, index, get(x, offset + index))
        offset = 0
    return plain(x, scratch), offset


@inlined
def _tile(zero: Any, x: Any, rows: Any, step: int, panels: Any, panel: int, depth: int) -> Any:
    """Multiply six rows of `x` by a panel. `rows` is (first row's offset, last row's, stride)."""
    x0, last, stride = rows
    x1, x2, x3 = min(x0 + stride, last), min(x0 + 2 * stride, last), min(x0 + 3 * stride, last)
    x4, x5 = min(x0 + 4 * stride, last), min(x0 + 5 * stride, last)
    s0 = s1 = s2 = s3 = s4 = s5 = zero
    for k in range(depth):
        row, at = load(zero, panels, panel + k * lanes(zero)), k * step
        s0 = add_scaled(s0, get(x, x0 + at), row)
        s1 = add_scaled(s1, get(x, x1 + at), row)
        s2 = add_scaled(s2, get(x, x2 + at), row)
        s3 = add_scaled(s3, get(x, x3 + at), row)
        s4 = add_scaled(s4, get(x, x4 + at), row)
        s5 = add_scaled(s5, get(x, x5 + at), row)
    return s0, s1, s2, s3, s4, s5


@kernel(
    lambda s, r: (array(s), INT, array(r), array(r), INT, output(s), INT, BOOL, output(r), INT, INT)
)
def _multiply(
    x: Any,
    depth: int,
    panels: Any,
    scale: Any,
    step: int,
    total: Any,
    width: int,
    adds: bool,
    scratch: Any,
    start: int,
    stop: int,
) -> None:
    """Compute rows of `multiply`. A panel is some columns of the matrix, with the bias below."""
    zero, one = zeros(x, _TILE_REGISTERS), real(x, 1)
    size, spare = lanes(zero), _TILE_ROWS * depth
    num_panels = (width + size - 1) // size
    share = spare // max(num_panels, 1) + 1
    for top in range(start, stop, _TILE_ROWS):
        end = min(top + _TILE_ROWS, stop)
        source, first = _readable(x, top * depth, (end - top) * depth, scratch)
        rows = (first, first + (end - top - 1) * depth, depth)
        for index in range(num_panels):
            fetch(x, (top + 2 * _TILE_ROWS) * depth + index * share, share)
            row, column, panel = top, index * size, index * size * (depth + 1)
            bias = load(zero, panels, panel + depth * size)
            for sums in _tile(zero, source, rows, 1, panels, panel, depth):
                if row == end:
                    break
                place = row * width + column
                result = add_scaled(bias, get(scale, row * step), sums)
                prefetch(total, place + 2 * _TILE_ROWS * width)
                row += 1
                if column + size <= width:
                    if adds:
                        result = add_scaled(result, one, load(zero, total, place))
                    store(total, place, result)
                    continue
                store(scratch, spare, result)
                for lane in range(width - column):
                    before = get(total, place + lane) if adds else real(x, 0)
                    put(total, place + lane, before + get(scratch, spare + lane))


@kernel(lambda s, r: (array(s), INT, array(s), INT, array(r), INT, *[output(r)] * 3, INT, INT))
def _correlate(
    x: Any,
    height: int,
    y: Any,
    width: int,
    scale: Any,
    step: int,
    scratch: Any,
    panels: Any,
    total: Any,
    start: int,
    stop: int,
) -> None:
    """Add up `correlate` a block of rows at a time, prefetching the next block meanwhile."""
    zero, one = zeros(x, _TILE_REGISTERS), real(x, 1)
    size = lanes(zero)
    num_panels = (width + size - 1) // size
    num_tiles = max(num_panels * ((height + _TILE_ROWS - 1) // _TILE_ROWS), 1)
    x_share, y_share = _BLOCK_ROWS * height // num_tiles + 1, _BLOCK_ROWS * width // num_tiles + 1
    for top in range(start, stop, _BLOCK_ROWS):
        depth = min(_BLOCK_ROWS, stop - top)
        for row in range(depth):
            factor = get(scale, (top + row) * step)
            for column in range(0, width, size):
                place, target = (top + row) * width + column, column * _BLOCK_ROWS + row * size
                if column + size <= width:
                    store(panels, target, add_scaled(zero, factor, load(zero, y, place)))
                    continue
                for lane in range(width - column):
                    put(panels, target + lane, factor * get(y, place + lane))
        source, first = _readable(x, top * height, depth * height, scratch)
        x_ahead, y_ahead = (top + _BLOCK_ROWS) * height, (top + _BLOCK_ROWS) * width
        for row in range(0, height, _TILE_ROWS):
            for column in range(0, width, size):
                fetch(x, x_ahead, x_share)
                fetch(y, y_ahead, y_share)
                x_ahead, y_ahead = x_ahead + x_share, y_ahead + y_share
                rows, place = (first + row, first + height - 1, 1), row * num_panels * size + column
                for sums in _tile(zero, source, rows, height, panels, column * _BLOCK_ROWS, depth):
                    store(total, place, add_scaled(sums, one, load(zero, total, place)))
                    place += num_panels * size
