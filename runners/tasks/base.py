"""The interface of a task. No other folder knows what labels and a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from runners.blocks.counts import Grid
from runners.context import Context
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import View
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord
from runners.graph.csr import Ids, where
from runners.models.base import Model
from runners.models.user.probes import LossInput
from runners.settings.metrics import METRICS, record_key
from runners.settings.tasks import NUMBERS

Array = NDArray[Any]
Summary = dict[str, Any]
"""A graph's sizes and names, as a record keeps them under `dataset`."""
Scores = dict[str, float | None]
"""By the names in `runners.settings.metrics`. None where a metric has no value."""
Baselines = dict[str, dict[str, float]]
"""A record's `baselines`: each simple predictor's scores, by their keys in a record."""


class OutputRanks(NamedTuple):
    """Where a step's outputs are."""

    holders: Ids
    """The rank that computes each vertex's output."""
    ranks: range
    """The ranks that compute any."""


@dataclass(frozen=True)
class ExtraRows:
    """For the planner: rows that travel outside the model's layers once per step, and whose
    gradients return. Arrays have one number per worker."""

    width: int
    sent: NDArray[np.int64]
    received: NDArray[np.int64]
    held_numbers: NDArray[np.int64]
    num_sums: NDArray[np.int64]
    """The work, as edges of an aggregation."""
    request_bytes: int = 0
    """What crosses servers per step, to ask for the rows."""
    is_input: bool = False
    """Whether they are input rows, which an offloaded run holds on the host."""


class Objective(ABC):
    """What one worker contributes to a step's loss."""

    vertices: Ids
    """The vertices whose outputs it needs, in the order of their rows."""

    @abstractmethod
    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        """Return this worker's share of the mean over the step's examples, across the cluster.

        `outputs` may have more rows after those of `vertices`. Collective.
        """


class Examples:
    """A task's training examples, as a method deals them into minibatches. These are vertices.

    A subclass has examples that span several vertices, such as edges, and numbers them itself.
    Its `draw` is the key of a minibatch's random choices, such as negatives.
    """

    are_vertices: ClassVar[bool] = True
    hides_edges: ClassVar[bool] = False
    """Whether a minibatch's blocks must lack the edges that `hidden` returns."""

    def __init__(self, task: "Task", ids: Ids) -> None:
        self._task, self.ids = task, ids
        """The whole cluster's, ascending."""

    def anchors(self, ids: Ids) -> Ids:
        """Return the vertex that each example hangs on. Its owner is dealt the example."""
        return ids

    def vertices(self, ids: Ids, draw: int) -> Ids:
        """Return the distinct vertices whose outputs these examples need."""
        return ids

    def reach(self, ids: Ids) -> Ids:
        """Return the `vertices` of any draw."""
        return self.vertices(ids, 0)

    def hidden(self, ids: Ids) -> Ids:
        """Return [2, n]: the pairs between which no message may pass."""
        return np.empty((2, 0), np.int32)

    def objective(
        self, model: Model, ids: Ids, draw: int, num_in_step: int, held: Ids, outputs: OutputRanks
    ) -> Objective:
        """Return the objective of this worker's examples. Of the `vertices` of all that
        `outputs.ranks` have, it computes those that are `held`. Collective over those ranks."""
        return self._task.objective(model, ids, num_in_step, outputs)


class Evaluator(ABC):
    """Judges outputs, which have a row for each of `vertices`. All calls are collective."""

    vertices: Ids
    """Those of this worker's vertices that it needs, ascending."""

    @abstractmethod
    def scores(self, outputs: Tensor, role: int, needed: str | None = None) -> Scores | None:
        """Score the whole cluster's split `role`; None if it is empty.

        If one metric is `needed`, others that are costly may be left out.
        """

    @abstractmethod
    def write(self, files: RunFiles, outputs: Tensor) -> None:
        """Write the outputs of all vertices, and the predictions that follow from them."""

    @abstractmethod
    def warning_of_one_answer(self, outputs: Tensor) -> str | None:
        """Return a warning if the model predicts the same everywhere, or throughout the test."""


