"""What the tasks whose examples span several vertices share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners.comm.exchange import plan_exchange
from runners.comm.topology import Topology
from runners.graph.csr import Ids, as_ids, places
from runners.kernels.base.host import upload
from runners.tasks.base import OutputRanks

_NUMBERS_ON_CPU, _NUMBERS_ON_GPU = 1 << 19, 1 << 25

PieceScorer = Callable[..., Tensor]
"""Takes the rows of some pairs' first ends, those of their second ends, and any more of theirs."""


class EndRows:
    """Brings the outputs of the ends of this worker's examples to it. Collective over the ranks
    that have outputs."""

    def __init__(self, topology: Topology, held: Ids, ends: Ids, outputs: OutputRanks) -> None:
        """`held` are the vertices whose outputs this worker has, in the order of their rows."""
        self._num_held, wanted = len(held), as_ids(np.setdiff1d(ends, held))
        self._exchange, halo = plan_exchange(
            topology, held, wanted, outputs.holders[wanted], outputs.ranks
        )
        rows = places(np.concatenate([held, halo]), ends)
        self.places = upload(rows.astype(np.int64), topology.device)
        """Each of `ends`' row in what `fetch` returns."""

    def fetch(self, outputs: Tensor) -> Tensor:
        """Return this worker's rows and then the others', in at least float32."""
        rows = outputs if len(outputs) == self._num_held else outputs[: self._num_held]
        if not self._exchange.is_empty:
            rows = torch.cat([rows, self._exchange.gather(rows)])
        return rows.to(torch.promote_types(rows.dtype, torch.float32))


def pairs_at_once(rows: Tensor) -> int:
    """Return how many pairs' rows are copied at a time. On a CPU they should stay in its cache."""
    return max((_NUMBERS_ON_CPU if rows.is_cpu else _NUMBERS_ON_GPU) // rows.shape[1], 1)


def score_in_pieces(
    score: PieceScorer, owner: nn.Module, rows: Tensor, first: Tensor, second: Tensor, *more: Tensor
) -> Tensor:
    """Return `score(rows[first], rows[second], *more)`, whose weights are `owner`'s.

    It keeps no row per pair: backward gathers them again, a piece at a time.
    """
    scores: Tensor = _InPieces.apply(score, (first, second, *more), rows, *owner.parameters())
    return scores


class _InPieces(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, score: PieceScorer, of_pairs: tuple[Tensor, ...], rows: Tensor, *weights: Tensor
    ) -> Tensor:
        ctx.score, ctx.weights = score, weights
        ctx.pieces = list(zip(*(each.split(pairs_at_once(rows)) for each in of_pairs), strict=True))
        ctx.save_for_backward(rows)
        return torch.cat(
            [
                score(rows.index_select(0, first), rows.index_select(0, second), *more)
                for first, second, *more in ctx.pieces
            ]
        )

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (rows,) = ctx.saved_tensors
        of_rows, *of_weights = map(torch.zeros_like, (rows, *ctx.weights))
        for piece, piece_slopes in zip(ctx.pieces, slopes.split(pairs_at_once(rows)), strict=True):
            ends, more = piece[:2], piece[2:]
            gathered = [rows.detach().index_select(0, end).requires_grad_() for end in ends]
            with torch.enable_grad():
                total = (ctx.score(*gathered, *more) * piece_slopes).sum()
            gradients = torch.autograd.grad(total, [*gathered, *ctx.weights])
            for end, gradient in zip(ends, gradients[:2], strict=True):
                of_rows.index_add_(0, end, gradient)
            for summed, gradient in zip(of_weights, gradients[2:], strict=True):
                summed.add_(gradient)
        return None, None, of_rows, *of_weights
