"""Classifying vertices, into one class each or into several. Outputs are a logit per class."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.base.columns import listing
from runners.datasets.base.parsed import without_zeros
from runners.datasets.base.raw import CLASS_SEPARATOR, UNLABELLED
from runners.kernels.base.chosen import best
from runners.kernels.loss import cross_entropy
from runners.settings.spec import RunSpec
from runners.tasks.base import Array, Scores, Summary
from runners.tasks.cells import Cell
from runners.tasks.class_scores import average_precision, class_scores
from runners.tasks.class_weights import BALANCED, named_weights
from runners.tasks.vertices.labelling import Gather, Labelling
from runners.tasks.vertices.task import VertexTask


class Classes(Labelling):
    columns = ("prediction", "confidence")
    one_answer: str

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.smoothing = 0.0
        self._weights: Tensor | None = None
        """One per class, with `--class-weights`."""
        self._has_average_precision = False
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    @abstractmethod
    def counts(self, labels: Array) -> Array:
        """Return how many of `labels` are in each class."""

    @abstractmethod
    def weigh_classes(self, text: str, training: Array) -> None:
        """Make `loss` follow `--class-weights`. `training` has all training vertices' labels."""

    @abstractmethod
    def confidences(self, logits: Array) -> Array:
        """Return the probability that the model gives to each of its predictions."""

    def follow(self, spec: RunSpec, training: Array) -> None:
        """Take the settings of a training. `training` has all training examples' labels."""
        self.smoothing = spec.label_smoothing or 0.0
        self._has_average_precision = spec.metric == "average-precision"
        if spec.class_weights:
            self.weigh_classes(spec.class_weights, training)

    def right_outputs(self, labels: Array) -> Array:
        is_in = labels[:, None] == np.arange(self.num_outputs) if labels.ndim == 1 else labels == 1
        return np.where(is_in, np.float32(3), np.float32(-3))

    def as_targets(self, labels: Array) -> Array:
        return labels.astype(np.int64)

    def scores(
        self, outputs: Array, labels: Array, gather: Gather, needed: str | None = None
    ) -> Scores | None:
        with_roc_auc = needed in (None, "roc-auc")  # It sorts every class's scores.
        scores = class_scores(outputs, self.predict(outputs), labels, gather, with_roc_auc)
        if scores and self._has_average_precision:
            scores["average-precision"] = average_precision(outputs, labels, self.names, gather)
        return scores

    def prediction_cells(self, outputs: Array, cell: Cell) -> list[Iterable[str]]:
        confidences = (f"{value:.6f}" for value in self.confidences(outputs).tolist())
        return [self.label_cells(self.predict(outputs), cell), confidences]

    def warning_of_one_answer(self, vertex: str, metric: str | None) -> str:
        rare = ", and for a rare class give --metric macro-f1 or roc-auc"
        advice = "Train for longer" + rare * (metric in (None, "accuracy", "micro-f1"))
        return (
            f"The model predicts {self.one_answer} for every {vertex}, so its accuracy only tells "
            f"how common that is. {advice}."
        )

    def _shares(self, training: Array, validation: Array) -> Array:
        """Return each class's share of the training vertices, kept away from 0 and 1.

        Validation adds less than half a vertex, so it can only settle ties.
        """
        ties = (self.counts(validation) + 0.5) / (len(validation) + 1)
        return np.asarray((self.counts(training) + 0.25 + ties / 2) / (len(training) + 1))

    def _weights_for(self, outputs: Tensor) -> Tensor:
        """Return the weights on the device of `outputs`, in the type of the loss."""
        assert self._weights is not None
        kind = outputs.device, torch.promote_types(outputs.dtype, torch.float32)
        if kind not in self._copies:
            self._copies[kind] = self._weights.to(*kind)
        return self._copies[kind]

    def _require_same(self, source: Labelling, differing: set[str]) -> None:
        if names := sorted(differing) if type(source) is type(self) else source.names:
            raise UserError(f"the graph's classes are not the model's: {listing(names)}")


