"""One layer's share of the graph on one worker. Models see nothing else of the cluster."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.comm.exchange import ExchangePlan
from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology
from runners.graph.csr import Ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.dense import linear

Reduction = Literal["mean", "symmetric"]


@dataclass(frozen=True)
class Rows:
    """What the rows of a worker's activation matrix stand for."""

    ids: Tensor
    """Global vertex ids, int64."""
    num_targets: int
    """The first rows are the worker's targets. No other worker has those as targets."""
    topology: Topology

    @classmethod
    def of(cls, ids: Ids, num_targets: int, topology: Topology) -> "Rows":
        return cls(
            torch.from_numpy(ids.astype(np.int64)).to(topology.device), num_targets, topology
        )

    def __len__(self) -> int:
        return len(self.ids)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each column's mean and variance over the targets of all workers, and their number."""
        own = x[: self.num_targets].double()
        count = own.new_full((own.shape[1],), len(own))
        local = torch.stack([own.sum(0), own.square().sum(0), count])
        total, squares, count = differentiable_sum(local, self.topology)
        mean = total / count
        return mean, (squares / count - mean.square()).clamp_min(0), count.detach()


@dataclass(frozen=True)
class Block(ABC):
    """Aggregation from input rows to output rows. Subclasses say how neighbours are summed.

    The output rows are the first input rows, so a layer's self term is a slice.
    """

    inputs: Rows
    outputs: Rows
    degrees: NDArray[Any]
    """Of the input rows, in the whole graph, with the self-loop."""
    num_kept: NDArray[Any]
    """The total weight of each output row's edges in this block: their number, if unweighted."""

    @abstractmethod
    def sum_neighbours(self, x: Tensor) -> Tensor:
        """[inputs, width] to [outputs, width]."""

    def sum_narrowed(self, x: Tensor, weight: Tensor) -> Tensor:
        """The same with a weight that narrows the rows. It commutes, so it goes first."""
        return self.sum_neighbours(linear(x, weight))

    def aggregate(self, x: Tensor, weight: Tensor | None, reduction: Reduction) -> Tensor:
        """`reduce(x over each output row's neighbours) @ weight.T`."""
        if reduction == "symmetric":
            x = x * self._source_scale.to(x.dtype)
        scale = (self._symmetric_scale if reduction == "symmetric" else self._mean_scale).to(
            x.dtype
        )
        if weight is not None and weight.shape[0] < weight.shape[1]:
            return self.sum_narrowed(x, weight) * scale
        reduced = self.sum_neighbours(x) * scale
        return reduced if weight is None else linear(reduced, weight)

    @cached_property
    def _mean_scale(self) -> Tensor:
        return self.column(1 / self.num_kept)

    @cached_property
    def _source_scale(self) -> Tensor:
        return self.column(self.degrees**-0.5)

    @cached_property
    def _symmetric_scale(self) -> Tensor:
        """1/sqrt(degree), times degree/kept so that a sampled sum estimates the whole one."""
        return self.column(self.degrees[: len(self.outputs)] ** 0.5 / self.num_kept)

    def column(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(self.inputs.ids.device).unsqueeze(1)


@dataclass(frozen=True)
class HaloBlock(Block):
    """The adjacency's columns are the input rows, and then a halo that is fetched from peers."""

    adjacency: Adjacency
    exchange: ExchangePlan
    sends_raw_rows: bool = False
    """Send rows at their full width even when the layer narrows them, as Opt_FB does."""

    def sum_neighbours(self, x: Tensor) -> Tensor:
        if self.exchange.is_empty:
            return self.adjacency @ x
        return self.adjacency @ torch.cat([x, self.exchange.gather(x)])

    def sum_narrowed(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.exchange.is_empty or not self.sends_raw_rows:
            return super().sum_narrowed(x, weight)
        halo = self.exchange.gather(x)
        return self.adjacency @ torch.cat([linear(x, weight), linear(halo, weight)])
