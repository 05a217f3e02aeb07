"""What the tasks whose examples span several vertices share."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from runners.comm.exchange import plan_exchange
from runners.comm.topology import Topology
from runners.context import Context
from runners.graph.csr import Ids, as_ids, places
from runners.kernels.base.host import upload
from runners.tasks.base import ExtraRows, OutputRanks

_NUMBERS_ON_CPU, _NUMBERS_ON_GPU = 1 << 19, 1 << 25
_PIECES_PER_BUDGET = 16
_MATRICES_PER_PIECE = 16  # A decoder's inputs and hidden units, with their gradients.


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


def piece_numbers(context: Context) -> int:
    """Return how many numbers each matrix of a piece of work may have. On a CPU they should stay
    in its cache."""
    room = context.memory_budget // _PIECES_PER_BUDGET // context.weight_type.itemsize
    most = _NUMBERS_ON_CPU if context.topology.device.type == "cpu" else _NUMBERS_ON_GPU
    return max(min(most, room // _MATRICES_PER_PIECE), 1)


def with_pieces(rows: ExtraRows, context: Context, num_pairs: int) -> ExtraRows:
    """Add what a decoder holds while it works on a piece of `num_pairs`."""
    numbers = min(piece_numbers(context), num_pairs * rows.width)
    return replace(rows, held_numbers=rows.held_numbers + _MATRICES_PER_PIECE * numbers)


def scoring_context(context: Context) -> Context:
    """Return the context in which outputs are scored: on the host, if a GPU is too small."""
    if context.evaluation_offload is None:
        return context
    return replace(context, topology=context.topology.on_host())


class PiecewiseDecoder(nn.Module):
    """Scores pairs of rows. It keeps no row per pair: backward gathers them again, in pieces."""

    numbers_at_once = _NUMBERS_ON_CPU
    """A task sets it to `piece_numbers`."""

    def of_rows(self, one: Tensor, other: Tensor, *more: Tensor) -> Tensor:
        """Score some pairs from the rows of their two ends, and from any more of theirs."""
        raise NotImplementedError

    def in_pieces(self, rows: Tensor, first: Tensor, second: Tensor, *more: Tensor) -> Tensor:
        """Return `of_rows(rows[first], rows[second], *more)`."""
        scores: Tensor = _InPieces.apply(self, (first, second, *more), rows, *self.parameters())
        return scores

    def pairs_at_once(self, rows: Tensor) -> int:
        return max(self.numbers_at_once // rows.shape[1], 1)

    def beside(self, rows: Tensor) -> Self:
        """Return this decoder, or a copy of it on the device of `rows`."""
        if all(weight.device == rows.device for weight in self.parameters()):
            return self
        return copy.deepcopy(self).to(rows.device)


class _InPieces(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        decoder: PiecewiseDecoder,
        of_pairs: tuple[Tensor, ...],
        rows: Tensor,
        *weights: Tensor,
    ) -> Tensor:
        ctx.decoder, ctx.weights, size = decoder, weights, decoder.pairs_at_once(rows)
        ctx.pieces = list(zip(*(each.split(size) for each in of_pairs), strict=True))
        ctx.save_for_backward(rows)
        return torch.cat(
            [
                decoder.of_rows(rows.index_select(0, first), rows.index_select(0, second), *more)
                for first, second, *more in ctx.pieces
            ]
        )

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (rows,) = ctx.saved_tensors
        of_rows, *of_weights = map(torch.zeros_like, (rows, *ctx.weights))
        pieces = zip(ctx.pieces, slopes.split(ctx.decoder.pairs_at_once(rows)), strict=True)
        for piece, piece_slopes in pieces:
            ends, more = piece[:2], piece[2:]
            gathered = [rows.detach().index_select(0, end).requires_grad_() for end in ends]
            with torch.enable_grad():
                total = (ctx.decoder.of_rows(*gathered, *more) * piece_slopes).sum()
            gradients = torch.autograd.grad(total, [*gathered, *ctx.weights])
            for end, gradient in zip(ends, gradients[:2], strict=True):
                of_rows.index_add_(0, end, gradient)
            for summed, gradient in zip(of_weights, gradients[2:], strict=True):
                summed.add_(gradient)
        return None, None, of_rows, *of_weights
