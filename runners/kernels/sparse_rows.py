"""Input features that stay sparse until the first layer multiplies them by its weight."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from runners.graph.csr import Ids
from runners.kernels.base.host import computed_type, new_rows, upload
from runners.kernels.cpu.sparse import spread_rows, sum_rows


@dataclass(frozen=True)
class SparseRows:
    """A constant CSR matrix on a CPU, with the tensor methods that a model's first layer uses."""

    indptr: Tensor
    indices: Tensor
    values: Tensor
    """Stored as float64 if `dtype` is float64, and else as float32."""
    width: int
    dtype: torch.dtype

    requires_grad = False

    @classmethod
    def of(cls, matrix: sparse.csr_array, dtype: torch.dtype) -> "SparseRows":
        values = torch.from_numpy(matrix.data).to(dtype)
        indptr, indices = torch.from_numpy(matrix.indptr), torch.from_numpy(matrix.indices)
        return cls(
            indptr.long(), indices.int(), values.to(computed_type(values)), matrix.shape[1], dtype
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def nbytes(self) -> int:
        return self.indptr.nbytes + self.indices.nbytes + self.values.nbytes

    def __getitem__(self, rows: slice) -> "SparseRows":
        """Only `[start:stop]` and `[:stop]` are supported."""
        assert rows.step is None
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(int(indptr[0]), int(indptr[-1]))
        indptr = indptr - entries.start if entries.start else indptr
        return replace(
            self, indptr=indptr, indices=self.indices[entries], values=self.values[entries]
        )

    def __mul__(self, column: Tensor) -> "SparseRows":
        factors = column.flatten().repeat_interleave(self.indptr.diff())
        return replace(self, values=self.values * factors)

    def to_dense(self, rows: Ids | None = None) -> Tensor:
        matrix = self.as_scipy
        return torch.from_numpy((matrix if rows is None else matrix[rows]).toarray()).to(self.dtype)

    @cached_property
    def as_scipy(self) -> sparse.csr_array:
        parts = (self.values.numpy(), self.indices.numpy(), self.indptr.numpy())
        return sparse.csr_array(parts, shape=self.shape)

    def times_transpose(self, weight: Tensor) -> Tensor:
        product: Tensor = _Product.apply(
            weight.to(self.dtype), self.indptr, self.indices, self.values
        )
        return product


Inputs = Tensor | SparseRows


@dataclass(frozen=True)
class JoinedRows:
    """Features followed by learned rows. Kept apart, the features stay sparse and constant."""

    features: Inputs
    learned: Tensor

    @classmethod
    def of(cls, x: Inputs, learned_width: int) -> "JoinedRows":
        """Split `x`, whose last columns are learned."""
        if learned_width == 0:
            device = x.device if isinstance(x, Tensor) else None
            return cls(x, torch.empty(len(x), 0, dtype=x.dtype, device=device))
        features, learned = x.to_dense().tensor_split([x.shape[1] - learned_width], dim=1)
        return cls(features.detach(), learned)

    def __len__(self) -> int:
        return len(self.learned)

    @property
    def nbytes(self) -> int:
        return self.features.nbytes + self.learned.nbytes

    def to_dense(self) -> Tensor:
        return torch.cat([self.features.to_dense(), self.learned], dim=1)


ModelInput = Inputs | JoinedRows


def select_rows(held: Inputs, rows: NDArray[Any], device: torch.device) -> Inputs:
    """Return the given `rows` of `held` on `device`, without waiting for the device."""
    if isinstance(held, SparseRows):
        return SparseRows.of(held.as_scipy[rows], held.dtype)
    return upload(held.index_select(0, upload(rows, held.device)), device)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, indptr: Tensor, indices: Tensor, values: Tensor
    ) -> Tensor:
        ctx.save_for_backward(indptr, indices, values)
        ctx.width = weight.shape[1]
        product = new_rows(weight, len(indptr) - 1, len(weight))
        sum_rows(indptr.numpy(), indices.numpy(), values, weight.T, product, adds=False)
        return product

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        indptr, indices, values = ctx.saved_tensors
        total = spread_rows(indptr.numpy(), indices.numpy(), values, gradient, ctx.width)
        return total.T, None, None, None
