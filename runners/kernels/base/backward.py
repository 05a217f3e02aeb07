"""Helpers for autograd: linear maps, and starting backward from a given gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

TensorMap = Callable[[Tensor], Tensor]


def linear_map(x: Tensor, function: TensorMap, transpose: TensorMap) -> Tensor:
    """Return `function(x)` for a linear `function`, with `transpose` as its backward pass."""
    result: Tensor = _LinearMap.apply(x, function, transpose)
    return result


def backward_from(output: Tensor, gradient: Tensor | None) -> None:
    """Run `output.backward(gradient)` without torch's shape check, which imports sympy."""
    root: Any = output if gradient is None else scalar_root(output, gradient)
    root.backward()


def scalar_root(output: Tensor, gradient: Tensor) -> Tensor:
    """Return a scalar whose backward pass gives `output` this `gradient`."""
    return linear_map(output, lambda x: x.new_zeros(()), lambda _: gradient)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: TensorMap, transpose: TensorMap) -> Tensor:
        ctx.transpose = transpose
        return function(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None
