"""Sparse-times-dense products from torch's own operators, for GPUs."""

import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from runners.graph.csr import Ids, Offsets
from runners.kernels.host import upload
from runners.kernels.matrix import Matrix

_MIN_TIMED_EDGES = 1 << 18  # Below this, launching a kernel takes longer than running it.
_TIMED_WIDTH, _TIMED_REPEATS = 64, 3

_prefers_csr: dict[tuple[Any, ...], bool] = {}


class DeviceMatrix(Matrix):
    """A CSR matrix on any device, and two ways to multiply it.

    `embedding_bag` gives each row to one group of threads, so it stalls on hubs; cuSPARSE balances
    rows but costs more to start. Which is faster depends on the card and on the graph.
    """

    def __init__(
        self, indptr: Tensor, indices: Tensor, values: Tensor | None, num_columns: int
    ) -> None:
        index_type = torch.int32 if len(indices) < 2**31 else torch.int64
        self._indptr, self._indices = indptr.to(index_type), indices.to(index_type)
        self._values = values
        self.num_rows, self.num_columns = len(indptr) - 1, num_columns
        self._matrices: dict[torch.dtype, Tensor] = {}
        self.uses_csr = False

    @classmethod
    def of(
        cls,
        indptr: Offsets,
        indices: Ids,
        values: NDArray[Any] | None,
        num_columns: int,
        device: torch.device,
    ) -> "DeviceMatrix":
        def uploaded(array: NDArray[Any]) -> Tensor:
            return upload(np.require(array, None, "W"), device)

        own = None if values is None else uploaded(values)
        return cls(uploaded(indptr), uploaded(indices), own, num_columns)

    @cached_property
    def transposed(self) -> "DeviceMatrix":
        """With operators whose sizes are known in advance, so the host does not wait."""
        columns, order = self._indices.sort(stable=True)
        every = torch.arange(self.num_columns + 1, dtype=columns.dtype, device=columns.device)
        values = None if self._values is None else self._values[order]
        indptr, rows = torch.searchsorted(columns, every), self._rows()[order]
        matrix = DeviceMatrix(indptr, rows, values, self.num_rows)
        matrix.uses_csr = self.uses_csr
        return matrix

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self._indices, self._rows()]).long()

    def edge_weights(self, dtype: torch.dtype) -> Tensor | None:
        return None if self._values is None else self._values.to(dtype)

    def row_sums(self) -> Tensor:
        if self._values is None:
            return self._indptr.diff().double()
        values = self._values.double()
        return values.new_zeros(self.num_rows).index_add_(0, self._rows(), values)

    def _rows(self) -> Tensor:
        """Of each entry."""
        return torch.repeat_interleave(self._indptr.diff(), output_size=len(self._indices))

    def choose(self) -> None:
        """Time both ways, once per process for matrices of about this size."""
        device, num_edges = self._indices.device, len(self._indices)
        if device.type != "cuda" or num_edges < _MIN_TIMED_EDGES:
            return
        size = (device, num_edges.bit_length(), self.num_rows.bit_length())
        if size not in _prefers_csr:
            x = torch.ones(self.num_columns, _TIMED_WIDTH, device=device)
            _prefers_csr[size] = _seconds(self.by_csr, x) < _seconds(self.by_bags, x)
            self._matrices.clear()
        self.uses_csr = _prefers_csr[size]

    def multiply(self, x: Tensor) -> Tensor:
        if len(self._indices) == 0:
            return x.new_zeros(self.num_rows, x.shape[1])
        x = x.detach().contiguous()
        # Only `embedding_bag` is sure to sum narrower types in float32.
        return self.by_csr(x) if self.uses_csr and x.itemsize >= 4 else self.by_bags(x)

    def by_bags(self, x: Tensor) -> Tensor:
        return functional.embedding_bag(
            self._indices,
            x,
            self._indptr,
            mode="sum",
            per_sample_weights=self.edge_weights(x.dtype),
            include_last_offset=True,
        )

    def by_csr(self, x: Tensor) -> Tensor:
        if x.dtype not in self._matrices:
            values = self.edge_weights(x.dtype)
            values = x.new_ones(len(self._indices)) if values is None else values
            shape = self.num_rows, self.num_columns
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                self._matrices[x.dtype] = torch.sparse_csr_tensor(
                    self._indptr, self._indices, values, shape, check_invariants=False
                )
        return self._matrices[x.dtype] @ x


def _seconds(multiply: Any, x: Tensor) -> float:
    multiply(x)
    torch.cuda.synchronize(x.device)
    started = time.perf_counter()
    for _ in range(_TIMED_REPEATS):
        multiply(x)
    torch.cuda.synchronize(x.device)
    return time.perf_counter() - started
