"""Scoring and writing the outputs of vertices."""

from functools import partial

from torch import Tensor

from runners.base.files import atomic_writer
from runners.context import Context
from runners.datasets.base.raw import TEST
from runners.datasets.loaded import View
from runners.formats.records import RunFiles
from runners.tasks.base import Evaluator, Scores
from runners.tasks.gathering import count_distinct, gather_arrays
from runners.tasks.outputs import collected_rows, send_rows, table_writer, write_array_header
from runners.tasks.vertices.labelling import Labelling
from runners.tasks.vertices.table import PredictionTable
from runners.tasks.vertices.user_metric import UserMetric


class VertexEvaluator(Evaluator):
    def __init__(
        self,
        context: Context,
        of_model: Labelling,
        of_graph: Labelling,
        view: View,
        role: int | None = None,
    ) -> None:
        """The two labellings differ if the model was trained on another graph."""
        self._context, self._of_model, self._of_graph, self._view = (
            context,
            of_model,
            of_graph,
            view,
        )
        self.vertices = context.owned(view, role)
        self.split, self.labels = context.dataset.split, context.dataset.labels
        """What it scores against. The labels are the model's."""
        self._user_metric = UserMetric(context, of_model)

    def scores(self, outputs: Tensor, role: int, needed: str | None = None) -> Scores | None:
        is_scored = self.split[self.vertices] == role
        labels = self.labels[self.vertices[is_scored]]
        gather = partial(gather_arrays, self._context.topology)
        rows = outputs.numpy()[is_scored]
        scores = self._of_model.scores(rows, labels, gather, needed)
        return scores and scores | self._user_metric.scores(self._view.owners, role, rows)

    def write(self, files: RunFiles, outputs: Tensor) -> None:
        context, view = self._context, self._view
        if context.topology.rank != 0:
            send_rows(context, view, outputs)
            return
        table = PredictionTable(context.dataset, self._of_model, self._of_graph)
        with (
            atomic_writer(files.logits) as logits_file,
            table_writer(files, table.header, table.first_formula()) as write_lines,
        ):
            wanted = context.dataset.predicted
            write_array_header(logits_file, len(wanted), outputs)
            for start, block in collected_rows(context, view, outputs):
                rows = block[max(wanted.start - start, 0) : max(wanted.stop - start, 0)]
                if len(rows):
                    logits_file.write(rows.tobytes())
                    write_lines(partial(table.lines, max(start, wanted.start), rows))

    def warning_of_one_answer(self, outputs: Tensor) -> str | None:
        predicted = self._of_model.predict(outputs.numpy())
        is_tested = self.split[self.vertices] == TEST
        true = self.labels[self.vertices[is_tested]]
        topology = self._context.topology
        wanted = self._context.dataset.predicted
        is_wanted = (self.vertices >= wanted.start) & (self.vertices < wanted.stop)
        num_anywhere, num_in_test, num_true = count_distinct(
            topology, predicted[is_wanted], predicted[is_tested], true
        )
        if num_anywhere > 1 and not (num_in_test == 1 and num_true > 1):
            return None
        row = "edge" if self._context.dataset.labelled_edges else "vertex"
        vertex = row if num_anywhere == 1 else f"test {row}"
        return self._of_model.warning_of_one_answer(vertex, self._context.spec.metric)
