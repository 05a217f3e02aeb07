"""Scoring pairs whose rows are spread over the cluster, and the metrics of the held-out ones."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runners.comm.exchange import plan_exchange
from runners.datasets.base.raw import SPLIT_NAMES
from runners.datasets.links.stored import NO_RIVAL
from runners.datasets.loaded import View
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.host import upload
from runners.methods.context import Context
from runners.models.decoder import PairDecoder
from runners.tasks.base import Array, Scores
from runners.tasks.links import reciprocal_ranks, scores_among_negatives
from runners.training.evaluation import Evaluator, VertexEvaluator, gather_arrays, up_to_two
from runners.training.links.table import PairTable
from runners.training.outputs import write_rows

_VERTICES_AT_ONCE, _PAIRS_AT_ONCE = 1 << 18, 1 << 20

Scorer = Callable[[Ids, Ids], Array]
"""Takes this worker's vertices [n] and any others [n, k], and scores [n, k] pairs. Collective."""


def evaluator_class(context: Context) -> type[VertexEvaluator] | type["PairEvaluator"]:
    return PairEvaluator if context.dataset.links else VertexEvaluator


class PairEvaluator(Evaluator):
    """Its logits are the embeddings of all of this worker's vertices."""

    @property
    def decoder(self) -> PairDecoder:
        assert self._model.pair_decoder is not None
        return self._model.pair_decoder

    def scores(self, logits: Tensor, role: int, needed: str | None = None) -> Scores | None:
        return link_scores(self._context, self._view, partial(self._score, logits), role, needed)

    def write(self, files: RunFiles, logits: Tensor) -> None:
        """Write the embeddings, and the scores of the held-out edges and their negatives."""
        context, links = self._context, self._context.dataset.links
        assert links is not None
        write_rows(files.embeddings, context, self._view, logits)
        with PairTable.writing(files, context, ("split", "label")) as table:
            for role, held_out in links.held_out.items():
                for label, pairs in ((1, held_out.pairs), (0, held_out.negatives)):
                    table.add(pairs, self.score_pairs(logits, pairs), SPLIT_NAMES[role], label)

    def warning_of_one_answer(self, logits: Tensor) -> str | None:
        if len(set().union(*self._context.topology.all_gather(up_to_two(logits.numpy())))) > 1:
            return None
        return "The model gives every pair the same score. Lower --lr, or use fewer layers."

    def score_pairs(self, logits: Tensor, pairs: Ids) -> Array:
        """Return the scores of `pairs` on every worker."""
        return _scores_everywhere(self._context, self._view, partial(self._score, logits), pairs)

    def visit(self, rows: Tensor, wanted: Array, size: int) -> Iterator[tuple[Ids, Tensor]]:
        """Yield the vertices of the mask `wanted` and their rows, for `size` ids at a time.

        `rows` are this worker's, on its device. So no worker ever holds all others' rows.
        """
        topology, owners = self._context.topology, self._view.owners
        for start in range(0, len(owners), size):
            ids = start + where(wanted[start : start + size])
            exchange, halo = plan_exchange(topology, self.targets, ids, owners[ids], topology.ranks)
            held = ids[owners[ids] == topology.rank]
            local = rows.index_select(0, upload(np.searchsorted(self.targets, held), rows.device))
            yield np.concatenate([held, halo]), torch.cat([local, exchange.borrow(rows)])

    @torch.no_grad()
    def _score(self, logits: Tensor, first: Ids, seconds: Ids) -> Array:
        decoder, device = self.decoder, self._context.topology.device
        local, scores = upload(logits, device), np.empty(seconds.size, logits.numpy().dtype)
        first_rows, others = np.searchsorted(self.targets, first), seconds.ravel()
        places = np.full(len(self._view.owners), -1)
        for ids, visiting in self.visit(local, self._view.graph.mask(others), _VERTICES_AT_ONCE):
            rows, places[ids] = torch.cat([local, visiting]), len(local) + np.arange(len(ids))
            for start in range(0, len(others), _PAIRS_AT_ONCE):
                second_rows = places[others[start : start + _PAIRS_AT_ONCE]]
                here = np.flatnonzero(second_rows >= 0)
                ends = first_rows[(start + here) // seconds.shape[1]], second_rows[here]
                scores[start + here] = decoder.predict(
                    rows, *(upload(e, device) for e in ends)
                ).cpu()
            places[ids] = -1
        return scores.reshape(seconds.shape)


def link_scores(
    context: Context, view: View, score: Scorer, role: int, needed: str | None
) -> Scores | None:
    """Return the metrics of split `role`. MRR is costly, and left out if another is `needed`."""
    assert context.dataset.links is not None
    held_out, topology = context.dataset.links.held_out[role], context.topology
    if not (count := held_out.pairs.shape[1]):
        return None
    both = np.concatenate([held_out.pairs, held_out.negatives], axis=1)
    positive, negative = np.split(_scores_everywhere(context, view, score, both), [count])
    scores = scores_among_negatives(positive, negative)
    if needed in (None, "mrr"):
        has_rivals = held_out.rivals[:, 0] != NO_RIVAL
        is_local = has_rivals & (view.owners[held_out.pairs[0]] == topology.rank)
        # Scored again beside their rivals, so that a tie is exact.
        first, second = held_out.pairs[:, is_local]
        ranked = score(first, np.column_stack([second, held_out.rivals[is_local]]))
        total = float(reciprocal_ranks(ranked[:, 0], ranked[:, 1:]).sum())
        scores["mrr"] = sum(topology.all_gather(total)) / int(has_rivals.sum())
    return scores


def _scores_everywhere(context: Context, view: View, score: Scorer, pairs: Ids) -> Array:
    scorers, topology = view.owners[pairs[0]], context.topology
    first, second = map(as_ids, pairs[:, scorers == topology.rank])
    gathered = gather_arrays(topology, score(first, second[:, None]).ravel().astype(np.float64))
    scores = np.empty(len(scorers))
    scores[np.argsort(scorers, kind="stable")] = np.concatenate(gathered)
    return scores
