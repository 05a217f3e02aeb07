"""The interface of a block's adjacency matrix, on the host or on a device."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from runners.kernels.base.backward import linear_map


class Matrix(ABC):
    """A sparse matrix that keeps its transpose. torch's products transpose in every backward."""

    num_rows: int
    num_columns: int

    @abstractmethod
    def multiply(self, x: Tensor) -> Tensor:
        """Multiply by `x` [num_columns, width], giving [num_rows, width], outside autograd."""

    @abstractmethod
    def multiply_scaled(
        self, x: Tensor, row_scale: Tensor | None, column_scale: Tensor | None, onto: Tensor | None
    ) -> Tensor:
        """Return `row_scale * multiply(column_scale * x)`, or add it to `onto` in place.

        For GPUs only. `row_scale` is [num_rows, 1], and `column_scale` [num_columns, 1].
        """

    @property
    @abstractmethod
    def transposed(self) -> "Matrix": ...

    @property
    @abstractmethod
    def edge_index(self) -> Tensor:
        """The entries' columns and rows, in that order: [2, entries] of int64 on the device."""

    @abstractmethod
    def edge_weights(self, dtype: torch.dtype) -> Tensor | None:
        """Return the entries' values, or None if all are 1."""

    def add_product(self, x: Tensor, total: Tensor) -> Tensor:
        """Add `self.multiply(x)` to `total` in place."""
        return self.multiply_scaled(x, None, None, total)

    def __matmul__(self, x: Tensor) -> Tensor:
        return linear_map(x, self.multiply, lambda gradient: self.transposed.multiply(gradient))

    def scaled_product(self, x: Tensor, scale: Tensor, onto: Tensor | None = None) -> Tensor:
        """Return `scale * (self @ x)` for a constant `scale`, or add it to `onto`. For GPUs."""
        product: Tensor = _ScaledProduct.apply(onto, x, scale, self)
        return product


class _ScaledProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, onto: Tensor | None, x: Tensor, scale: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix, ctx.scale = matrix, scale
        if onto is not None:
            ctx.mark_dirty(onto)
        return matrix.multiply_scaled(x, scale, None, onto)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        for_onto, for_x, *_ = ctx.needs_input_grad
        x_gradient = None
        if for_x:
            x_gradient = ctx.matrix.transposed.multiply_scaled(gradient, None, ctx.scale, None)
        return gradient if for_onto else None, x_gradient, None, None
