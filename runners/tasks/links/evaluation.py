"""Scoring pairs whose rows are spread over the cluster, and the metrics of the held-out ones."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runners.comm.exchange import plan_exchange
from runners.comm.topology import Topology
from runners.context import Context
from runners.datasets.base.raw import SPLIT_NAMES
from runners.datasets.links.stored import NO_CANDIDATE, HeldOut, Links
from runners.datasets.loaded import View
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.host import upload
from runners.settings.metrics import RANKINGS
from runners.tasks.base import Array, Evaluator, Scores
from runners.tasks.gathering import count_distinct, gather_arrays, refuse_non_finite
from runners.tasks.links import ranking
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.metrics import average_precision, reciprocal_ranks, scores_among_negatives
from runners.tasks.links.table import PairTable
from runners.tasks.outputs import write_rows
from runners.tasks.pairs import scoring_context

_VERTICES_AT_ONCE, PAIRS_AT_ONCE = 1 << 18, 1 << 18

Scorer = Callable[[Ids, Ids], Array]
"""Takes this worker's vertices [n] and any others [n, k], and scores [n, k] pairs. Collective."""


class PairEvaluator(Evaluator):
    """Whatever the split, it needs the embeddings of all of this worker's vertices."""

    def __init__(self, context: Context, links: Links, decoder: PairDecoder, view: View) -> None:
        self.context, self.links, self.decoder, self.view = context, links, decoder, view
        self.vertices = context.owned(view)
        self._topology = scoring_context(context).topology
        """Its device holds the outputs while they are scored."""
        self._rankings: dict[int, ranking.Ranking] = {}

    def scores(self, outputs: Tensor, role: int, needed: str | None = None) -> Scores | None:
        held_out, scores = self.links.held_out[role], dict[str, float | None]()
        if needed not in RANKINGS:
            score, topology = partial(self._score, outputs), self.context.topology
            scores |= link_scores(held_out, topology, self.view, score, needed) or {}
        if needed in RANKINGS or (needed is None and ranks_all(self.context, self.links)):
            scores |= self.rank(outputs, role)
        return scores or None

    def rank(self, outputs: Tensor, role: int) -> Scores:
        """Return the metrics of a split's ranking among all candidates; none if it is empty."""
        topology, view = self.context.topology, self.view
        if not self.links.held_out[role].pairs.size:
            return {}
        if role not in self._rankings:
            self._rankings[role] = ranking.Ranking(self.links, role, view.owners, topology)
        rows, users = upload(outputs, self._topology.device), self._rankings[role].users
        of_users = rows.index_select(0, upload(np.searchsorted(self.vertices, users), rows.device))
        is_target = view.graph.mask(self.links.targets)
        candidates = self.visit(rows, is_target, ranking.CANDIDATES_AT_ONCE)
        return self._rankings[role].scores(of_users, candidates, self.decoder)

    def write(self, files: RunFiles, outputs: Tensor) -> None:
        """Write the embeddings, and the scores of the held-out edges and their negatives."""
        context, links = self.context, self.links
        write_rows(files.embeddings, context, self.view, outputs)
        with PairTable.writing(files, context, ("split", "label")) as table:
            for role, held_out in links.held_out.items():
                for label, pairs in ((1, held_out.pairs), (0, held_out.negatives)):
                    table.add(pairs, self.score_pairs(outputs, pairs), SPLIT_NAMES[role], label)

    def warning_of_one_answer(self, outputs: Tensor) -> str | None:
        if count_distinct(self.context.topology, outputs.numpy())[0] > 1:
            return None
        return "The model gives every pair the same score. Lower --lr, or use fewer layers."

    def score_pairs(self, outputs: Tensor, pairs: Ids) -> Array:
        """Return the scores of `pairs` on every worker."""
        return _scores_everywhere(
            self.context.topology, self.view, partial(self._score, outputs), pairs
        )

    def visit(self, rows: Tensor, wanted: Array, size: int) -> Iterator[tuple[Ids, Tensor]]:
        """Yield the vertices of the mask `wanted` and their rows, for `size` ids at a time.

        `rows` are this worker's, on the scoring device. So no worker ever holds all others' rows.
        """
        topology, owners = self._topology, self.view.owners
        for start in range(0, len(owners), size):
            ids = start + where(wanted[start : start + size])
            exchange, halo = plan_exchange(
                topology, self.vertices, ids, owners[ids], topology.ranks
            )
            held = ids[owners[ids] == topology.rank]
            local = rows.index_select(0, upload(np.searchsorted(self.vertices, held), rows.device))
            yield np.concatenate([held, halo]), torch.cat([local, exchange.borrow(rows)])

    @torch.no_grad()
    def _score(self, outputs: Tensor, first: Ids, seconds: Ids) -> Array:
        device = self._topology.device
        local, scores = upload(outputs, device), np.empty(seconds.size, outputs.numpy().dtype)
        decoder = self.decoder.beside(local)
        size = min(PAIRS_AT_ONCE, decoder.numbers_at_once)
        first_rows, others = np.searchsorted(self.vertices, first), seconds.ravel()
        places = np.full(len(self.view.owners), -1)
        for ids, visiting in self.visit(local, self.view.graph.mask(others), _VERTICES_AT_ONCE):
            rows, places[ids] = torch.cat([local, visiting]), len(local) + np.arange(len(ids))
            for start in range(0, len(others), size):
                second_rows = places[others[start : start + size]]
                here = np.flatnonzero(second_rows >= 0)
                ends = first_rows[(start + here) // seconds.shape[1]], second_rows[here]
                scores[start + here] = decoder.predict(
                    rows, *(upload(e, device) for e in ends)
                ).cpu()
            places[ids] = -1
        refuse_non_finite(self.context.topology, scores)
        return scores.reshape(seconds.shape)


def ranks_all(context: Context, links: Links) -> bool:
    """Whether the run ranks among all candidates. With one side, `--metric` must ask for it."""
    return links.sides is not None or context.spec.metric in RANKINGS


def link_scores(
    held_out: HeldOut, topology: Topology, view: View, score: Scorer, needed: str | None
) -> Scores | None:
    """Return the metrics of a split. MRR is costly, and left out if another is `needed`."""
    if not (count := held_out.pairs.shape[1]):
        return None
    both = np.concatenate([held_out.pairs, held_out.negatives], axis=1)
    positive, negative = np.split(_scores_everywhere(topology, view, score, both), [count])
    scores = scores_among_negatives(positive, negative)
    if needed in (None, "average-precision"):
        scores["average-precision"] = average_precision(positive, negative)
    if needed in (None, "mrr"):
        has_candidates = held_out.candidates[:, 0] != NO_CANDIDATE
        is_local = has_candidates & (view.owners[held_out.pairs[0]] == topology.rank)
        # Scored again beside their candidates, so that a tie is exact.
        first, second = held_out.pairs[:, is_local]
        ranked = score(first, np.column_stack([second, held_out.candidates[is_local]]))
        total = float(reciprocal_ranks(ranked[:, 0], ranked[:, 1:]).sum())
        scores["mrr"] = sum(topology.all_gather(total)) / int(has_candidates.sum())
    return scores


def _scores_everywhere(topology: Topology, view: View, score: Scorer, pairs: Ids) -> Array:
    scorers = view.owners[pairs[0]]
    first, second = map(as_ids, pairs[:, scorers == topology.rank])
    gathered = gather_arrays(topology, score(first, second[:, None]).ravel().astype(np.float64))
    scores = np.empty(len(scorers))
    scores[np.argsort(scorers, kind="stable")] = np.concatenate(gathered)
    return scores