class Prediction(ABC):
    """What `halograph predict` makes of the outputs of all vertices. All calls are collective."""

    evaluator: Evaluator
    warnings: list[str]
    outputs_are_embeddings: ClassVar[bool] = False
    """If not, `--embeddings` means the input of the model's last layer."""

    @abstractmethod
    def scores(self, outputs: Tensor) -> tuple[str, Scores] | None:
        """Return "test" or "labelled" and the scores of those examples, if there are any."""

    @abstractmethod
    def write(self, outputs: Tensor) -> None: ...


class Task(ABC):
    """Methods deal its examples out to workers and steps, and know nothing else of it.

    An example is known by the vertex that it hangs on, such as a labelled one. The launching side
    knows a task by its `TaskRules`.
    """

    metrics: tuple[str, ...]
    """Those that are shown. The first picks the best epoch, unless `--metric` names another."""
    num_outputs: int
    """The width of the model's output for a vertex."""
    needs_all_vertices: ClassVar[bool] = False
    """Whether a step on all examples needs every vertex's output. Such a task has its own
    `minibatch_examples`."""

    # The words of a run's closing lines.
    examples_name: ClassVar[str] = "vertices"
    predicted_name: ClassVar[str] = "the labels"
    baseline_titles: ClassVar[Mapping[str, str]] = {}
    """For the keys of `baselines` that do not read well."""

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        """`trained` describes the graph of the training, if a stored model is to be applied."""
        self.context, self.summary = context, trained or context.dataset.summary()

    @property
    def drops_features(self) -> bool:
        """Whether dropout may hit the features too. It shrinks each feature's effect, and so would
        bias a predicted number."""
        return self.context.spec.task_rules.labels != NUMBERS

    @cached_property
    def examples(self) -> Ids:
        """The whole cluster's training examples, ascending."""
        return where(self.context.dataset.split == TRAIN)

    @cached_property
    def minibatch_examples(self) -> Examples:
        """What a method deals out if an epoch has several steps."""
        return Examples(self, self.examples)

    @abstractmethod
    def objective(
        self, model: Model, examples: Ids, num_in_step: int, outputs: OutputRanks
    ) -> Objective:
        """Return the objective of this worker's `examples`, of the cluster's `num_in_step`.

        Its vertices begin with the examples, in their order. Collective over `outputs.ranks`.
        """

    @abstractmethod
    def evaluator(self, model: Model, view: View, role: int | None = None) -> Evaluator:
        """With a `role`, the evaluator asks only for the outputs that this split's scores need."""

    @abstractmethod
    def prediction(self, model: Model, files: RunFiles, job: Job, is_same: bool) -> Prediction:
        """`is_same` says that the graph is that of the training. Collective."""

    @abstractmethod
    def loss_input(self, model: Model) -> LossInput:
        """Say what the loss needs of a user's model."""

    def decoder(self, model: Model) -> nn.Module | None:
        """Return what is trained with `model` to turn its outputs into the loss's input, if any."""
        return None

    def baselines(self, metric: str) -> Baselines:
        """Score simple predictors. Validation by `metric` chooses among variants. Collective."""
        return {}

    @classmethod
    def closing_lines(cls, record: RunRecord) -> Iterator[str]:
        """Yield what else the user should know of a finished run's scores."""
        return iter(())

    def extra_rows(self, grid: Grid, outputs: OutputRanks) -> list[ExtraRows]:
        """Count the rows that the loss fetches, if it `needs_all_vertices`."""
        return []

    def scoring_bytes(self, num_workers: int) -> int:
        """Return what an evaluator takes of a worker's host memory, beyond copies of outputs."""
        return 0

    def describe(self, scores: Scores, chosen: str | None = None) -> str:
        """Return the scores as a line for the user, that of the `chosen` metric first."""
        names = dict.fromkeys([chosen or self.metrics[0], *self.metrics])
        shown = (name for name in names if scores.get(name) is not None)
        return ", ".join(
            f"{METRICS[name].title} {METRICS[name].text(scores[name] or 0)}" for name in shown
        )


def by_record_key(split: str, scores: Scores | None) -> dict[str, float]:
    """Return the `scores` that have a value, by their keys in a record."""
    named = (scores or {}).items()
    return {record_key(split, name): score for name, score in named if score is not None}
