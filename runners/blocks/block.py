"""One layer's share of the graph on one worker. Models see nothing else of the cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.blocks.row_types import RowTypes
from runners.blocks.typed_edges import TypedEdges
from runners.comm.exchange import Exchange, ExchangePlan
from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology
from runners.formats.schema import Schema
from runners.graph.csr import Ids, as_ids
from runners.kernels.base.host import upload
from runners.kernels.base.matrix import Matrix
from runners.kernels.dense import linear
from runners.kernels.sparse_rows import Inputs

Reduction = Literal["mean", "symmetric"]

_FEW_OUTPUTS = 0.85


@dataclass(frozen=True)
class Rows:
    """The vertices that the rows of a worker's activation matrix belong to."""

    ids: Tensor
    """Global vertex ids, int64."""
    num_targets: int
    """The first rows are the worker's targets. No other worker has those as targets."""
    topology: Topology
    on_host: Ids | None = field(default=None, kw_only=True)
    """A copy of `ids` that can be read without waiting for a device."""

    @classmethod
    def of(cls, ids: Ids, num_targets: int, topology: Topology) -> "Rows":
        return cls(
            upload(ids.astype(np.int64), topology.device), num_targets, topology, on_host=ids
        )

    def __len__(self) -> int:
        return len(self.ids)

    def types(self, schema: Schema) -> RowTypes:
        if not self._types:
            is_read = self.ids.is_cpu or self.on_host is None
            ids = as_ids(self.ids.cpu().numpy()) if is_read else self.on_host
            assert ids is not None and len(ids) == len(self)
            self._types.append(RowTypes(schema, ids, self.ids.device))
        return self._types[0]

    @cached_property
    def _types(self) -> list[RowTypes]:
        return []

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each column's mean and variance over all workers' targets, and their count."""

        def sums() -> Tensor:
            targets = x[: self.num_targets].double()
            count = targets.new_full((targets.shape[1],), len(targets))
            return torch.stack([targets.sum(0), targets.square().sum(0), count])

        total, squares, count = self.over_cluster(sums)
        mean = total / count
        variance = (squares / count - mean.square()).clamp_min(0)
        return mean, variance, count.detach()

    def over_cluster(self, sums: Callable[[], Tensor]) -> Tensor:
        """Add up every worker's `sums()` of its rows."""
        return differentiable_sum(sums(), self.topology)


@dataclass(frozen=True)
class Block(ABC):
    """Aggregation from input rows to output rows. Subclasses say how neighbours are summed.

    The output rows are the first input rows, so a layer's self term is a slice.
    """

    inputs: Rows
    outputs: Rows
    degrees: NDArray[Any] | Tensor
    """Each input row's weighted degree in the whole graph, the self-loop included."""
    num_kept: NDArray[Any] | Tensor
    """The total weight of each output row's edges in this block: their number, if unweighted."""
    typed_edges: TypedEdges | None = field(default=None, kw_only=True)
    """In a typed graph, each output row's edges."""

    @abstractmethod
    def sum_neighbours(self, x: Tensor) -> Tensor:
        """Sum `x` [inputs, width] over each output row's neighbours, giving [outputs, width]."""

    def sum_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        """Return `sum_neighbours(x) @ weight.T`, multiplying first as that narrows the rows."""
        return self.sum_neighbours(linear(x, weight))

    def aggregate(
        self, x: Inputs, weight: Tensor | None, reduction: Reduction, onto: Tensor | None = None
    ) -> Tensor:
        """Return `reduce(x over each row's neighbours) @ weight.T`, or add it to `onto`."""
        if reduction == "symmetric":
            x = x * self._scale("source", x.dtype)
        scale = self._scale(reduction, x.dtype)
        if weight is None:
            summed = self.sum_neighbours(x.to_dense())
        elif self._sums_first(x, weight):
            return linear(self.sum_neighbours(x.to_dense()), weight, scale=scale, onto=onto)
        else:
            summed = self.sum_narrowed(x, weight)
        return summed * scale if onto is None else onto.addcmul_(summed, scale)

    def sum_relations(
        self, x: Tensor, weights: Tensor, is_mean: bool, onto: Tensor | None = None
    ) -> Tensor:
        """Return Σ_r (the sum or mean of `x` over relation r's neighbours) @ weights[r].T, or add
        it to `onto`. Relations are numbered as in `TypedEdges`. One exchange serves them all."""
        raise NotImplementedError("The rules of a method without it refuse typed graphs.")

    def aggregate_relations(
        self, x: Tensor, weights: Tensor, reduction: Reduction, onto: Tensor
    ) -> Tensor:
        """Add `sum_relations` to `onto`. A symmetric sum is scaled by degrees in all relations."""
        if reduction == "mean":
            return self.sum_relations(x, weights, True, onto)
        summed = self.sum_relations(x * self._scale("source", x.dtype), weights, False)
        return onto.addcmul_(summed, self._scale(reduction, x.dtype))

    def _sums_first(self, x: Inputs, weight: Tensor) -> bool:
        """Whether it is cheaper to multiply the sums by `weight` than the rows of `x`."""
        return weight.shape[0] >= weight.shape[1]

    def _scale(self, kind: Reduction | Literal["source"], dtype: torch.dtype) -> Tensor:
        """Return the normalisation factors: [inputs, 1] for "source", and else [outputs, 1]."""
        if (kind, dtype) not in self._scales:
            if kind == "source":
                values = self.degrees**-0.5
            elif kind == "mean":
                values = 1 / self.num_kept
            else:  # 1/sqrt(degree), times degree/kept so that a sampled sum estimates the whole.
                values = self.degrees[: len(self.outputs)] ** 0.5 / self.num_kept
            self._scales[kind, dtype] = upload(values, self.inputs.ids.device)[:, None].to(dtype)
        return self._scales[kind, dtype]

    @cached_property
    def _scales(self) -> dict[tuple[str, torch.dtype], Tensor]:
        return {}


