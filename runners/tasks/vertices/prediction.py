"""Applying a model of vertices to a graph, and choosing which of its vertices may be scored."""

import numpy as np
from torch import Tensor

from runners.base import events
from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.base.raw import TEST, is_labelled
from runners.formats.records import RunFiles
from runners.graph.csr import Mask
from runners.tasks.base import Prediction, Scores
from runners.tasks.vertices.evaluation import VertexEvaluator
from runners.tasks.vertices.labelling import Labelling
from runners.tasks.vertices.table import used_in_training


class VertexPrediction(Prediction):
    """Scores the graph's test vertices. On a new graph without any, it scores all labelled ones."""

    def __init__(
        self,
        context: Context,
        of_model: Labelling,
        of_graph: Labelling,
        files: RunFiles,
        is_same: bool,
    ) -> None:
        self._context, self._files, dataset = context, files, context.dataset
        if not (is_same or dataset.has_given_split):  # A random one says nothing of training.
            dataset.split = np.zeros_like(dataset.split)
        evaluator = VertexEvaluator(context, of_model, of_graph, dataset.evaluation_views[1])
        self.evaluator, self.warnings = evaluator, []
        self._has_test, self._has_scores = bool((dataset.split == TEST).any()), False

        is_scored = dataset.split == TEST
        if not is_same:
            is_scored = is_scored if self._has_test else is_labelled(dataset.labels)
            is_scored = self._unseen_among(is_scored) if is_scored.any() else is_scored
        if is_scored.any():
            try:
                evaluator.labels = of_model.translate(dataset.labels, of_graph, is_scored)
                evaluator.split, self._has_scores = is_scored * np.uint8(TEST), True
            except UserError as error:
                self.warnings.append(f"No scores, as {error}.")

    def scores(self, outputs: Tensor) -> tuple[str, Scores] | None:
        scores = self.evaluator.scores(outputs, TEST) if self._has_scores else None
        return ("test" if self._has_test else "labelled", scores) if scores else None

    def write(self, outputs: Tensor) -> None:
        self.evaluator.write(self._files, outputs)

    def _unseen_among(self, vertices: Mask) -> Mask:
        """Leave out the vertices whose labels shaped the model, by their ids. Collective."""
        topology, packed = self._context.topology, b""
        rows = "edges" if self._context.dataset.labelled_edges else "vertices"
        if topology.rank == 0:
            used = used_in_training(self._files.trained_predictions, self._context.dataset)
            packed = b"" if used is None else np.packbits(used).tobytes()
        packed = topology.broadcast_bytes(packed)
        if not packed:  # Then only the graph's own split can vouch for a vertex.
            if not self._has_test and topology.rank == 0:
                events.note(
                    "No scores, as only the run's predictions.csv, which is missing or damaged, "
                    f"says which {rows} it trained on. Restore it, or give this graph a test "
                    "split."
                )
            return vertices & self._has_test
        is_used = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(vertices)) == 1
        if (count := np.count_nonzero(vertices & is_used)) and topology.rank == 0:
            events.note(f"Not scored, as the run trained or validated on them: {count:,} {rows}.")
        return np.asarray(vertices & ~is_used)
