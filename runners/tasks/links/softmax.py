"""The ranking loss: a sampled softmax that sets each edge against its source's other targets.

With s the dot product, an edge (u, i) costs -log(exp s(u, i) / (exp s(u, i) + Z(u))). Z(u) is the
sum of exp s(u, j) over the targets j that u has no visible edge to, estimated on a pool. So a
source scores the pool once, however many edges it has.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.graph.csr import Ids
from runners.kernels.base.host import upload
from runners.tasks.base import Array
from runners.tasks.links.pools import SOFTMAX_POOL

_RULED_OUT = -1e30  # Finite, so that a source with every target has a gradient of 0 and not NaN.


class Softmax:
    """The loss of some edges, whose sources are numbered from 0."""

    def __init__(
        self, sources: Array, known: tuple[Array, Ids], device: torch.device, numbers_at_once: int
    ) -> None:
        """`sources` has each edge's. `known` are the sources, ascending, and the vertices of the
        pairs that are no negatives."""
        self._sources, self._known = upload(sources.astype(np.int64), device), known
        self._at_once = max(numbers_at_once // SOFTMAX_POOL, 1)

    def total(
        self, scores: Tensor, of_sources: Tensor, of_pool: Tensor, pool: Ids, log_weights: Array
    ) -> Tensor:
        """Return the sum over the edges, from their `scores` and the rows of sources and pool."""
        sources, vertices = self._known
        found = np.flatnonzero(np.isin(vertices, pool))
        rows, columns = sources[found], np.searchsorted(pool, vertices[found])
        cuts = np.searchsorted(rows, range(self._at_once, len(of_sources), self._at_once))
        cells = upload(rows % self._at_once * np.int64(len(pool)) + columns, scores.device)
        biases = upload(log_weights, scores.device).to(scores.dtype)
        known = cells.tensor_split(cuts.tolist())
        log_sums = _LogSums.apply(of_sources, of_pool, biases, known, self._at_once)
        return functional.softplus(log_sums.index_select(0, self._sources) - scores).sum()


class _LogSums(torch.autograd.Function):
    """Returns log Z of each source. It keeps no score: backward computes them again."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, pool: Tensor, biases: Tensor, known: list[Tensor], at_once: int
    ) -> Tensor:
        ctx.known, ctx.at_once = known, at_once
        pieces = zip(rows.split(at_once), known, strict=True)
        ctx.save_for_backward(rows, pool, biases)
        return torch.cat([_logits(*piece, pool, biases).logsumexp(1) for piece in pieces])

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, pool, biases = ctx.saved_tensors
        of_rows, of_pool = [], torch.zeros_like(pool)
        pieces = zip(rows.split(ctx.at_once), ctx.known, slopes.split(ctx.at_once), strict=True)
        for piece, known, piece_slopes in pieces:
            shares = _logits(piece, known, pool, biases).softmax(1)
            of_rows.append(shares @ pool * piece_slopes[:, None])
            of_pool.addmm_(shares.T, piece * piece_slopes[:, None])
        return torch.cat(of_rows), of_pool, None, None, None


def _logits(rows: Tensor, known: Tensor, pool: Tensor, biases: Tensor) -> Tensor:
    logits = torch.addmm(biases, rows, pool.T)
    logits.view(-1).index_fill_(0, known, _RULED_OUT)
    return logits
