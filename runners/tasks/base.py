"""The interface of a task. No other folder knows what labels and a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from runners.settings.metrics import METRICS

Array = NDArray[Any]
Gather = Callable[[Array], list[Array]]
"""An all-gather: takes this worker's flat array, and returns every worker's."""
Scores = dict[str, float | None]
"""By the names in `runners.settings.metrics`. None where a metric has no value."""
Cell = Callable[[str], str]
"""Turns a user's text into a CSV cell."""


class Task:
    """What every task has."""

    metrics: tuple[str, ...]
    """Those that are shown. The first picks the best epoch, unless `--metric` names another."""
    num_outputs: int
    """The width of the model's output for a vertex."""
    drops_features = True
    """Whether dropout may hit the features too."""
    wanted_outputs = "The loss takes logits, and applies the sigmoid itself"
    """Why a user's model cannot end in an activation that `takes_outputs` refuses."""

    def takes_outputs(self, lowest: float, highest: float) -> bool:
        """Return whether a model can be trained whose outputs stay within these limits."""
        return lowest < 0 < highest

    def describe(self, scores: Scores, chosen: str | None = None) -> str:
        """Return the scores as a line for the user, that of the `chosen` metric first."""
        names = dict.fromkeys([chosen or self.metrics[0], *self.metrics])
        shown = (name for name in names if scores.get(name) is not None)
        return ", ".join(
            f"{METRICS[name].title} {METRICS[name].text(scores[name] or 0)}" for name in shown
        )


class VertexTask(Task, ABC):
    """Labels have a row per vertex, and so have outputs, which are `num_outputs` wide."""

    columns: tuple[str, ...]
    """The columns of `predictions.csv` after the label."""
    label_columns: tuple[str, ...] = ("label",)
    constant_baseline = "majority"
    """The key in a record's `baselines` of `constant_outputs`."""

    def __init__(self, names: list[str]) -> None:
        """`names` has a name for each of the model's outputs."""
        self.names, self.num_outputs = names, len(names)

    @property
    def num_terms_per_vertex(self) -> int:
        """How many terms of one vertex the loss is a mean of."""
        return 1

    def weigh_classes(self, text: str, training: Array) -> None:
        """Make `loss` follow `--class-weights`. `training` has all training vertices' labels."""
        raise TypeError("This task has no classes")

    @abstractmethod
    def constant_outputs(self, training: Array, validation: Array) -> Array:
        """Return the one row of outputs that fits the `training` labels best.

        The `validation` labels settle ties.
        """

    @abstractmethod
    def as_targets(self, labels: Array) -> Array:
        """Convert stored labels to what `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, num_in_loss: int) -> Tensor:
        """Return this worker's share of the mean loss over the cluster's `num_in_loss` vertices.

        Only the first `len(targets)` rows of `outputs` count.
        """

    @abstractmethod
    def scores(
        self, outputs: Array, labels: Array, gather: Gather, needed: str | None = None
    ) -> Scores | None:
        """Score the rows of all workers together; None if there are none. Collective.

        If one metric is `needed`, others that are costly may be left out.
        """

    @abstractmethod
    def predict(self, outputs: Array) -> Array:
        """Return the predictions, in the form of labels."""

    @abstractmethod
    def label_cells(self, labels: Array, cell: Cell) -> list[str]:
        """Return each label as its cells of `predictions.csv`; empty where it is unknown."""

    @abstractmethod
    def prediction_cells(self, outputs: Array, cell: Cell) -> list[Iterable[str]]:
        """Return the cells of each of `columns`."""

    @abstractmethod
    def translate(self, labels: Array, source: "VertexTask", is_scored: Array) -> Array:
        """Convert another graph's `labels`, which are of task `source`, to this task's.

        Raises `UserError` if a label that `is_scored` has no counterpart.
        """

    @abstractmethod
    def warning_of_one_answer(self, vertex: str, metric: str | None) -> str:
        """Word the warning that every `vertex`, such as "test vertex", gets one prediction."""
