"""Scoring a pair of vertices from their outputs."""

from typing import Any

import torch
from torch import Tensor, nn

from runners.models.base import Model
from runners.tasks.links.dots import pair_dots, pair_gradients
from runners.tasks.pairs import PiecewiseDecoder


class PairDecoder(PiecewiseDecoder):
    """Sums the product of the two ends' rows, or passes it through an MLP. So order is ignored."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.mlp: nn.Module | None = None
        if kind == "mlp":
            self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return the logit of each pair of `rows`, in at least float32."""
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        if not rows.is_cpu or self.mlp is not None:
            return self.in_pieces(rows, first, second)
        logits: Tensor = _Dots.apply(rows, first, second)
        return logits

    @torch.no_grad()
    def predict(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Return the logits outside training."""
        return self.forward(rows, first, second)

    def all_pairs(self, rows: Tensor, others: Tensor) -> Tensor:
        """Return the logits of every one of `rows` with every one of `others`."""
        if self.mlp is None:
            return rows @ others.T
        pieces = rows.split(max(self.pairs_at_once(rows) // len(others), 1))
        return torch.cat([self.of_rows(piece[:, None], others) for piece in pieces])

    def of_rows(self, one: Tensor, other: Tensor, *more: Tensor) -> Tensor:
        return (one * other).sum(-1) if self.mlp is None else self.mlp(one * other).squeeze(-1)


def decoder_of(model: Model) -> PairDecoder:
    assert isinstance(model.decoder, PairDecoder)
    return model.decoder


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        ctx.save_for_backward(rows, first, second)
        return pair_dots(rows, first, second)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, first, second = ctx.saved_tensors
        return pair_gradients(rows, first, second, slopes), None, None
