"""Layer norm, ReLU and keyed dropout in Triton: one pass forward and one backward."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from runners.kernels.activation import EPSILON
from runners.kernels.base.host import computed_type
from runners.kernels.dropout import Dropout
from runners.kernels.gpu.dropout import mask_arguments, multipliers
from runners.kernels.gpu.tiles import row_tiles, tile_at

MOST_PROGRAMS = 1024
"""The largest grid of backward. Each program sums its tiles' weight gradients, without atomics."""

_EPSILON = tl.constexpr(EPSILON)


def norm_relu_dropout(x: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout | None) -> Tensor:
    activated: Tensor = _Activation.apply(x.contiguous(), weight, bias, dropout)
    return activated


class _Activation(torch.autograd.Function):
    """Saves only its input. Backward computes the mean, the variance and the mask again."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout | None
    ) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        ctx.mask = mask_arguments(x, dropout)
        result = torch.empty_like(x)
        num_tiles, constants = row_tiles(x)
        _forward[(num_tiles,)](x, weight, bias, *ctx.mask, result, len(x), **constants)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        saved = ctx.saved_tensors
        x = saved[0]
        result = torch.empty_like(x)
        num_tiles, constants = row_tiles(x)
        sums = x.new_empty(min(num_tiles, MOST_PROGRAMS), 2, x.shape[1], dtype=computed_type(x))
        _backward[(len(sums),)](
            *saved, *ctx.mask, gradient.contiguous(), result, sums, len(x), **constants
        )
        for_weight, for_bias = sums.sum(0)
        return result, for_weight, for_bias, None


@triton.jit
def _normalised(x, places, exists, WIDTH: tl.constexpr, KIND: tl.constexpr):
    """Return a tile with rows of mean 0 and variance 1, and their inverse standard deviations."""
    numbers = tl.load(x + places, exists, 0).to(KIND)
    centred = tl.where(exists, numbers - tl.sum(numbers, 1)[:, None] / WIDTH, 0)
    variance = tl.sum(centred * centred, 1)[:, None] / WIDTH
    inverse = 1 / tl.sqrt(variance + tl.full((), _EPSILON, KIND))
    return centred * inverse, inverse


@triton.jit(do_not_specialize=["key", "num_rows"])
def _forward(
    x, weight, bias, ids, table, key, result, num_rows,
    WIDTH: tl.constexpr, KIND: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, COLUMNS)[None, :]
    rows, places, exists = tile_at(tl.program_id(0), columns, num_rows, WIDTH, ROWS)
    normal, _ = _normalised(x, places, exists, WIDTH, KIND)
    values = normal * tl.load(weight + columns, columns < WIDTH, 0).to(KIND)
    values += tl.load(bias + columns, columns < WIDTH, 0).to(KIND)
    values = tl.where(values <= 0, 0, values)  # Unlike a maximum, this keeps NaN.
    if table is not None:
        values *= multipliers(ids, table, key, rows, columns, num_rows, WIDTH).to(KIND)
    tl.store(result + places, values.to(result.dtype.element_ty), exists)


@triton.jit(do_not_specialize=["key", "num_rows"])
def _backward(
    x, weight, bias, ids, table, key, gradient, result, sums, num_rows,
    WIDTH: tl.constexpr, KIND: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, COLUMNS)[None, :]
    scale = tl.load(weight + columns, columns < WIDTH, 0).to(KIND)
    shift = tl.load(bias + columns, columns < WIDTH, 0).to(KIND)
    for_weight, for_bias = tl.zeros((ROWS, COLUMNS), KIND), tl.zeros((ROWS, COLUMNS), KIND)
    tile = tl.program_id(0)
    while tile < tl.cdiv(num_rows, ROWS):
        rows, places, exists = tile_at(tile, columns, num_rows, WIDTH, ROWS)
        normal, inverse = _normalised(x, places, exists, WIDTH, KIND)
        passed = tl.load(gradient + places, exists, 0).to(KIND)
        if table is not None:
            passed *= multipliers(ids, table, key, rows, columns, num_rows, WIDTH).to(KIND)
        passed = tl.where(normal * scale + shift <= 0, 0, passed)
        for_weight += passed * normal
        for_bias += passed
        passed *= scale
        through_moments = tl.sum(passed, 1)[:, None] + normal * tl.sum(passed * normal, 1)[:, None]
        for_x = (passed - through_moments / WIDTH) * inverse
        tl.store(result + places, for_x.to(result.dtype.element_ty), exists)
        tile += tl.num_programs(0)
    program_sums = sums + tl.program_id(0) * 2 * WIDTH + columns
    tl.store(program_sums, tl.sum(for_weight, 0)[None, :], columns < WIDTH)
    tl.store(program_sums + WIDTH, tl.sum(for_bias, 0)[None, :], columns < WIDTH)
