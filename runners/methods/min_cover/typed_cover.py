"""A cover's sums in a typed graph. A sender applies the relations' weights before it adds, as Heta
does (PVLDB 18), so one partial sum per vertex serves all relations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from runners.blocks.typed_edges import relation_shares
from runners.graph.csr import SELF_LOOP, CsrGraph, Positions, as_ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.host import new_rows
from runners.kernels.relations import RelationMatrix

_Part = TypeVar("_Part", covariant=True)


class Parts(NamedTuple, Generic[_Part]):
    """A cover's four matrices. The first two form what it owes, and the others its outputs."""

    from_local: _Part
    from_halo: _Part
    interior: _Part
    exterior: _Part


class Product(Protocol):
    def multiply(self, x: Tensor) -> Tensor: ...

    def add_product(self, x: Tensor, total: Tensor) -> Tensor: ...


class Reversible(Product, Protocol):
    @property
    def transposed(self) -> Product: ...


class TypedPart:
    """One of a cover's matrices, with the relations of its entries."""

    def __init__(
        self, graph: CsrGraph, adjacency: Adjacency, positions: Positions | None, of_loops: Any
    ) -> None:
        """`positions` are those of the entries, and `of_loops` the relations of the self-loops."""
        assert positions is not None
        self._graph, self._adjacency, self._positions = graph, adjacency, positions
        self._relations = as_ids(graph.relations_at(positions))
        self._relations[positions == SELF_LOOP] = of_loops
        self._matrices: dict[tuple[bool, torch.dtype], RelationMatrix] = {}

    def matrix(self, is_mean: bool, dtype: torch.dtype) -> RelationMatrix:
        if (is_mean, dtype) not in self._matrices:
            adjacency = self._adjacency
            indptr, columns, weights = adjacency.arrays
            values = self._shares(dtype) if is_mean else weights
            self._matrices[is_mean, dtype] = RelationMatrix(
                indptr, columns, self._relations, adjacency.num_columns, adjacency.device, values
            )
        return self._matrices[is_mean, dtype]

    def _shares(self, dtype: torch.dtype) -> NDArray[Any]:
        """Return each entry's share of its target's mean, whose other edges may lie elsewhere."""
        graph, is_edge = self._graph, self._positions != SELF_LOOP
        positions = self._positions[is_edge]
        targets = as_ids(np.unique(np.searchsorted(graph.indptr, positions, side="right") - 1))
        rows = graph.select(targets)
        assert rows.relations is not None
        of_rows = relation_shares(rows.indptr, rows.relations, rows.weights, dtype)
        shares = np.ones(len(is_edge), of_rows.dtype)
        shares[is_edge] = of_rows[np.searchsorted(graph.row_positions(targets), positions)]
        return shares


Pass = Callable[[Parts[Reversible], Tensor], Tensor]


def sum_over_cover(
    x: Tensor, weights: Tensor, matrices: Parts[RelationMatrix], forward: Pass, backward: Pass
) -> Tensor:
    """Run a cover's passes with a weight per relation.

    One more relation, the last, passes whole rows and finished sums on as they are. Those travel
    together, so both are padded to one width.
    """
    _, out_width, in_width = weights.shape
    width = max(out_width, in_width)
    identity = torch.eye(width, dtype=weights.dtype, device=weights.device)
    padded = functional.pad(weights, (0, width - in_width, 0, width - out_width))
    x = x if width == in_width else functional.pad(x, (0, width - in_width))
    total: Tensor = _Sum.apply(x, torch.cat([padded, identity[None]]), matrices, forward, backward)
    return total if width == out_width else total[:, :out_width].contiguous()


@dataclass
class _Weighted:
    """A matrix with its weights. It keeps its input, from which backward finds their gradient."""

    matrix: RelationMatrix
    weights: Tensor
    for_weights: Tensor
    x: Tensor | None = None

    def multiply(self, x: Tensor) -> Tensor:
        return self.add_product(x, new_rows(x, self.matrix.num_rows, x.shape[1]).zero_())

    def add_product(self, x: Tensor, total: Tensor) -> Tensor:
        self.x = x.detach()
        return self.matrix.multiply(x, self.weights, total)

    @property
    def transposed(self) -> "_Transposed":
        return _Transposed(self)


@dataclass
class _Transposed:
    forward: _Weighted

    def multiply(self, x: Tensor) -> Tensor:
        return self.add_product(x, new_rows(x, self.forward.matrix.num_columns, x.shape[1]).zero_())

    def add_product(self, x: Tensor, total: Tensor) -> Tensor:
        forward = self.forward
        assert forward.x is not None
        forward.matrix.add_gradients(x, forward.x, forward.weights, total, forward.for_weights)
        forward.x = None
        return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weights: Tensor,
        matrices: Parts[RelationMatrix],
        forward: Pass,
        backward: Pass,
    ) -> Tensor:
        ctx.run_backward, ctx.for_weights = backward, torch.zeros_like(weights)
        ctx.parts = Parts(*(_Weighted(m, weights.detach(), ctx.for_weights) for m in matrices))
        return forward(ctx.parts, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.run_backward(ctx.parts, gradient), ctx.for_weights, None, None, None
