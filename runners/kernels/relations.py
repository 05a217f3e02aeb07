"""Sums over edges with a weight per relation: Σ_r A_r·X·W_rᵀ, as in R-GCN.

A *group* is the edges of one row and relation. Only those that exist are computed, a piece at a
time. Backward sums over the transposed edges first, and so needs nothing but X. No tensor grows
with the number of relations.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.compiling.jit import IDS, INDPTR, INT, OUTPUT_IDS, compiled, output
from runners.graph.csr import Ids, Offsets, as_ids
from runners.kernels.adjacency import Adjacency, transpose
from runners.kernels.base.host import computed_type, new_rows, upload
from runners.kernels.cpu.relations import Groups, add_gradients, add_products
from runners.kernels.dense import suits_our_kernel

_GROUPS_PER_THREAD, _GROUPS_ON_GPU = 1 << 14, 1 << 18


@dataclass(frozen=True)
class _Piece:
    """Some of the rows that have an edge of one relation."""

    relation: int
    rows: Tensor
    """Distinct, so that adding to them is deterministic on any device."""
    edges: Adjacency
    """A row for each of `rows`."""

    @cached_property
    def groups(self) -> Groups:
        indptr, indices, values = self.edges.arrays
        factors = None if values is None else torch.from_numpy(values)
        return Groups(self.rows.numpy(), indptr, indices, factors)


class RelationMatrix:
    """A CSR matrix in which each entry belongs to a relation. Without `values`, all are 1."""

    def __init__(
        self,
        indptr: Offsets,
        indices: Ids,
        relations: NDArray[Any],
        num_columns: int,
        device: torch.device,
        values: NDArray[Any] | None = None,
    ) -> None:
        self._indptr, self._indices = np.ascontiguousarray(indptr, np.int64), as_ids(indices)
        self._relations, self._values, self._device = relations, values, device
        self.num_rows, self.num_columns = len(indptr) - 1, num_columns

    def product(self, x: Tensor, weights: Tensor, onto: Tensor | None = None) -> Tensor:
        """Return Σ_r A_r·x·weights[r]ᵀ, or add it to `onto` in place.

        `x` is [num_columns, in], `weights` [relations, out, in], and `onto` [num_rows, out].
        """
        total: Tensor = _Product.apply(onto, x, weights, self)
        return total

    def multiply(self, x: Tensor, weights: Tensor, total: Tensor | None = None) -> Tensor:
        """Compute `product` outside autograd."""
        shape = self.num_rows, weights.shape[1]
        total = new_rows(x, *shape).zero_() if total is None else total
        if len(x) < self.num_columns or total.shape != shape or x.shape[1] != weights.shape[2]:
            raise ValueError(
                f"{x.shape} and {total.shape} do not fit the matrix, or {weights.shape}"
            )
        x, matrices = x.detach().contiguous(), weights.detach().to(x.dtype).transpose(1, 2)
        for piece in self._pieces:
            matrix = matrices[piece.relation]
            if suits_our_kernel(x, len(piece.rows), matrix) and total.is_contiguous():
                add_products(piece.groups, x, matrix, total)
            else:
                total.index_add_(0, piece.rows, piece.edges.multiply(x) @ matrix)
        return total

    def add_gradients(
        self,
        gradient: Tensor,
        x: Tensor,
        weights: Tensor,
        for_x: Tensor | None,
        for_weights: Tensor,
    ) -> None:
        """Add the gradients of `multiply(x, weights)` to `for_weights`, and to any contiguous
        `for_x`."""
        gradient, x = gradient.contiguous(), x.contiguous()
        matrices = weights.detach().to(x.dtype)
        for piece in self._transposed_pieces:
            matrix = matrices[piece.relation]
            if suits_our_kernel(x, len(piece.rows), matrix):
                for_weights[piece.relation].add_(
                    add_gradients(piece.groups, gradient, x, matrix, for_x)
                )
                continue
            summed = piece.edges.multiply(gradient)
            for_weights[piece.relation].add_(summed.T @ x.index_select(0, piece.rows))
            if for_x is not None:
                for_x.index_add_(0, piece.rows, summed @ matrix)

    @cached_property
    def _pieces(self) -> list[_Piece]:
        entries = self._indptr, self._indices, self._relations, self._values
        return _cut(*entries, self.num_columns, self._device)

    @cached_property
    def _transposed_pieces(self) -> list[_Piece]:
        indptr, indices, origins = transpose(self._indptr, self._indices, self.num_columns, True)
        relations = self._relations[origins]
        values = None if self._values is None else self._values[origins]
        del origins
        return _cut(indptr, indices, relations, values, self.num_rows, self._device)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, onto: Tensor | None, x: Tensor, weights: Tensor, matrix: RelationMatrix
    ) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.matrix = matrix
        if onto is not None:
            ctx.mark_dirty(onto)
        return matrix.multiply(x, weights, onto)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = ctx.saved_tensors
        for_onto, needs_x, *_ = ctx.needs_input_grad
        for_x = new_rows(x, *x.shape).zero_() if needs_x else None
        for_weights = weights.new_zeros(weights.shape, dtype=computed_type(weights))
        ctx.matrix.add_gradients(gradient, x, weights, for_x, for_weights)
        return gradient if for_onto else None, for_x, for_weights, None


def _cut(
    indptr: Offsets,
    indices: Ids,
    relations: NDArray[Any],
    values: NDArray[Any] | None,
    num_columns: int,
    device: torch.device,
) -> list[_Piece]:
    """Sort a CSR matrix's entries by relation, and cut each relation's rows into pieces."""
    relations = as_ids(relations)
    first_entries, first_groups = np.zeros((2, int(relations.max(initial=-1)) + 2), np.int64)
    _count_groups(indptr, relations, first_entries[1:], first_groups[1:])
    first_entries, first_groups = first_entries.cumsum(), first_groups.cumsum()
    order, rows = np.empty(len(indices), np.int64), np.empty(first_groups[-1], np.int32)
    starts = np.full(len(rows) + 1, len(indices), np.int64)
    _place_groups(indptr, relations, first_entries, first_groups.copy(), order, starts, rows)
    indices, values = indices[order], None if values is None else values[order]
    del order

    size = _GROUPS_PER_THREAD * torch.get_num_threads() if device.type == "cpu" else _GROUPS_ON_GPU
    pieces = []
    for relation in np.flatnonzero(np.diff(first_groups)).tolist():
        end = first_groups[relation + 1]
        for first in range(first_groups[relation], end, size):
            last = min(first + size, end)
            entries = slice(starts[first], starts[last])
            edges = Adjacency(
                starts[first : last + 1] - starts[first],
                indices[entries],
                num_columns,
                device,
                None if values is None else values[entries],
            )
            pieces.append(_Piece(relation, upload(rows[first:last], device), edges))
    return pieces


@compiled((INDPTR, IDS, output(INT), output(INT)))
def _count_groups(
    indptr: Offsets, relations: Ids, num_entries: Offsets, num_groups: Offsets
) -> None:
    """Count each relation's entries, and the rows that have any."""
    latest_row = np.full(len(num_groups), -1, np.int64)
    for row in range(len(indptr) - 1):
        for relation in relations[indptr[row] : indptr[row + 1]]:
            num_entries[relation] += 1
            num_groups[relation] += latest_row[relation] != row
            latest_row[relation] = row


@compiled((INDPTR, IDS, output(INT), output(INT), output(INT), output(INT), OUTPUT_IDS))
def _place_groups(
    indptr: Offsets,
    relations: Ids,
    next_entry: Offsets,
    next_group: Offsets,
    order: Offsets,
    starts: Offsets,
    rows: Ids,
) -> None:
    """Write the entries' `order` by relation and row, and each group's first entry and row."""
    latest_row = np.full(len(next_group), -1, np.int64)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            relation = relations[entry]
            if latest_row[relation] != row:
                latest_row[relation] = row
                starts[next_group[relation]] = next_entry[relation]
                rows[next_group[relation]] = row
                next_group[relation] += 1
            order[next_entry[relation]] = entry
            next_entry[relation] += 1
