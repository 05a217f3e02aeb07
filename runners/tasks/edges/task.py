"""Classes or numbers for edges. Outputs are an embedding per vertex, which a decoder reads."""

from functools import cached_property, partial
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np

from runners.base.errors import UserError
from runners.blocks.counts import Grid
from runners.context import Context
from runners.datasets.base.raw import SPLIT_NAMES, TEST, TRAIN, VAL
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.graph.csr import Ids, where
from runners.kernels.base.host import upload
from runners.models.base import Model
from runners.models.user.probes import LossInput
from runners.tasks.base import (
    Baselines,
    Examples,
    ExtraRows,
    OutputRanks,
    Summary,
    Task,
    by_record_key,
)
from runners.tasks.classification import Classes
from runners.tasks.edges.decoder import EdgeDecoder
from runners.tasks.edges.effects import Effects
from runners.tasks.edges.evaluation import EdgeEvaluator, EdgePrediction
from runners.tasks.edges.objective import EdgeObjective, EdgeOutputs, count_rows
from runners.tasks.edges.rows import edge_ends, edge_features, edges_as_vertices, labelled_edges
from runners.tasks.gathering import gather_arrays
from runners.tasks.pairs import piece_numbers, with_pieces
from runners.tasks.vertices.baselines import score_baselines
from runners.tasks.vertices.evaluation import VertexEvaluator
from runners.tasks.vertices.labelling import Criterion
from runners.tasks.vertices.prediction import VertexPrediction
from runners.tasks.vertices.task import VertexTask
from runners.tasks.vertices.user_loss import criterion_for
from runners.tasks.vertices.user_metric import UserMetric


