"""Scoring and writing the outputs of labelled edges."""

import torch
from torch import Tensor

from runners.context import Context
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.kernels.base.host import upload
from runners.models.base import Model
from runners.tasks.base import Evaluator, OutputRanks, Prediction, Scores
from runners.tasks.edges.objective import EdgeOutputs
from runners.tasks.gathering import refuse_non_finite
from runners.tasks.outputs import write_rows
from runners.tasks.pairs import scoring_context
from runners.tasks.vertices.prediction import VertexPrediction


class EdgeEvaluator(Evaluator):
    """Decodes the outputs of all of this worker's vertices into those of its edges."""

    def __init__(self, context: Context, model: Model, view: View, of_rows: Evaluator) -> None:
        """`of_rows` judges the edges as if they were vertices. Collective."""
        self.context, self.view, self._of_rows = scoring_context(context), view, of_rows
        self.vertices = context.owned(view)
        outputs = OutputRanks(view.owners, context.topology.ranks)
        self._of_edges = EdgeOutputs(self.context, model, of_rows.vertices, self.vertices, outputs)

    def scores(self, outputs: Tensor, role: int, needed: str | None = None) -> Scores | None:
        return self._of_rows.scores(self.decoded(outputs), role, needed)

    def write(self, files: RunFiles, outputs: Tensor) -> None:
        self._of_rows.write(files, self.decoded(outputs))

    def warning_of_one_answer(self, outputs: Tensor) -> str | None:
        return self._of_rows.warning_of_one_answer(self.decoded(outputs))

    @torch.no_grad()
    def decoded(self, outputs: Tensor) -> Tensor:
        topology = self.context.topology
        of_edges = self._of_edges(upload(outputs, topology.device)).cpu()
        refuse_non_finite(topology, of_edges.numpy())
        return of_edges


class EdgePrediction(Prediction):
    evaluator: EdgeEvaluator
    outputs_are_embeddings = True

    def __init__(
        self, evaluator: EdgeEvaluator, of_rows: VertexPrediction, files: RunFiles, job: Job
    ) -> None:
        self.evaluator, self.warnings, self._of_rows = evaluator, of_rows.warnings, of_rows
        self._files, self._with_embeddings = files, job.embeddings

    def scores(self, outputs: Tensor) -> tuple[str, Scores] | None:
        return self._of_rows.scores(self.evaluator.decoded(outputs))

    def write(self, outputs: Tensor) -> None:
        evaluator = self.evaluator
        if self._with_embeddings:
            write_rows(self._files.embeddings, evaluator.context, evaluator.view, outputs)
        evaluator.write(self._files, outputs)
