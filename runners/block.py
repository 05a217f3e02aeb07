"""One layer's share of the graph on one worker. Models see nothing else of the cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from runners.comm.exchange import ExchangePlan
from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology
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
class Block:
    """A bipartite adjacency from the input rows and the halo to the output rows.

    The output rows are the first input rows, so a layer's self term is a slice.
    """

    inputs: Rows
    outputs: Rows
    adjacency: Adjacency
    exchange: ExchangePlan
    degrees: Tensor
    """Of the input rows, in the whole graph, with the self-loop."""
    num_kept: Tensor
    """Edges of each output row in this block, with the self-loop."""
    sends_raw_rows: bool = False
    """Send rows at their full width even when the layer narrows them, as Opt_FB does."""

    def aggregate(self, x: Tensor, weight: Tensor, reduction: Reduction) -> Tensor:
        """`reduce(x over each output row's neighbours) @ weight.T`: [inputs, in] to [outputs, out].

        The two commute, so the weight goes first when it makes the rows narrower.
        """
        narrows = weight.shape[0] < weight.shape[1]
        if narrows and not self.sends_raw_rows:
            return self._reduce(linear(x, weight), reduction)
        if narrows:
            return self._reduce(x, reduction, weight)
        return linear(self._reduce(x, reduction), weight)

    def _reduce(self, x: Tensor, reduction: Reduction, weight: Tensor | None = None) -> Tensor:
        if reduction == "symmetric":
            x = x * self._source_scale.to(x.dtype)
        parts = [x] if self.exchange.is_empty else [x, self.exchange.gather(x)]
        if weight is not None:
            parts = [linear(part, weight) for part in parts]
        summed = self.adjacency @ (parts[0] if len(parts) == 1 else torch.cat(parts))
        scale = self._symmetric_scale if reduction == "symmetric" else self._mean_scale
        return summed * scale.to(x.dtype)

    @cached_property
    def _mean_scale(self) -> Tensor:
        return self.num_kept.double().reciprocal().unsqueeze(1)

    @cached_property
    def _source_scale(self) -> Tensor:
        return self.degrees.double().rsqrt().unsqueeze(1)

    @cached_property
    def _symmetric_scale(self) -> Tensor:
        """1/sqrt(degree), times degree/kept so that a sampled sum estimates the whole one."""
        return self._mean_scale / self._source_scale[: len(self.outputs)]