class EdgeTask(Task):
    """Its labels mean what they would on vertices under the same `--task`.

    On the whole graph, an example is a vertex with the training edges that start at it.
    """

    needs_all_vertices = True
    examples_name = "edges"
    baseline_titles: ClassVar = {
        **VertexTask.baseline_titles,
        "features_only": "the edge's features only",
        "effects": "a constant for each end",
    }

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        super().__init__(context, trained)
        spec, dataset = context.spec, context.dataset
        if dataset.labelled_edges is None:
            raise UserError(
                f"The model predicts for edges, but {spec.dataset} does not say for which. Give "
                "them their column of labels, which may be empty."
            )
        on_vertices: type[VertexTask] = resolve_name(spec.task_rules.implementation)
        self.labelling = on_vertices.labelling_for(self.summary)
        """The model's, which may have been trained on another graph."""
        self._labellings = self.labelling, on_vertices.labelling_for(dataset.summary())
        self.metrics = self.labelling.metrics or spec.task_rules.metrics
        self.num_outputs, self._is_trained = spec.n_hidden, trained is not None
        self.criterion: Criterion = self.labelling
        if trained is None and isinstance(self.labelling, Classes):
            self.labelling.follow(spec, dataset.labelled_edges.labels[self.minibatch_examples.ids])
        if trained is None and (spec.loss_source or spec.metric_source):
            rows = edges_as_vertices(context, dataset.train)
            self.criterion = criterion_for(rows, self.labelling)
            UserMetric(rows, self.labelling).refuse_an_error()

    @cached_property
    def minibatch_examples(self) -> "EdgeExamples":
        return EdgeExamples(self, where(labelled_edges(self.context.dataset).split == TRAIN))

    def decoder(self, model: Model) -> EdgeDecoder:
        num_features = edge_features(self.context.dataset).shape[1]
        decoder = EdgeDecoder(
            self.num_outputs, num_features, self.labelling.num_outputs, self._effects()
        )
        decoder.numbers_at_once = piece_numbers(self.context)
        return decoder

    def objective(
        self, model: Model, examples: Ids, num_in_step: int, outputs: OutputRanks
    ) -> EdgeObjective:
        edges = self.minibatch_examples
        is_local = self.context.dataset.train.graph.mask(examples)[edges.anchors(edges.ids)]
        return edges.objective(model, edges.ids[is_local], 0, len(edges.ids), examples, outputs)

    def evaluator(self, model: Model, view: View, role: int | None = None) -> EdgeEvaluator:
        rows = edges_as_vertices(self.context, view)
        of_rows = VertexEvaluator(rows, *self._labellings, rows.dataset.evaluation_views[1], role)
        return EdgeEvaluator(self.context, model, view, of_rows)

    def prediction(self, model: Model, files: RunFiles, job: Job, is_same: bool) -> EdgePrediction:
        view = self.context.dataset.evaluation_views[1]
        rows = edges_as_vertices(self.context, view)
        of_rows = VertexPrediction(rows, *self._labellings, files, is_same)
        evaluator = EdgeEvaluator(self.context, model, view, of_rows.evaluator)
        return EdgePrediction(evaluator, of_rows, files, job)

    def loss_input(self, model: Model) -> LossInput:
        return LossInput(lambda *_: True, "")  # The decoder takes any embeddings.

    def baselines(self, metric: str) -> Baselines:
        dataset = self.context.dataset
        rows = edges_as_vertices(self.context, dataset.evaluation_views[1])
        found = score_baselines(rows, self.labelling, metric)
        if not edge_features(dataset).shape[1]:
            del found["features_only"]
        if effects := self._effects():
            found["effects"], gather = {}, partial(gather_arrays, self.context.topology)
            for role in (VAL, TEST):
                edges = rows.owned(rows.dataset.evaluation_views[1], role)
                outputs = effects.of_edges(dataset, edge_ends(dataset, edges))
                scores = self.labelling.scores(outputs, rows.dataset.labels[edges], gather, metric)
                found["effects"] |= by_record_key(SPLIT_NAMES[role], scores)
        return found

    def extra_rows(self, grid: Grid, outputs: OutputRanks) -> list[ExtraRows]:
        dataset = self.context.dataset
        edge_width = edge_features(dataset).shape[1] + 3 * self.labelling.num_outputs
        ends = edge_ends(dataset, self.minibatch_examples.ids)
        rows = count_rows(ends, grid, outputs, self.num_outputs, edge_width)
        return [with_pieces(rows, self.context, ends.shape[1])]

    def _effects(self) -> Effects | None:
        """Only numbers on a graph without any features get them. Elsewhere they would take over
        what features explain, which new vertices have and they lack."""
        dataset, schema = self.context.dataset, self.context.dataset.schema
        assert schema is not None
        has_features = any(kind.num_features for kind in schema.types)
        has_features |= any(relation.num_features for relation in schema.relations)
        if has_features or isinstance(self.labelling, Classes):
            return None
        effects, edges = Effects(self.labelling.num_outputs), self.minibatch_examples.ids
        if not self._is_trained:
            targets = self.labelling.as_targets(labelled_edges(dataset).labels[edges])
            effects.fit(dataset, edge_ends(dataset, edges), targets)
        return effects


class EdgeExamples(Examples):
    """An example is a row of the labelled table, and hangs on its source."""

    are_vertices = False
    _task: EdgeTask

    def anchors(self, ids: Ids) -> Ids:
        return labelled_edges(self._task.context.dataset).sources[ids]

    def vertices(self, ids: Ids, draw: int) -> Ids:
        return np.unique(edge_ends(self._task.context.dataset, ids))

    def objective(
        self, model: Model, ids: Ids, draw: int, num_in_step: int, held: Ids, outputs: OutputRanks
    ) -> EdgeObjective:
        context, criterion = self._task.context, self._task.criterion
        targets = criterion.as_targets(labelled_edges(context.dataset).labels[ids])
        of_edges = EdgeOutputs(context, model, ids, held, outputs)
        on_device = upload(targets, context.topology.device)
        return EdgeObjective(held, of_edges, on_device, num_in_step, criterion)
