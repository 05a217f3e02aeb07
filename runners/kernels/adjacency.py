"""Sparse-times-dense products with a kept transpose."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.graph.csr import Ids, Offsets
from runners.jit import IDS, INDPTR, INT, compiled


class Adjacency:
    """A 0/1 matrix in CSR on a device.

    The product is `embedding_bag`: a vectorised, threaded gather-and-sum on CPUs, and free of
    atomics on GPUs. Its own backward, like that of `torch.sparse`, transposes on every call.
    """

    def __init__(
        self, indptr: Offsets, indices: Ids, num_columns: int, device: torch.device
    ) -> None:
        index_type = torch.int32 if len(indices) < 2**31 else torch.int64
        self._indptr = torch.from_numpy(indptr).to(device, index_type)
        self._indices = torch.from_numpy(indices).to(device, index_type)
        self.num_rows, self.num_columns = len(indptr) - 1, num_columns

    @cached_property
    def transposed(self) -> "Adjacency":
        indptr, indices = _transpose(*self._on_host(), self.num_columns)
        return Adjacency(indptr, indices, self.num_rows, self._indptr.device)

    def rows(self, start: int, stop: int) -> "Adjacency":
        indptr, indices = self._on_host()
        own = indptr[start : stop + 1]
        return Adjacency(
            own - own[0], indices[own[0] : own[-1]], self.num_columns, self._indptr.device
        )

    def _on_host(self) -> tuple[Offsets, Ids]:
        return self._indptr.cpu().long().numpy(), self._indices.cpu().int().numpy()

    def multiply(self, x: Tensor) -> Tensor:
        """[num_columns, width] to [num_rows, width], outside autograd."""
        if len(self._indices) == 0:
            return x.new_zeros(self.num_rows, x.shape[1])
        return functional.embedding_bag(
            self._indices,
            x.detach().contiguous(),
            self._indptr,
            mode="sum",
            include_last_offset=True,
        )

    def add_product(self, x: Tensor, total: Tensor) -> Tensor:
        """`total += self.multiply(x)`, for a contiguous `total`."""
        return total.add_(self.multiply(x)) if len(self._indices) else total

    def __matmul__(self, x: Tensor) -> Tensor:
        product: Tensor = _Product.apply(x, self)
        return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, adjacency: Adjacency) -> Tensor:
        ctx.adjacency = adjacency
        return adjacency.multiply(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.adjacency.transposed.multiply(gradient), None


@compiled((INDPTR, IDS, INT))
def _transpose(indptr: Offsets, indices: Ids, num_columns: int) -> tuple[Offsets, Ids]:
    starts = np.zeros(num_columns + 1, np.int64)
    for column in indices:
        starts[column + 1] += 1
    for column in range(num_columns):
        starts[column + 1] += starts[column]
    ends = starts.copy()
    rows = np.empty(len(indices), np.int32)
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            rows[ends[indices[edge]]] = row
            ends[indices[edge]] += 1
    return starts, rows
