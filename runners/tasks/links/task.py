"""Predicting edges. Outputs are an embedding per vertex, and a decoder scores pairs of them."""

from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from runners.blocks.counts import Grid
from runners.context import Context
from runners.datasets.base.raw import SPLIT_NAMES, TEST, VAL
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.graph.csr import Ids
from runners.models.base import Model
from runners.models.user.model import UserModel
from runners.models.user.probes import LossInput
from runners.tasks.base import Baselines, ExtraRows, OutputRanks, Summary, Task, by_record_key
from runners.tasks.links.common_neighbours import common_neighbours, degree_product
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.evaluation import PairEvaluator, Scorer, link_scores
from runners.tasks.links.objective import PairObjective, count_rows
from runners.tasks.links.requests import PairPrediction
from runners.tasks.links.user_decoder import UserDecoder, user_decoder

_WANTED_SCORES = "The loss takes logits, and applies the sigmoid itself"


class LinkPrediction(Task):
    """An example is a vertex, with the training edges and the negatives that start at it."""

    metrics: tuple[str, ...] = ("roc-auc", "mrr", "hits-at-50")
    examples_name, predicted_name = "edges", "each other"
    baseline_titles: ClassVar = {
        "common_neighbours": "common neighbours",
        "degree_product": "product of degrees",
    }

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        super().__init__(context, trained)
        assert context.dataset.links is not None
        self._links, self.num_outputs = context.dataset.links, context.spec.n_hidden

    def decoder(self, model: Model) -> PairDecoder:
        spec = self.context.spec
        assert spec.decoder is not None
        users = (
            user_decoder(model, spec, self.num_outputs) if isinstance(model, UserModel) else None
        )
        return users or PairDecoder(spec.decoder, self.num_outputs)

    def objective(
        self, model: Model, examples: Ids, num_in_step: int, outputs: OutputRanks
    ) -> PairObjective:
        topology, seed = self.context.topology, self.context.spec.seed
        return PairObjective(self._links, _decoder_of(model), examples, outputs, topology, seed)

    def evaluator(self, model: Model, view: View, role: int | None = None) -> PairEvaluator:
        return PairEvaluator(self.context, self._links, _decoder_of(model), view)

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
            degrees = np.bincount(links.visible().ravel(), minlength=len(links.sides))
            name, score = "degree_product", partial(degree_product, degrees)
        found = dict[str, float]()
        for role in (VAL, TEST):
            scores = link_scores(links.held_out[role], self.context.topology, view, score, metric)
            found |= by_record_key(SPLIT_NAMES[role], scores)
        return {name: found}

    def extra_rows(self, grid: Grid, outputs: OutputRanks) -> list[ExtraRows]:
        return [count_rows(self._links, grid, outputs, self.num_outputs, self.context.spec.seed)]


def _decoder_of(model: Model) -> PairDecoder:
    assert isinstance(model.decoder, PairDecoder)
    return model.decoder


def _some_scores(model: Model, outputs: Tensor) -> Tensor:
    vertices = torch.arange(len(outputs))
    scores: Tensor = _decoder_of(model)(outputs, vertices, vertices.roll(7))
    return scores
