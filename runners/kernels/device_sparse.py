"""Sparse-times-dense products from torch's own operators, for GPUs."""

import time
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from runners.graph.csr import Ids, Offsets
from runners.kernels.host import upload

_MIN_TIMED_EDGES = 1 << 18  # Below this, launching a kernel takes longer than running it.
_TIMED_WIDTH, _TIMED_REPEATS = 64, 3

_prefers_csr: dict[tuple[Any, ...], bool] = {}


class DeviceMatrix:
    """A CSR matrix on any device, and two ways to multiply it.

    `embedding_bag` gives each row to one group of threads, so it stalls on hubs; cuSPARSE balances
    rows but costs more to start. Which is faster depends on the card and on the graph.
    """

    def __init__(
        self,
        indptr: Offsets,
        indices: Ids,
        values: NDArray[Any] | None,
        num_columns: int,
        device: torch.device,
    ) -> None:
        index_type = np.int32 if len(indices) < 2**31 else np.int64
        self._indptr, self._indices = (
            upload(np.require(part, index_type, "W"), device) for part in (indptr, indices)
        )
        self._values = None if values is None else upload(np.require(values, None, "W"), device)
        self._shape = (len(indptr) - 1, num_columns)
        self._matrices: dict[torch.dtype, Tensor] = {}
        self.uses_csr = False

    def choose(self) -> None:
        """Time both ways, once per process for matrices of about this size."""
        device, num_edges = self._indices.device, len(self._indices)
        if device.type != "cuda" or num_edges < _MIN_TIMED_EDGES:
            return
        size = (device, num_edges.bit_length(), self._shape[0].bit_length())
        if size not in _prefers_csr:
            x = torch.ones(self._shape[1], _TIMED_WIDTH, device=device)
            _prefers_csr[size] = _seconds(self.by_csr, x) < _seconds(self.by_bags, x)
            self._matrices.clear()
        self.uses_csr = _prefers_csr[size]

    def multiply(self, x: Tensor) -> Tensor:
        # Only `embedding_bag` is sure to sum narrower types in float32.
        return self.by_csr(x) if self.uses_csr and x.itemsize >= 4 else self.by_bags(x)

    def by_bags(self, x: Tensor) -> Tensor:
        weights = None if self._values is None else self._values.to(x.dtype)
        return functional.embedding_bag(
            self._indices,
            x,
            self._indptr,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )

    def by_csr(self, x: Tensor) -> Tensor:
        if x.dtype not in self._matrices:
            values = (
                x.new_ones(len(self._indices)) if self._values is None else self._values.to(x.dtype)
            )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                self._matrices[x.dtype] = torch.sparse_csr_tensor(
                    self._indptr, self._indices, values, self._shape, check_invariants=False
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
