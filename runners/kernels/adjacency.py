"""Sparse-times-dense products for edges that were laid out on the host."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base import events
from runners.base.scratch import active_scratch
from runners.base.spilling import large_array
from runners.compiling.jit import IDS, INDPTR, INT, OUTPUT_IDS, compiled, output
from runners.graph.csr import Ids, Offsets, as_ids
from runners.kernels.base.host import computed_type, is_compiled_for, new_rows
from runners.kernels.base.matrix import Matrix
from runners.kernels.cpu.sparse import sum_rows
from runners.kernels.device_sparse import DeviceMatrix, check_shapes
from runners.kernels.streaming import Offload, Slicer

_ENTRIES_PER_WINDOW = 1 << 27
"""A transpose is written this many entries at a time. Scattered over a whole mapped file, its
writes would send each page to the disk many times."""


class Adjacency(Matrix):
    """A CSR matrix whose entries are `values`, or all ones if there are none.

    The arrays stay on the host as well, so that transposing or slicing never reads from a device.
    """

    def __init__(
        self,
        indptr: Offsets,
        indices: Ids,
        num_columns: int,
        device: torch.device,
        values: NDArray[Any] | None = None,
    ) -> None:
        self._indptr, self._indices = np.ascontiguousarray(indptr, np.int64), as_ids(indices)
        self._values, self._device = values, device
        self._typed_values: dict[torch.dtype, Tensor] = {}
        self.num_rows, self.num_columns = len(indptr) - 1, num_columns
        if device.type != "cpu":
            _ = self.on_device  # Uploaded now, and not in the first step.

    @property
    def arrays(self) -> tuple[Offsets, Ids, NDArray[Any] | None]:
        """The offsets of the rows, and the entries' columns and values."""
        return self._indptr, self._indices, self._values

    @property
    def device(self) -> torch.device:
        return self._device

    @cached_property
    def on_device(self) -> DeviceMatrix:
        return DeviceMatrix.of(
            self._indptr, self._indices, self._values, self.num_columns, self._device
        )

    @cached_property
    def transposed(self) -> "Adjacency":
        has_values = self._values is not None
        indptr, indices, origins = transpose(
            self._indptr, self._indices, self.num_columns, has_values
        )
        values = None
        if self._values is not None:
            values = large_array(len(origins), self._values.dtype)
            self._values.take(origins, out=values, mode="clip")  # The default mode would copy.
        return Adjacency(indptr, indices, self.num_rows, self._device, values)

    @cached_property
    def slicer(self) -> Slicer:
        return Slicer(self._indptr, self._indices, self._values, self.num_columns)

    @property
    def edge_index(self) -> Tensor:
        return self.on_device.edge_index

    def edge_weights(self, dtype: torch.dtype) -> Tensor | None:
        return self.on_device.edge_weights(dtype)

    def row_sums(self) -> NDArray[Any]:
        """Return the sum of each row's entries. No row may be empty."""
        if self._values is None or self.num_rows == 0:
            return np.diff(self._indptr)
        return np.add.reduceat(self._values, self._indptr[:-1], dtype=np.float64)

    def rows(self, start: int, stop: int) -> "Adjacency":
        bounds = self._indptr[start : stop + 1]
        edges = slice(bounds[0], bounds[-1])
        values = None if self._values is None else self._values[edges]
        indptr = bounds - bounds[0]
        return Adjacency(indptr, self._indices[edges], self.num_columns, self._device, values)

    def multiply(self, x: Tensor) -> Tensor:
        if not is_compiled_for(x):
            return self.on_device.multiply(x)
        if len(self._indices) == 0:
            return new_rows(x, self.num_rows, x.shape[1]).zero_()
        return self._sum_rows(x, new_rows(x, self.num_rows, x.shape[1]), adds=False)

    def multiply_scaled(
        self, x: Tensor, row_scale: Tensor | None, column_scale: Tensor | None, onto: Tensor | None
    ) -> Tensor:
        return self.on_device.multiply_scaled(x, row_scale, column_scale, onto)

    def add_product(self, x: Tensor, total: Tensor) -> Tensor:
        """Add `self.multiply(x)` to `total` in place. On a CPU, empty rows are not touched."""
        if len(self._indices) == 0:
            return total
        if not is_compiled_for(x):
            return self.multiply_scaled(x, None, None, total)
        if total.is_contiguous() and total.dtype == x.dtype:
            return self._sum_rows(x, total, adds=True)
        return total.add_(self.multiply(x))

    def _sum_rows(self, x: Tensor, total: Tensor, adds: bool) -> Tensor:
        check_shapes(self, x, total)
        offload = active_scratch()
        is_selection = len(self._indices) <= self.num_rows  # A device would only hand it back.
        if isinstance(offload, Offload) and offload.device.type != "cpu" and not is_selection:
            self.slicer.multiply(x, total, adds, offload)
            return total
        kind = computed_type(x)
        if self._values is not None and kind not in self._typed_values:
            values = torch.from_numpy(np.require(self._values, None, "W"))
            self._typed_values[kind] = values.to(kind)
        sum_rows(self._indptr, self._indices, self._typed_values.get(kind), x, total, adds)
        return total


def device_matrix(matrix: Matrix) -> DeviceMatrix:
    """Return the arrays that a GPU's kernel reads. Transpose first: the host's takes no sort."""
    arrays = matrix.on_device if isinstance(matrix, Adjacency) else matrix
    assert isinstance(arrays, DeviceMatrix)
    return arrays


def from_entries(
    rows: Ids,
    columns: Ids,
    shape: tuple[int, int],
    device: torch.device,
    values: NDArray[Any] | None = None,
) -> Adjacency:
    order = np.argsort(rows, kind="stable")
    indptr = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=shape[0]))])
    return Adjacency(
        indptr, columns[order], shape[1], device, None if values is None else values[order]
    )


def transpose(
    indptr: Offsets, indices: Ids, num_columns: int, with_origins: bool
) -> tuple[Offsets, Ids, Offsets]:
    """Return the transposed CSR arrays, and `with_origins` each entry's old index."""
    starts, rows = _column_starts(indices, num_columns), large_array(len(indices), np.int32)
    origins = large_array(len(indices) if with_origins else 0, np.int64)
    firsts = np.searchsorted(starts, range(0, len(indices), _ENTRIES_PER_WINDOW))
    ends = starts.copy()
    windows = list(pairwise([*firsts.tolist(), num_columns]))
    for window in events.in_phase("Transposing the edges", windows):
        _transpose(indptr, indices, *window, ends, rows, origins)
    return starts, rows, origins


@compiled((IDS, INT))
def _column_starts(indices: Ids, num_columns: int) -> Offsets:
    starts = np.zeros(num_columns + 1, np.int64)
    for column in indices:
        starts[column + 1] += 1
    for column in range(num_columns):
        starts[column + 1] += starts[column]
    return starts


@compiled((INDPTR, IDS, INT, INT, output(INT), OUTPUT_IDS, output(INT)))
def _transpose(
    indptr: Offsets, indices: Ids, first: int, stop: int, ends: Offsets, rows: Ids, origins: Offsets
) -> None:
    """Append the row of each entry in the columns from `first` to `stop` at its column's end in
    `rows`. `origins`, unless empty, gets the entry's old index."""
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            column = indices[edge]
            if first <= column < stop:
                rows[ends[column]] = row
                if len(origins):
                    origins[ends[column]] = edge
                ends[column] += 1
