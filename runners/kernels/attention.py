"""Graph attention's weighted means: the built-in layer's, by a fused kernel on any device."""

from typing import Any

import torch
from torch import Tensor

from runners.kernels.adjacency import Adjacency
from runners.kernels.base.chosen import best
from runners.kernels.base.host import computed_type, is_compiled_for, new_rows
from runners.kernels.base.matrix import Matrix
from runners.kernels.cpu.attention import FORWARD, NEGATIVE_SLOPE, SOURCES, TARGETS, Pass, run_pass
from runners.kernels.device_attention import gat_means


def attend(matrix: Matrix, z: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    """Return, per row v and head, Σ_u softmax(LeakyReLU(a·z_u + b·z_v))·z_u + bias.

    u runs over the row's entries, whose values are ignored. `z` is [columns, width], and its first
    rows are the matrix's rows. `vectors` holds a and b as [2, heads, width / heads].
    """
    width = vectors.shape[1:].numel()
    if z.shape != (matrix.num_columns, width) or len(z) < matrix.num_rows or len(bias) != width:
        raise ValueError(
            f"Rows of {z.shape} do not fit {matrix.num_rows} x {matrix.num_columns} edges, "
            f"attention vectors of {vectors.shape}, or a bias of {bias.shape}"
        )
    vectors, bias = vectors.to(computed_type(z)), bias.to(computed_type(z))
    # Each vector is padded with zeros to a whole row, so that one product gives all scores.
    is_same_head = torch.eye(vectors.shape[1], dtype=vectors.dtype, device=z.device)
    scoring = (vectors[:, :, None] * is_same_head[:, :, None]).reshape(-1, width)
    if not (is_compiled_for(z) and isinstance(matrix, Adjacency)):
        return _on_device(matrix, z, scoring, bias)
    result: Tensor = _Attention.apply(z.contiguous(), scoring, bias, matrix)
    return result


def _on_device(matrix: Matrix, z: Tensor, scoring: Tensor, bias: Tensor) -> Tensor:
    """Compute `attend` from `scoring` [2·heads, width], with a GPU's kernel or torch's version."""
    of_sources, of_targets = (z.to(scoring.dtype) @ scoring.T).chunk(2, dim=1)
    heads = z.unflatten(1, (len(scoring) // 2, -1))
    of_targets = of_targets[: matrix.num_rows]
    means = best(gat_means)(matrix, heads, of_sources, of_targets, NEGATIVE_SLOPE, None)
    return (means.flatten(1) + bias).to(z.dtype)


def _run(matrix: Adjacency, work: Pass) -> None:
    run_pass(matrix._indptr, matrix._indices, work)


class _Attention(torch.autograd.Function):
    """Saves the rows and two scores per row and head, and nothing per edge."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, scoring: Tensor, bias: Tensor, matrix: Adjacency) -> Tensor:
        scores = (z.to(scoring.dtype) @ scoring.T).unflatten(1, (2, -1))
        ctx.save_for_backward(z, scoring, scores)
        ctx.matrix = matrix
        result, unused = new_rows(z, matrix.num_rows, z.shape[1]), bias[:0]
        _run(matrix, Pass(FORWARD, z, z[:0], result, bias, scores, unused, unused))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        z, scoring, scores = ctx.saved_tensors
        gradient, transposed = gradient.contiguous(), ctx.matrix.transposed
        for_z, for_scores = new_rows(z, *z.shape), torch.zeros_like(scores)
        softmax = scores.new_zeros(len(gradient), 4, scores.shape[2])
        shared = (scoring[:0], scores, for_scores, softmax)
        _run(ctx.matrix, Pass(TARGETS, z, gradient, z[:0], *shared))
        _run(transposed, Pass(SOURCES, gradient, z, for_z, *shared))
        for_scores = for_scores.flatten(1)
        for_z = for_z.to(scores.dtype).addmm_(for_scores, scoring).to(z.dtype)
        for_scoring = for_scores.T @ z.to(scores.dtype)
        return for_z, for_scoring, gradient.sum(0, dtype=scores.dtype), None