@dataclass(frozen=True)
class WholeRowBlock(Block):
    """A block with all of each output row's edges, so a layer can read every neighbour's row.

    Its columns are its input rows, unless a subclass gathers more from other workers.
    """

    adjacency: Matrix

    def gather(self, x: Tensor) -> Tensor:
        """Extend `x` [inputs, width] to one row per column of the adjacency, the inputs first."""
        return x

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return self.adjacency @ self.gather(x)

    def sum_relations(
        self, x: Tensor, weights: Tensor, is_mean: bool, onto: Tensor | None = None
    ) -> Tensor:
        sources = self.gather(x)
        assert self.typed_edges is not None
        return self.typed_edges.matrix(is_mean, x.dtype).product(sources, weights, onto)

    def gather_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        """Return `gather(x @ weight.T)`, for a weight that narrows the rows."""
        return self.gather(linear(x, weight))

    def aggregate(
        self, x: Inputs, weight: Tensor | None, reduction: Reduction, onto: Tensor | None = None
    ) -> Tensor:
        """Compute `Block.aggregate`. On a GPU, one kernel sums, scales and adds, in one pass."""
        if not isinstance(x, Tensor) or x.is_cpu:
            return super().aggregate(x, weight, reduction, onto)
        if reduction == "symmetric":
            x = x * self._scale("source", x.dtype)
        product, scale = self.adjacency.scaled_product, self._scale(reduction, x.dtype)
        if weight is None:
            return product(self.gather(x), scale, onto)
        if not self._sums_first(x, weight):
            return product(self.gather_narrowed(x, weight), scale, onto)
        return linear(product(self.gather(x), scale), weight, onto=onto)

    def _sums_first(self, x: Inputs, weight: Tensor) -> bool:
        """Features need no gradient, so summing them first also spares backward its sum. That pays
        where they are at most twice as wide as the result, and have many more rows than the sums.
        """
        is_constant = isinstance(x, Tensor) and not x.requires_grad
        if is_constant and len(self.outputs) < _FEW_OUTPUTS * len(self.inputs):
            return 2 * weight.shape[0] >= weight.shape[1]
        return super()._sums_first(x, weight)


@dataclass(frozen=True)
class HaloBlock(WholeRowBlock):
    """A block whose columns are the input rows, followed by a halo that is fetched from peers."""

    exchange: Exchange
    sends_raw_rows: bool = False
    """Send rows at their full width even when the layer narrows them, as Opt_FB does."""

    def gather(self, x: Tensor) -> Tensor:
        return self.exchange.extended(x)

    def gather_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        if self.exchange.is_empty or not self.sends_raw_rows:
            return super().gather_narrowed(x, weight)
        if isinstance(x, Tensor):
            halo = self.exchange.gather(x)
        else:
            assert isinstance(self.exchange, ExchangePlan)  # Sparse rows are on the host.
            halo = self.exchange.swap(x.to_dense(self.exchange.lent_rows))
        return torch.cat([linear(x, weight), linear(halo, weight)])

    def sum_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        return self.adjacency @ self.gather_narrowed(x, weight)

    def _sums_first(self, x: Inputs, weight: Tensor) -> bool:
        if self.exchange.is_empty:
            return super()._sums_first(x, weight)
        return Block._sums_first(self, x, weight)  # Rows that travel are narrowed first.

    def prepare_backward(self) -> None:
        """Build the transposes now, which the first backward would otherwise wait for."""
        _ = self.exchange.selection.transposed
        if self.typed_edges is None:
            _ = self.adjacency.transposed
