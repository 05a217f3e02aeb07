"""Scoring a pair of vertices from their outputs."""

from typing import Any

import torch
from torch import Tensor, nn

from runners.tasks.links.dots import pair_dots, pair_gradients

_NUMBERS_ON_CPU, _NUMBERS_ON_GPU = 1 << 19, 1 << 25


class PairDecoder(nn.Module):
    """Sums the product of the two ends' rows, or passes it through an MLP. So order is ignored."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.mlp: nn.Module | None = None
        if kind == "mlp":
            self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return the logit of each pair of `rows`, in at least float32."""
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        logits: Tensor = _Scores.apply(self, rows, first, second, *self.parameters())
        return logits

    @torch.no_grad()
    def predict(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return the logits outside training."""
        return self.forward(rows, first, second)

    def all_pairs(self, rows: Tensor, others: Tensor) -> Tensor:
        """Return the logits of every one of `rows` with every one of `others`."""
        if self.mlp is None:
            return rows @ others.T
        pieces = rows.split(max(pairs_at_once(rows) // len(others), 1))
        return torch.cat([self.of_rows(piece[:, None], others) for piece in pieces])

    def of_rows(self, one: Tensor, other: Tensor) -> Tensor:
        return (one * other).sum(-1) if self.mlp is None else self.mlp(one * other).squeeze(-1)


def pairs_at_once(rows: Tensor) -> int:
    """Return how many pairs' rows are copied at a time. On a CPU they should stay in its cache."""
    return max((_NUMBERS_ON_CPU if rows.is_cpu else _NUMBERS_ON_GPU) // rows.shape[1], 1)


class _Scores(torch.autograd.Function):
    """Keeps no row per pair: backward gathers them again, a piece at a time."""

    @staticmethod
    def forward(
        ctx: Any, decoder: PairDecoder, rows: Tensor, first: Tensor, second: Tensor, *_: Tensor
    ) -> Tensor:
        ctx.decoder, ctx.is_fused = decoder, rows.is_cpu and decoder.mlp is None
        ctx.save_for_backward(rows, first, second)
        if ctx.is_fused:
            return pair_dots(rows, first, second)
        pieces = zip(*(ends.split(pairs_at_once(rows)) for ends in (first, second)), strict=True)
        return torch.cat([decoder.of_rows(*(rows.index_select(0, e) for e in p)) for p in pieces])

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, first, second = ctx.saved_tensors
        if ctx.is_fused:
            return None, pair_gradients(rows, first, second, slopes), None, None
        weights = list(ctx.decoder.parameters())
        of_rows, *of_weights = map(torch.zeros_like, (rows, *weights))
        pieces = (values.split(pairs_at_once(rows)) for values in (first, second, slopes))
        for *ends, piece_slopes in zip(*pieces, strict=True):
            gathered = [rows.detach().index_select(0, end).requires_grad_() for end in ends]
            with torch.enable_grad():
                total = (ctx.decoder.of_rows(*gathered) * piece_slopes).sum()
            gradients = torch.autograd.grad(total, [*gathered, *weights])
            for end, gradient in zip(ends, gradients[:2], strict=True):
                of_rows.index_add_(0, end, gradient)
            for summed, gradient in zip(of_weights, gradients[2:], strict=True):
                summed.add_(gradient)
        return None, of_rows, None, None, *of_weights
