"""Cross-entropy and its gradient in one pass, in Triton."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from runners.kernels.base.host import computed_type
from runners.kernels.gpu.tiles import row_tiles, tile_at


def cross_entropy(logits: Tensor, labels: Tensor, divisor: int) -> Tensor:
    """Compute `runners.kernels.loss.cross_entropy` for `logits` [rows, classes]."""
    loss: Tensor = _CrossEntropy.apply(logits.contiguous(), labels.contiguous(), divisor)
    return loss


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, divisor: int) -> Tensor:
        gradient = torch.empty_like(logits)
        num_tiles, constants = row_tiles(logits)
        losses = logits.new_empty(num_tiles, dtype=computed_type(logits))
        _loss_and_gradient[(num_tiles,)](
            logits, labels, losses, gradient, len(logits), len(labels), divisor, **constants
        )
        ctx.save_for_backward(gradient)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * factor, None, None


@triton.jit(do_not_specialize=["num_rows", "num_labels", "divisor"])
def _loss_and_gradient(
    logits, labels, losses, gradient, num_rows, num_labels, divisor,
    WIDTH: tl.constexpr, KIND: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    columns = tl.arange(0, COLUMNS)[None, :]
    rows, places, exists = tile_at(tl.program_id(0), columns, num_rows, WIDTH, ROWS)
    counts = rows < num_labels
    scores = tl.load(logits + places, exists & counts, 0).to(KIND)
    scores = tl.where(columns < WIDTH, scores, -float("inf"))
    scores -= tl.max(scores, 1)[:, None]
    powers = tl.exp(scores)
    totals = tl.sum(powers, 1)[:, None]
    is_label = columns == tl.load(labels + rows, counts, -1)
    loss = tl.sum(tl.sum(tl.where(is_label, tl.log(totals) - scores, 0), 1), 0)
    tl.store(losses + tl.program_id(0), loss / divisor.to(KIND))
    slopes = tl.where(counts, (powers / totals - is_label.to(KIND)) / divisor.to(KIND), 0)
    tl.store(gradient + places, slopes.to(gradient.dtype.element_ty), exists)
