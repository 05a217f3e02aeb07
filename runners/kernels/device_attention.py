"""Attention's weighted means from torch's operators, which keep numbers per edge and head.

In both functions, `z` is [columns, heads, size], and the result [rows, heads, size] of float32 or
better. The matrix's values are ignored, and an empty row gets zeros. `dropout` acts on the weights;
its ids are those of the columns, of which the rows are the first.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from runners.base.keys import keyed_hash
from runners.kernels.base.host import computed_type
from runners.kernels.base.matrix import Matrix
from runners.kernels.dropout import Dropout

_NUMBERS_AT_ONCE = 1 << 24


def gat_means(
    matrix: Matrix,
    z: Tensor,
    of_sources: Tensor,
    of_targets: Tensor,
    slope: float,
    dropout: Dropout | None,
) -> Tensor:
    """Return Σ_u softmax(LeakyReLU(s_u + t_v))·z_u, for s [columns, heads] and t [rows, heads]."""
    sources, targets = matrix.edge_index
    summed = of_sources.index_select(0, sources) + of_targets.index_select(0, targets)
    scores = functional.leaky_relu(summed.to(computed_type(z)), slope)
    return _softmax_means(matrix, z, scores, dropout)


def gatv2_means(
    matrix: Matrix,
    z: Tensor,
    of_targets: Tensor,
    vector: Tensor,
    slope: float,
    dropout: Dropout | None,
) -> Tensor:
    """Return Σ_u softmax(a·LeakyReLU(z_u + t_v))·z_u, for t [rows, heads, size] and the `vector`
    a [heads, size] (Brody et al., 2022)."""
    sources, targets = matrix.edge_index
    z, of_targets = z.to(computed_type(z)), of_targets.to(computed_type(z))
    summed = z.index_select(0, sources) + of_targets.index_select(0, targets)
    scores = (functional.leaky_relu(summed, slope) * vector).sum(2)
    return _softmax_means(matrix, z, scores, dropout)


def edge_ids(source_ids: Tensor, target_ids: Tensor) -> Tensor:
    """Return what keys an edge's dropout mask, from the global ids of its ends."""
    ids: Tensor = keyed_hash(source_ids, 0) ^ target_ids
    return ids


def _softmax_means(matrix: Matrix, z: Tensor, scores: Tensor, dropout: Dropout | None) -> Tensor:
    sources, targets = matrix.edge_index
    zeros = scores.new_zeros(matrix.num_rows, z.shape[1])
    rows = targets[:, None].expand_as(scores)
    largest = zeros.scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - largest.index_select(0, targets)).exp()
    # The largest weight of a row is 1, so only an empty row's sum is raised.
    denominators = zeros.index_add(0, targets, weights).clamp_min(0.5)
    if dropout is not None:
        ids = edge_ids(dropout.ids[sources], dropout.ids[targets])
        weights = replace(dropout, ids=ids)(weights)
    summed: Tensor = _WeightedSum.apply(z.to(scores.dtype), weights, sources, targets, len(zeros))
    return summed / denominators.unsqueeze(2)


class _WeightedSum(torch.autograd.Function):
    """Sums weight·z[source] per target, in pieces, so that [edges, width] is never allocated."""

    @staticmethod
    def forward(
        ctx: Any, z: Tensor, weights: Tensor, sources: Tensor, targets: Tensor, num_outputs: int
    ) -> Tensor:
        ctx.save_for_backward(z, weights)
        size = max(_NUMBERS_AT_ONCE // z.shape[1:].numel(), 1)
        pieces = [slice(start, start + size) for start in range(0, len(sources), size)]
        ctx.pieces = [(edges, sources[edges], targets[edges]) for edges in pieces]
        total = z.new_zeros(num_outputs, *z.shape[1:])
        for edges, u, v in ctx.pieces:
            total.index_add_(0, v, z.index_select(0, u).mul_(weights[edges, :, None]))
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        z, weights = ctx.saved_tensors
        of_z, of_weights = torch.zeros_like(z), torch.empty_like(weights)
        for edges, u, v in ctx.pieces:
            per_edge = gradient.index_select(0, v)
            of_weights[edges] = z.index_select(0, u).mul_(per_edge).sum(2)
            of_z.index_add_(0, u, per_edge.mul_(weights[edges, :, None]))
        return of_z, of_weights, None, None, None
