"""Predicting edges. Outputs are an embedding per vertex, and a decoder scores pairs of them."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor

from runners.base import events
from runners.base.errors import UserError
from runners.blocks.counts import Grid
from runners.context import Context
from runners.datasets.base.raw import SPLIT_NAMES, TEST, VAL
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord
from runners.graph.csr import Ids
from runners.models.base import Model
from runners.models.user.model import UserModel
from runners.models.user.probes import LossInput
from runners.settings.metrics import COLD, METRICS, RANKINGS, WARM
from runners.tasks.base import (
    Baselines,
    ExtraRows,
    Objective,
    OutputRanks,
    Summary,
    Task,
    by_record_key,
)
from runners.tasks.links.common_neighbours import common_neighbours, degree_product
from runners.tasks.links.decoder import PairDecoder, decoder_of
from runners.tasks.links.evaluation import PairEvaluator, Scorer, link_scores, ranks_all
from runners.tasks.links.minibatches import PairExamples, RankingExamples
from runners.tasks.links.objective import LocalPairs, PairObjective, RankingObjective, count_rows
from runners.tasks.links.pools import Pools
from runners.tasks.links.ranking import ranked_users
from runners.tasks.links.requests import PairPrediction
from runners.tasks.links.scoring_memory import scoring_bytes
from runners.tasks.links.user_decoder import UserDecoder, user_decoder
from runners.tasks.pairs import piece_numbers, with_pieces

_WANTED_SCORES = "The loss takes logits, and applies the sigmoid itself"
_SHOWN_RANKINGS = ("ndcg-at-20", "recall-at-20")


class LinkPrediction(Task):
    """On the whole graph, an example is a vertex, with the pairs that start at it."""

    metrics: tuple[str, ...] = ("roc-auc", "mrr", "hits-at-50")
    needs_all_vertices = True
    examples_name, predicted_name = "edges", "each other"
    baseline_titles: ClassVar = {
        "common_neighbours": "common neighbours",
        "degree_product": "product of degrees",
    }

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        super().__init__(context, trained)
        assert context.dataset.links is not None
        self._links, self.num_outputs = context.dataset.links, context.spec.n_hidden
        self._pools = Pools(self._links, context.spec)
        self._has_softmax = context.spec.link_loss == "softmax"
        if ranks_all(context, self._links):
            self.metrics = (*_SHOWN_RANKINGS, "roc-auc")
            if trained is None and not context.spec.no_eval:
                self._note_ranked_users()

    @cached_property
    def minibatch_examples(self) -> PairExamples:
        kind = RankingExamples if self._has_softmax else PairExamples
        return kind(self, self._links, self._pools)

    def decoder(self, model: Model) -> PairDecoder:
        spec = self.context.spec
        assert spec.decoder is not None
        users = (
            user_decoder(model, spec, self.num_outputs) if isinstance(model, UserModel) else None
        )
        if users and self._has_softmax:
            raise UserError(
                "--link-loss softmax scores by dot products, and not by the model's decode(). "
                "Leave it out, or give --decoder dot."
            )
        decoder = users or PairDecoder(spec.decoder, self.num_outputs)
        decoder.numbers_at_once = piece_numbers(self.context)
        return decoder

    def objective(
        self, model: Model, examples: Ids, num_in_step: int, outputs: OutputRanks
    ) -> Objective:
        pairs = LocalPairs(self._links, examples, outputs, self.context.topology)
        if self._has_softmax:
            return RankingObjective(pairs, decoder_of(model), self._pools)
        return PairObjective(pairs, decoder_of(model), self._pools, self.context.spec.seed)

    def evaluator(self, model: Model, view: View, role: int | None = None) -> PairEvaluator:
        return PairEvaluator(self.context, self._links, decoder_of(model), view)

    def prediction(self, model: Model, files: RunFiles, job: Job, is_same: bool) -> PairPrediction:
        evaluator = self.evaluator(model, self.context.dataset.evaluation_views[1])
        return PairPrediction(evaluator, files, job)

    def loss_input(self, model: Model) -> LossInput:
        if not isinstance(model.decoder, UserDecoder):  # Ours take any embeddings.
            return LossInput(lambda *_: True, "")
        return LossInput(lambda low, high: low < 0 < high, _WANTED_SCORES, "decode()", _some_scores)

    def baselines(self, metric: str) -> Baselines:
        links, view = self._links, self.context.dataset.evaluation_views[1]
        score: Scorer
        if links.sides is None:
            name, score = "common_neighbours", partial(common_neighbours, view.graph)
        else:
            name, score = "degree_product", partial(degree_product, links.degrees)
        found = dict[str, float]()
        for role in (VAL, TEST):
            scores = link_scores(links.held_out[role], self.context.topology, view, score, metric)
            found |= by_record_key(SPLIT_NAMES[role], scores)
        ranks = ranks_all(self.context, links)
        return {name: found} | ({"popularity": self._popularity(view)} if ranks else {})

    @classmethod
    def closing_lines(cls, record: RunRecord) -> Iterator[str]:
        sizes = record.dataset
        if not sizes.get("num_cold_test"):
            return
        name = record.metric if record.metric in RANKINGS else _SHOWN_RANKINGS[0]
        metric, share = METRICS[name], sizes["num_cold_test"] / sizes["num_test"]
        scores = {
            "those": record.score("test", COLD + name),
            "the others": record.score("test", WARM + name),
        }
        listed = (f"{metric.text(x)} on {part}" for part, x in scores.items() if x is not None)
        yield (
            f"Without a training edge: {sizes['num_cold_sources']:,} sources and "
            f"{sizes['num_cold_targets']:,} targets, in {share:.1%} of the test edges. "
            f"Test {metric.title} is {' and '.join(listed)}."
        )

    def extra_rows(self, grid: Grid, outputs: OutputRanks) -> list[ExtraRows]:
        pool = self._pools.of_softmax(0)[0] if self._has_softmax else self._pools.of_pairs(0)
        rows = count_rows(self._links, grid, outputs, self.num_outputs, pool)
        is_fused = self.context.topology.device.type == "cpu" and self.context.spec.decoder == "dot"
        if is_fused and not self._has_softmax:
            return [rows]
        scored = (split.candidates.size for split in self._links.held_out.values())
        return [with_pieces(rows, self.context, max(2 * self._links.train.shape[1], *scored))]

    def scoring_bytes(self, num_workers: int) -> int:
        may_recommend = not self.context.spec.n_epochs  # A prediction has none.
        ranks = may_recommend or ranks_all(self.context, self._links)
        return scoring_bytes(self._links, num_workers, ranks)

    def _popularity(self, view: View) -> dict[str, float]:
        """Rank by the product of degrees, which is a dot product of rows of one number."""
        evaluator = PairEvaluator(self.context, self._links, PairDecoder("dot", 1), view)
        rows = torch.from_numpy(self._links.degrees[evaluator.vertices, None] + 1.0)
        found = dict[str, float]()
        for role in (VAL, TEST):
            found |= by_record_key(SPLIT_NAMES[role], evaluator.rank(rows, role))
        return found

    def _note_ranked_users(self) -> None:
        users, num_users = ranked_users(self._links, VAL)
        self.summary["num_ranked_val"] = len(users)
        if len(users) < num_users and self.context.topology.rank == 0:
            events.note(
                f"Validation ranks for a fixed sample of {len(users):,} of its {num_users:,} "
                "sources. The test ranks for all of its own."
            )


def _some_scores(model: Model, outputs: Tensor) -> Tensor:
    vertices = torch.arange(len(outputs))
    scores: Tensor = decoder_of(model)(outputs, vertices, vertices.roll(7))
    return scores
