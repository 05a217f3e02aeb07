"""A CSR matrix on a GPU, and its product from torch's own operators."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from runners.graph.csr import Ids, Offsets
from runners.kernels.base.chosen import best
from runners.kernels.base.host import computed_type, upload
from runners.kernels.base.matrix import Matrix

PIECE = 256
"""Long rows are summed in pieces of this many entries, so that threads share a hub's work."""


class DeviceMatrix(Matrix):
    """A CSR matrix on a device. All sizes are known in advance, so the host never waits for it."""

    def __init__(
        self,
        indptr: Tensor,
        indices: Tensor,
        values: Tensor | None,
        num_columns: int,
        longest_row: int | None = None,
        longest_column: int | None = None,
    ) -> None:
        """`longest_row` and `longest_column` are upper bounds, where the host knows some."""
        index_type = torch.int32 if len(indices) < 2**31 else torch.int64
        self.indptr, self.indices = indptr.to(index_type), indices.to(index_type)
        self.values = values
        self.num_rows, self.num_columns = len(indptr) - 1, num_columns
        self.may_have_hubs = (len(indices) if longest_row is None else longest_row) >= PIECE
        self.num_pieces = -(-len(indices) // PIECE)
        self._longest_column = longest_column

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

        on_device = None if values is None else uploaded(values)
        longest_row = int(np.diff(indptr).max(initial=0))
        return cls(uploaded(indptr), uploaded(indices), on_device, num_columns, longest_row)

    @cached_property
    def transposed(self) -> "DeviceMatrix":
        columns, order = self.indices.sort(stable=True)
        values = None if self.values is None else self.values[order]
        indptr = torch.searchsorted(columns, self._range(0, self.num_columns + 1))
        return DeviceMatrix(
            indptr, self._rows()[order], values, self.num_rows, self._longest_column
        )

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self.indices, self._rows()]).long()

    def edge_weights(self, dtype: torch.dtype) -> Tensor | None:
        return None if self.values is None else self.values.to(dtype)

    def row_sums(self) -> Tensor:
        if self.values is None:
            return self.indptr.diff().double()
        return self.multiply(self.values.new_ones(self.num_columns, 1, dtype=torch.float64))[:, 0]

    def multiply(self, x: Tensor) -> Tensor:
        return self.multiply_scaled(x, None, None, None)

    def multiply_scaled(
        self, x: Tensor, row_scale: Tensor | None, column_scale: Tensor | None, onto: Tensor | None
    ) -> Tensor:
        check_shapes(self, x, onto)
        if len(self.indices) == 0:
            return x.new_zeros(self.num_rows, x.shape[1]) if onto is None else onto
        if onto is not None and not onto.is_contiguous():
            return onto.add_(self.multiply_scaled(x, row_scale, column_scale, None))
        return best(sum_by_bags)(self, x.detach().contiguous(), row_scale, column_scale, onto)

    @cached_property
    def rows_of_pieces(self) -> Tensor:
        """The row that holds the first entry of each piece."""
        starts = self._range(0, len(self.indices), PIECE)
        return torch.searchsorted(self.indptr, starts, right=True).sub_(1)

    @cached_property
    def bags(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, cut into bags wherever a piece starts, as `embedding_bag` takes them: each
        bag's first entry, the bags' indices, and each row's first bag."""
        cuts = self._range(0, len(self.indices), PIECE)
        offsets = torch.cat([self.indptr, cuts]).sort().values
        firsts = self._range(0, self.num_rows + 1) + torch.searchsorted(cuts, self.indptr)
        return offsets, self._range(0, len(offsets) - 1), firsts.to(offsets.dtype)

    def _rows(self) -> Tensor:
        """Return the row of each entry."""
        return torch.repeat_interleave(self.indptr.diff(), output_size=len(self.indices))

    def _range(self, start: int, stop: int, step: int = 1) -> Tensor:
        return torch.arange(start, stop, step, dtype=self.indptr.dtype, device=self.indptr.device)


def check_shapes(matrix: Matrix, x: Tensor, total: Tensor | None) -> None:
    """Raise if `matrix @ x` is undefined or does not fit `total`. The kernels check no bounds."""
    shape = matrix.num_rows, x.shape[1]
    if len(x) < matrix.num_columns or (total is not None and total.shape != shape):
        raise ValueError(
            f"{matrix.num_rows} x {matrix.num_columns} times {x.shape} does not fit its result"
        )


def sum_by_bags(
    matrix: DeviceMatrix,
    x: Tensor,
    row_scale: Tensor | None,
    column_scale: Tensor | None,
    onto: Tensor | None,
) -> Tensor:
    """Compute `multiply_scaled` by `embedding_bag`, which unlike cuSPARSE adds in a fixed order."""

    def summed(indices: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
        return functional.embedding_bag(
            indices, rows, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    rows = x.to(computed_type(x))
    rows = rows if column_scale is None else rows * column_scale
    if matrix.may_have_hubs:
        offsets, numbers, firsts = matrix.bags
        pieces = summed(matrix.indices, rows, offsets, matrix.edge_weights(rows.dtype))
        total = summed(numbers, pieces, firsts, None)
    else:
        total = summed(matrix.indices, rows, matrix.indptr, matrix.edge_weights(rows.dtype))
    total = total if row_scale is None else total.mul_(row_scale)
    return total.to(x.dtype) if onto is None else onto.add_(total)
