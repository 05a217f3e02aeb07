"""For each Triton kernel, its torch version and made-up inputs to compare the two on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.kernels import activation, device_attention, device_sparse, dropout, loss, subsets
from runners.kernels.base.backward import backward_from
from runners.kernels.base.host import computed_type, upload
from runners.kernels.device_sparse import PIECE, DeviceMatrix
from runners.kernels.dropout import Dropout

KernelCall = Callable[[Any], list[Tensor]]
"""Calls one version of a kernel, and returns its results and gradients."""

_MEAN_DEGREE, _ROWS_PER_HUB = 14, 1000
_MOST_AGGREGATED_WIDTH = 256
_MOST_HEADS, _SLOPE, _FANOUT = 4, 0.2, 5


@dataclass(frozen=True)
class Sample:
    """Inputs of the type and widths that a run will use."""

    device: torch.device
    dtype: torch.dtype
    hidden_width: int
    num_classes: int
    num_rows: int

    def numbers(self, *shape: int) -> Tensor:
        """Return random values that bfloat16 holds exactly, so no rounding flips a ReLU."""
        pattern = torch.from_numpy(self.random.standard_normal(1021)).bfloat16().to(self.dtype)
        size = int(np.prod(shape))
        return upload(pattern, self.device).repeat(size // 1021 + 1)[:size].view(shape)

    def dropout(self) -> Dropout:
        ids = self.random.integers(2**31, size=self.num_rows)
        return Dropout(upload(ids, self.device), 0.3, 2**32 - 5)

    def matrix(self, is_weighted: bool) -> DeviceMatrix:
        """Return a square matrix with rows of uneven length, and a few hubs."""
        lengths = self.random.geometric(1 / _MEAN_DEGREE, self.num_rows) - 1
        lengths[1::_ROWS_PER_HUB] = 2 * PIECE + 3
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        indices = self.random.integers(self.num_rows, size=indptr[-1], dtype=np.int32)
        values = self.random.random(len(indices), np.float32) if is_weighted else None
        return DeviceMatrix.of(indptr, indices, values, self.num_rows, self.device)

    def heads(self) -> Tensor:
        """Return rows that are cut into heads, as the built-in `gat` cuts them."""
        num_heads = math.gcd(self.hidden_width, _MOST_HEADS)
        return self.numbers(self.num_rows, num_heads, self.hidden_width // num_heads)

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(0)


@dataclass(frozen=True)
class Case:
    kernel: str
    """The Triton kernel's name, as MODULE.FUNCTION in this package."""
    torch_version: Callable[..., Any]
    prepare: Callable[[Sample], KernelCall]


def _aggregation(sample: Sample) -> KernelCall:
    """Prepare a layer's forward and backward product."""
    count, width = sample.num_rows, min(sample.hidden_width, _MOST_AGGREGATED_WIDTH)
    plain, weighted = sample.matrix(is_weighted=False), sample.matrix(is_weighted=True)
    x, scale, onto = (sample.numbers(count, columns) for columns in (width, 1, width))
    return lambda run: [
        run(plain, x, scale, None, onto.clone()),
        run(weighted, x, None, scale, None),
    ]


def _dropout(sample: Sample) -> KernelCall:
    x, mask = sample.numbers(sample.num_rows, sample.hidden_width), sample.dropout()
    return lambda run: [run(x, mask)]


def _activation(sample: Sample) -> KernelCall:
    x, upstream = (sample.numbers(sample.num_rows, sample.hidden_width) for _ in range(2))
    weight, bias = (sample.numbers(sample.hidden_width).to(computed_type(x)) for _ in range(2))
    mask = sample.dropout()
    return lambda run: _with_gradients(run, [x, weight, bias], [mask], upstream)


def _cross_entropy(sample: Sample) -> KernelCall:
    logits = sample.numbers(sample.num_rows, sample.num_classes)
    labels = upload(sample.random.integers(sample.num_classes, size=len(logits) - 3), sample.device)
    return lambda run: _with_gradients(run, [logits], [labels, len(labels)], None)


def _attention(sample: Sample) -> KernelCall:
    matrix, z, upstream = sample.matrix(is_weighted=False), sample.heads(), sample.heads()
    scores = [sample.numbers(*z.shape[:2]).to(computed_type(z)) for _ in range(2)]
    upstream = upstream.to(computed_type(z))
    return lambda run: _with_gradients(partial(run, matrix), [z, *scores], [_SLOPE, None], upstream)


def _attention_v2(sample: Sample) -> KernelCall:
    """With dropout, whose code the two kinds of attention share."""
    matrix, z, upstream = sample.matrix(is_weighted=False), sample.heads(), sample.heads()
    vector = sample.numbers(*z.shape[1:]).to(computed_type(z)) / z.shape[2] ** 0.5
    tensors, others = [z, sample.heads(), vector], [_SLOPE, sample.dropout()]
    upstream = upstream.to(computed_type(z))
    return lambda run: _with_gradients(partial(run, matrix), tensors, others, upstream)


def _subsets(sample: Sample) -> KernelCall:
    sizes = upload(sample.random.integers(3 * _FANOUT, size=sample.num_rows), sample.device)
    streams = upload(sample.random.integers(2**32, size=sample.num_rows), sample.device)
    return lambda run: [run(sizes, streams, _FANOUT)]


def _with_gradients(
    run: Any, tensors: list[Tensor], others: list[Any], upstream: Tensor | None
) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    result = run(*leaves, *others)
    backward_from(result, upstream)
    return [result.detach(), *(leaf.grad for leaf in leaves if leaf.grad is not None)]


CASES = {
    "aggregation": Case("aggregation.sum_rows", device_sparse.sum_by_bags, _aggregation),
    "dropout": Case("dropout.mask_rows", dropout.mask_with_tensor_ops, _dropout),
    "activation": Case("activation.norm_relu_dropout", activation.with_tensor_ops, _activation),
    "cross_entropy": Case("loss.cross_entropy", loss.cross_entropy, _cross_entropy),
    "attention": Case("attention.gat_means", device_attention.gat_means, _attention),
    "attention_v2": Case("attention.gatv2_means", device_attention.gatv2_means, _attention_v2),
    "subsets": Case("subsets.draw_subsets", subsets.draw_subsets, _subsets),
}
