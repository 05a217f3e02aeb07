"""Validating during a run, and keeping the weights of its best epoch."""

from torch import Tensor

from runners.base.errors import UserError
from runners.datasets.base.raw import VAL
from runners.datasets.loaded import View
from runners.formats.records import RunRecord
from runners.methods.base import Method
from runners.models.base import weights_on_host
from runners.settings.metrics import METRICS, USER_METRIC
from runners.step.trained_table import TrainedTable
from runners.tasks.base import Evaluator
from runners.training.inference import Inference


def lay_out_evaluation(
    method: Method, view: View, role: int | None = None
) -> tuple[Evaluator, Inference]:
    """Return the task's evaluator of `view`, and what computes the outputs for it. Collective."""
    evaluator, ready = method.task.evaluator(method.model, view, role), method.whole_batch_of(view)
    parts = method.context, method.model, method.store
    return evaluator, Inference(*parts, view, evaluator.vertices, ready)


class Validation:
    """All calls are collective."""

    def __init__(self, method: Method, table: TrainedTable | None) -> None:
        self._method, self._table = method, table
        self.is_wanted = not method.context.spec.no_eval and method.task.summary["num_val"] > 0
        self.best_weights: dict[str, Tensor] = {}
        self._best_outputs: Tensor | None = None
        self._laid_out: tuple[Evaluator, Inference] | None = None

    def run(self, record: RunRecord) -> float:
        """Record the validation metric now, and keep the weights if they are the best yet."""
        assert record.metric is not None
        evaluator, inference = self._lay_out()
        outputs, metric = inference.outputs(), METRICS[record.metric]
        scores = evaluator.scores(outputs, VAL, record.metric) or {}
        if (score := scores.get(record.metric)) is None:
            fix = "Correct it" if record.metric == USER_METRIC else "Add some"
            raise UserError(
                f"{metric.title} needs {metric.needs}. {fix}, or choose another --metric."
            )
        if all(metric.is_better(score, earlier) for earlier in record.val_scores):
            record.set_scores("val", scores)
            record.best_epoch = len(record.loss)
            self.best_weights, self._best_outputs = weights_on_host(self._method.model), outputs
            if self._table:
                self._table.keep()
        record.val_epochs.append(len(record.loss))
        if (accuracy := scores.get("accuracy")) is not None:
            record.val_accuracies.append(accuracy)
        record.val_scores.append(score)
        return score

    def close(self, record: RunRecord) -> None:
        """Add the costly metrics that validations skip, and free the layout.

        The model must hold the best weights.
        """
        missing = [name for name in self._method.task.metrics if record.score("val", name) is None]
        if self.is_wanted and missing:
            evaluator, inference = self._lay_out()
            outputs = inference.outputs() if self._best_outputs is None else self._best_outputs
            scores = evaluator.scores(outputs, VAL) or {}
            missing += [name for name in scores if record.score("val", name) is None]
            record.set_scores("val", {name: scores.get(name) for name in missing})
        self._laid_out = None

    def _lay_out(self) -> tuple[Evaluator, Inference]:
        """Build them at first use, so that they do not delay the first epoch."""
        if self._laid_out is None:
            view = self._method.context.dataset.evaluation_views[0]
            self._laid_out = lay_out_evaluation(self._method, view, VAL)
        return self._laid_out