class SingleLabel(Classes):
    """A label is a class's number, or -1 where it is unknown. The loss is cross-entropy."""

    metrics = ("accuracy", "macro-f1", "roc-auc")
    one_answer = "one class"
    wanted_outputs = "The loss takes logits or log_softmax, and applies the softmax itself"

    def takes_outputs(self, lowest: float, highest: float) -> bool:
        return lowest < 0 or highest > 1

    def counts(self, labels: Array) -> Array:
        return np.bincount(labels, minlength=self.num_outputs)

    def weigh_classes(self, text: str, training: Array) -> None:
        """`balanced` gives every class the same weight in all.

        The weights are scaled to a mean of 1 over the training vertices. The loss of all of them is
        then torch's weighted mean, and a minibatch's is an unbiased estimate of that.
        """
        counts = self.counts(training)
        weights = 1 / counts.clip(1) if text == BALANCED else named_weights(text, self.names)
        self._weights = torch.from_numpy(weights * len(training) / (weights @ counts))

    def constant_outputs(self, training: Array, validation: Array) -> Array:
        return np.asarray(np.log(self._shares(training, validation)))

    def loss(self, outputs: Tensor, targets: Tensor, num_in_step: int) -> Tensor:
        if self._weights is not None or self.smoothing:
            weights = None if self._weights is None else self._weights_for(outputs)
            logits = outputs[: len(targets)].to(torch.promote_types(outputs.dtype, torch.float32))
            total = functional.cross_entropy(
                logits, targets, weights, reduction="sum", label_smoothing=self.smoothing
            )
            return total / num_in_step
        compute = cross_entropy if outputs.is_cpu else best(cross_entropy)
        return compute(outputs, targets, num_in_step)

    def predict(self, outputs: Array) -> Array:
        return np.asarray(outputs.argmax(axis=1))

    def confidences(self, logits: Array) -> Array:
        return np.asarray(1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1))

    def label_cells(self, labels: Array, cell: Cell) -> list[str]:
        cells = [*map(cell, self.names), ""]  # The last is for -1.
        return [cells[index] for index in labels.tolist()]

    def spelled_like(self, model: Labelling) -> Labelling:
        known = {without_zeros(name): name for name in model.names}
        known |= {name: name for name in model.names}
        return SingleLabel(
            [known.get(name) or known.get(without_zeros(name), name) for name in self.names]
        )

    def translate(self, labels: Array, source: Labelling, is_scored: Array) -> Array:
        used = {source.names[label] for label in np.unique(labels[is_scored]) if labels.ndim == 1}
        self._require_same(source, used - set(self.names))
        numbers = {name: number for number, name in enumerate(self.names)}
        translated = [*(numbers.get(name, UNLABELLED) for name in source.names), UNLABELLED]
        return np.asarray(np.array(translated, dtype=np.int32)[labels])


class MultiLabel(Classes):
    """A label is a row of 0s and 1s, or of -1s. The loss is binary cross-entropy per class."""

    metrics = ("micro-f1", "macro-f1", "roc-auc")
    one_answer = "the same labels"

    @property
    def num_terms_per_vertex(self) -> int:
        return self.num_outputs

    def counts(self, labels: Array) -> Array:
        return np.asarray((labels == 1).sum(axis=0))

    def weigh_classes(self, text: str, training: Array) -> None:
        """A weight is that of a class's 1s, and `balanced` makes them weigh as much as its 0s."""
        counts = self.counts(training)
        even = (len(training) - counts).clip(1) / counts.clip(1)
        weights = even if text == BALANCED else named_weights(text, self.names)
        self._weights = torch.from_numpy(weights)

    def constant_outputs(self, training: Array, validation: Array) -> Array:
        shares = self._shares(training, validation)
        return np.asarray(np.log(shares / (1 - shares)))

    def loss(self, outputs: Tensor, targets: Tensor, num_in_step: int) -> Tensor:
        logits = outputs[: len(targets)].to(torch.promote_types(outputs.dtype, torch.float32))
        weights = None if self._weights is None else self._weights_for(outputs)
        targets = targets.to(logits.dtype)
        if self.smoothing:
            targets = targets * (1 - self.smoothing) + self.smoothing / 2
        total = functional.binary_cross_entropy_with_logits(
            logits, targets, reduction="sum", pos_weight=weights
        )
        return total / (num_in_step * targets.shape[1])

    def predict(self, outputs: Array) -> Array:
        return outputs > 0

    def confidences(self, logits: Array) -> Array:
        """Return the probability of each vertex's most doubtful class."""
        return np.asarray(1 / (1 + np.exp(-np.abs(logits).min(axis=1))))

    def label_cells(self, labels: Array, cell: Cell) -> list[str]:
        names = np.array(self.names, dtype=object)
        return [cell(CLASS_SEPARATOR.join(names[row])) for row in labels > 0]

    def translate(self, labels: Array, source: Labelling, is_scored: Array) -> Array:
        self._require_same(source, set(source.names) ^ set(self.names))
        if source.names == self.names:
            return labels
        return labels[:, [source.names.index(name) for name in self.names]]


class Classification(VertexTask):
    labelling: Classes

    def __init__(self, context: Context, trained: Summary | None = None) -> None:
        super().__init__(context, trained)
        if trained is None:
            self.labelling.follow(context.spec, context.dataset.labels[self.examples])

    @staticmethod
    def labelling_for(summary: Summary) -> Classes:
        count = summary["num_classes"]
        names = (summary.get("class_names") or list(map(str, range(count))))[:count]
        return MultiLabel(names) if summary.get("multi_label") else SingleLabel(names)
