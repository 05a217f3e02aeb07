"""What a block asks of its edges, wherever they are held."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor


class Matrix(ABC):
    """Sparse, with a transpose that is kept: torch's own products transpose in every backward."""

    num_rows: int
    num_columns: int

    @abstractmethod
    def multiply(self, x: Tensor) -> Tensor:
        """[num_columns, width] to [num_rows, width], outside autograd."""

    @property
    @abstractmethod
    def transposed(self) -> "Matrix": ...

    @property
    @abstractmethod
    def edge_index(self) -> Tensor:
        """[2, entries] of int64 on the device: columns, and then rows."""

    @abstractmethod
    def edge_weights(self, dtype: torch.dtype) -> Tensor | None:
        """The entries' values; None if all are 1."""

    def __matmul__(self, x: Tensor) -> Tensor:
        product: Tensor = _Product.apply(x, self)
        return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Matrix) -> Tensor:
        ctx.matrix = matrix
        return matrix.multiply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed.multiply(gradient), None
