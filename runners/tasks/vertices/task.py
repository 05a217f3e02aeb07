"""A task whose examples are vertices with labels."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from runners.context import Context
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.graph.csr import Ids
from runners.kernels.base.host import upload
from runners.models.base import Model
from runners.models.user.probes import LossInput
from runners.tasks.base import Baselines, Objective, OutputRanks, Summary, Task
from runners.tasks.vertices.baselines import score_baselines
from runners.tasks.vertices.evaluation import VertexEvaluator
from runners.tasks.vertices.labelling import Criterion, Labelling
from runners.tasks.vertices.prediction import VertexPrediction
from runners.tasks.vertices.user_loss import criterion_for
from runners.tasks.vertices.user_metric import UserMetric


@dataclass(frozen=True)
class VertexObjective(Objective):
    vertices: Ids
    targets: Tensor
    """Their labels on the device, as the loss takes them."""
    num_in_step: int
    criterion: Criterion

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        return self.criterion.loss(outputs, self.targets, self.num_in_step)


class VertexTask(Task):
    """A subclass says what the labels mean, by its `labelling_for`."""

    baseline_titles: ClassVar = {
        "features_only": "features only (no edges)",
        "majority": "majority class",
        "mean": "training mean",
    }

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        super().__init__(context, trained)
        self.labelling = self.labelling_for(self.summary)
        """The model's, which may have been trained on another graph."""
        self.metrics = self.labelling.metrics or context.spec.task_rules.metrics
        self.num_outputs = self.labelling.num_outputs
        self._graph_labelling = self.labelling_for(context.dataset.summary())
        self.criterion: Criterion = self.labelling
        if trained is None:
            self.criterion = criterion_for(context, self.labelling)
            UserMetric(context, self.labelling).refuse_an_error()

    @staticmethod
    @abstractmethod
    def labelling_for(summary: Summary) -> Labelling: ...

    def objective(
        self, model: Model, examples: Ids, num_in_step: int, outputs: OutputRanks
    ) -> VertexObjective:
        targets = self.criterion.as_targets(self.context.dataset.labels[examples])
        on_device = upload(targets, self.context.topology.device)
        return VertexObjective(examples, on_device, num_in_step, self.criterion)

    def evaluator(self, model: Model, view: View, role: int | None = None) -> VertexEvaluator:
        return VertexEvaluator(self.context, self.labelling, self._graph_labelling, view, role)

    def prediction(
        self, model: Model, files: RunFiles, job: Job, is_same: bool
    ) -> VertexPrediction:
        return VertexPrediction(self.context, self.labelling, self._graph_labelling, files, is_same)

    def loss_input(self, model: Model) -> LossInput:
        return LossInput(self.labelling.takes_outputs, self.labelling.wanted_outputs)

    def baselines(self, metric: str) -> Baselines:
        return score_baselines(self.context, self.labelling, metric)
