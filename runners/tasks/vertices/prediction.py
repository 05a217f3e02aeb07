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
from runners.tasks.vertices.table import roles_in_training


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
        of_graph = of_graph.spelled_like(of_model)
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
        """Leave out the vertices whose labels shaped the model, by their ids, and give them the
        run's split, so that `predictions.csv` shows which were scored. Collective."""
        topology, dataset, packed = self._context.topology, self._context.dataset, b""
        rows = "edges" if dataset.labelled_edges else "vertices"
        if dataset.labelled_edges and self._has_test and self._tests_only_later_rows():
            return vertices
        if topology.rank == 0:
            found = roles_in_training(self._files.trained_predictions, dataset)
            packed = b"" if found is None else found.tobytes()
        packed = topology.broadcast_bytes(packed)
        if not packed:  # Then only the graph's own split can vouch for a vertex.
            if not self._has_test and topology.rank == 0:
                events.note(
                    "No scores, as only the run's predictions.csv, which is missing or damaged, "
                    f"says which {rows} it trained on. Restore it, or give this graph a test "
                    "split."
                )
            return vertices & self._has_test
        roles = np.frombuffer(packed, np.uint8)
        is_used = vertices & (roles > 0)
        dataset.split = np.where(is_used, roles, dataset.split)
        if (count := np.count_nonzero(is_used)) and topology.rank == 0:
            which = "edges with the same ends" if dataset.labelled_edges else "them"
            events.note(
                f"Not scored, as the run trained or validated on {which}: {count:,} {rows}."
            )
        return np.asarray(vertices & ~is_used)

    def _tests_only_later_rows(self) -> bool:
        """Whether the test period begins no earlier than the run's, whose encoding this is."""
        schema, encoding = self._context.dataset.schema, self._context.dataset.encoding
        if not (schema and encoding and encoding.cutoffs) or schema.test_from is None:
            return False
        return schema.test_from >= encoding.cutoffs[1]
