"""Layer norm, ReLU and dropout in one pass over the rows, and one more for their backward."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.compiling.jit import INT, array, output
from runners.kernels.base.chosen import best
from runners.kernels.base.host import (
    computed_type,
    flat,
    in_threads,
    is_compiled_for,
    kernel,
    new_rows,
    shares,
    summed_in_threads,
)
from runners.kernels.cpu.simd import fetch, get, put, real
from runners.kernels.dropout import Dropout, window_of

EPSILON = 1e-5
_ROWS_PER_SUM = 1 << 14  # A longer running sum of float32 would lose digits.
_AHEAD = 512  # The prefetch distance, in elements.


def norm_relu_dropout(x: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout | None) -> Tensor:
    """Return dropout(ReLU(LayerNorm(x))) for `x` [rows, width]; `weight` and `bias` are [width]."""
    if not is_compiled_for(x):
        return best(with_tensor_ops)(x, weight, bias, dropout)
    dropout = dropout or Dropout(x.new_zeros(len(x), dtype=torch.int64), 0, 0)
    kind = computed_type(x)
    activated: Tensor = _Activation.apply(x.contiguous(), weight.to(kind), bias.to(kind), dropout)
    return activated


def with_tensor_ops(x: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout | None) -> Tensor:
    """Compute `norm_relu_dropout` with torch's operators."""
    x = functional.layer_norm(x, x.shape[1:], weight.to(x.dtype), bias.to(x.dtype), EPSILON).relu_()
    return x if dropout is None else dropout(x)


class _Activation(torch.autograd.Function):
    """Saves only its input, and each row's mean and inverse standard deviation, for backward."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, dropout: Dropout) -> Tensor:
        moments, result = weight.new_empty(len(x), 2), new_rows(x, *x.shape)
        ctx.save_for_backward(x, weight, bias, moments)
        ctx.dropout = dropout
        arguments = (*map(flat, (x, weight, bias, moments)), *dropout.arguments(x), flat(result))
        in_threads(partial(_forward, *arguments), shares(len(x), x.numel()))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        saved = ctx.saved_tensors
        x, weight = saved[:2]
        result = new_rows(x, *x.shape)
        arguments = (*map(flat, saved), *ctx.dropout.arguments(x), flat(gradient), flat(result))

        def task(start: int, stop: int) -> Tensor:
            tops = range(start, stop, _ROWS_PER_SUM)
            sums = np.zeros((len(tops), 3, len(weight)), arguments[1].dtype)
            for top, run_sums in zip(tops, sums, strict=True):
                _backward(*arguments, *run_sums, top, min(top + _ROWS_PER_SUM, stop))
            return torch.from_numpy(sums.sum(0))

        sums = summed_in_threads(task, shares(len(x), x.numel()))
        return result, sums[0], sums[1], None


def _arguments(s: Any, r: Any) -> tuple[Any, ...]:
    return array(s), array(r), array(r), output(r), array(INT), array(r), INT


@kernel(lambda s, r: (*_arguments(s, r), output(s), INT, INT))
def _forward(
    x: Any,
    weight: Any,
    bias: Any,
    moments: Any,
    ids: Any,
    table: Any,
    key: int,
    result: Any,
    start: int,
    stop: int,
) -> None:
    """Write the activated rows to `result`, and their statistics to `moments` [rows, 2]."""
    width, zero = len(weight), real(x, 0)
    share = real(x, 1 / width)
    for row in range(start, stop):
        place, window = row * width, window_of(ids, row, key)
        fetch(x, place + _AHEAD, width)
        fetch(result, place + _AHEAD, width)
        total = squares = zero
        for column in range(width):
            total += get(x, place + column)
        mean = total / real(x, width)
        for column in range(width):
            centred = get(x, place + column) - mean
            squares += centred * centred
        inverse = real(x, 1) / math.sqrt(squares * share + real(x, EPSILON))
        put(moments, 2 * row, mean)
        put(moments, 2 * row + 1, inverse)
        for column in range(width):
            normal = (get(x, place + column) - mean) * inverse
            value = normal * get(weight, column) + get(bias, column)
            value = zero if value <= zero else value
            put(result, place + column, value * get(table, window + column))


@kernel(lambda s, r: (*_arguments(s, r), array(s), output(s), *[output(r)] * 3, INT, INT))
def _backward(
    x: Any,
    weight: Any,
    bias: Any,
    moments: Any,
    ids: Any,
    table: Any,
    key: int,
    gradient: Any,
    result: Any,
    for_weight: Any,
    for_bias: Any,
    passed: Any,
    start: int,
    stop: int,
) -> None:
    """Write the gradient of `x` to `result`, and add the others to `for_weight` and `for_bias`.

    `passed` is scratch space for one row's gradient after it has passed dropout and ReLU.
    """
    width, zero = len(weight), real(x, 0)
    share = real(x, 1 / width)
    for row in range(start, stop):
        place, window = row * width, window_of(ids, row, key)
        fetch(x, place + _AHEAD, width)
        fetch(gradient, place + _AHEAD, width)
        fetch(result, place + _AHEAD, width)
        mean, inverse = get(moments, 2 * row), get(moments, 2 * row + 1)
        total = along = zero
        for column in range(width):
            normal = (get(x, place + column) - mean) * inverse
            value = normal * get(weight, column) + get(bias, column)
            upstream = get(gradient, place + column) * get(table, window + column)
            upstream = zero if value <= zero else upstream
            put(passed, column, upstream)
            total += upstream * get(weight, column)
            along += upstream * get(weight, column) * normal
        for column in range(width):
            normal = (get(x, place + column) - mean) * inverse
            upstream = get(passed, column)
            put(for_weight, column, get(for_weight, column) + upstream * normal)
            put(for_bias, column, get(for_bias, column) + upstream)
            for_normal = upstream * get(weight, column)
            through_moments = (total + normal * along) * share
            put(result, place + column, (for_normal - through_moments) * inverse)
