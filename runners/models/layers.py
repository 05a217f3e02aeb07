"""Layers, with PyG's parameter names. Weights are cast to the activations' dtype when used."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from runners.blocks.block import Block, Rows
from runners.kernels.dense import linear
from runners.kernels.sparse_rows import Inputs

_Rows = TypeVar("_Rows", Tensor, Inputs)


class Linear(nn.Linear):
    def forward(self, input: Inputs) -> Tensor:
        return linear(input, self.weight, self.bias)


class SAGEConv(nn.Module):
    """GraphSAGE (Hamilton et al., 2017): h'_v = W₁·mean(h of v and its neighbours) + b + W₂·h_v."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.lin_l = Linear(in_width, out_width)
        self.lin_r = Linear(in_width, out_width, bias=False)

    def forward(self, h: Inputs, block: Block) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]."""
        if isinstance(h, Tensor) and h.requires_grad and len(h) > len(block.outputs):
            h, outputs = _WithFirstRows.apply(h, len(block.outputs))
        else:
            outputs = output_rows(h, block)
        self_term = linear(outputs, self.lin_r.weight, self.lin_l.bias)
        return block.aggregate(h, self.lin_l.weight, "mean", onto=self_term)


class GCNConv(nn.Module):
    """GCN (Kipf and Welling, 2017): H' = D^-½ A D^-½ H W + b, with self-loops in A."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.lin = Linear(in_width, out_width, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_width))
        nn.init.xavier_uniform_(self.lin.weight)

    def forward(self, h: Inputs, block: Block) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]."""
        return block.aggregate(h, self.lin.weight, "symmetric").add_(self.bias.to(h.dtype))


def output_rows(h: _Rows, block: Block) -> _Rows:
    """Return the output rows of `h`. It is sliced only if needed, as a slice's backward copies."""
    return h if len(h) == len(block.outputs) else h[: len(block.outputs)]


class _WithFirstRows(torch.autograd.Function):
    """Returns `(h, h[:count])`. Backward adds in place; a slice's would fill, copy and add."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, count: int) -> tuple[Tensor, Tensor]:
        return h.detach(), h.detach()[:count]

    @staticmethod
    def backward(ctx: Any, of_all: Tensor, of_first: Tensor) -> tuple[Tensor, None]:
        of_all[: len(of_first)].add_(of_first)  # Aggregation made it, and nothing else holds it.
        return of_all, None


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` with statistics over the whole cluster's rows, each counted once."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, h: Tensor, rows: Rows) -> Tensor:  # type: ignore[override]
        mean, variance = self.running_mean, self.running_var
        if self.training:
            mean, variance, count = rows.moments(h)
            unbiased = variance.detach() * count / (count - 1).clamp_min(1)
            self.running_mean.lerp_(mean.detach().to(self.weight.dtype), self.momentum)
            self.running_var.lerp_(unbiased.to(self.weight.dtype), self.momentum)
            self.num_batches_tracked += 1
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias.to(h.dtype), h - mean.to(h.dtype), scale.to(h.dtype))
