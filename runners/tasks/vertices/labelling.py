"""What the labels of vertices mean: their loss, their scores, and their cells in a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from torch import Tensor

from runners.tasks.base import Array, Scores
from runners.tasks.cells import Cell

Gather = Callable[[Array], list[Array]]
"""An all-gather: takes this worker's flat array, and returns every worker's."""


class Criterion(ABC):
    """The loss of labelled examples: a labelling's own, or a user's."""

    @abstractmethod
    def as_targets(self, labels: Array) -> Array:
        """Convert stored labels to what `loss` takes."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, num_in_step: int) -> Tensor:
        """Return this worker's share of the mean loss over the cluster's `num_in_step` vertices.

        Only the first `len(targets)` rows of `outputs` count. Of a vertex's several numbers, the
        unknown ones are NaN.
        """


class Labelling(Criterion):
    """Labels have a row per vertex, and so have outputs, which are `num_outputs` wide."""

    metrics: tuple[str, ...] = ()
    """Those that suit these labels, if not all of the task's rules do."""
    wanted_outputs = "The loss takes logits, and applies the sigmoid itself"
    """Why a user's model cannot end in an activation that `takes_outputs` refuses."""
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

    def takes_outputs(self, lowest: float, highest: float) -> bool:
        """Return whether a model can be trained whose outputs stay within these limits."""
        return lowest < 0 < highest

    @abstractmethod
    def constant_outputs(self, training: Array, validation: Array) -> Array:
        """Return the one row of outputs that fits the `training` labels best.

        The `validation` labels settle ties.
        """

    def right_outputs(self, labels: Array) -> Array | None:
        """Return outputs that predict `labels`, on which a user's metric is tried."""
        return None

    def for_user(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return outputs and stored labels as a user's loss or metric takes them."""
        return outputs, labels.long() if labels.dim() == 1 else labels.to(outputs.dtype)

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

    def spelled_like(self, model: "Labelling") -> "Labelling":
        """Return this labelling, with the `model`'s names for the classes that mean the same."""
        return self

    @abstractmethod
    def translate(self, labels: Array, source: "Labelling", is_scored: Array) -> Array:
        """Convert another graph's `labels`, which mean what `source` says, to ours.

        Raises `UserError` if a label that `is_scored` has no counterpart.
        """

    @abstractmethod
    def warning_of_one_answer(self, vertex: str, metric: str | None) -> str:
        """Word the warning that every `vertex`, such as "test vertex", gets one prediction."""
