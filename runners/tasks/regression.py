"""Predicting numbers for vertices. Outputs are the targets, standardised on the training ones."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.datasets.base.columns import listing
from runners.kernels.base.host import upload
from runners.tasks.base import Array, Scores, Summary
from runners.tasks.cells import Cell
from runners.tasks.vertices.labelling import Gather, Labelling
from runners.tasks.vertices.task import VertexTask

_DIGITS = 9  # As many as a float32 output holds.
_DEVIATIONS_TO_REACH = 5


class Targets(Labelling):
    """A label is a row of targets, with NaN where one is unknown. The loss is the squared error."""

    constant_baseline = "mean"
    wanted_outputs = "Outputs are compared with standardised targets, which have both signs"

    def __init__(self, names: list[str], means: list[float], deviations: list[float]) -> None:
        super().__init__(names)
        self._means, self._deviations = np.array(means), np.array(deviations)
        endings = [f"_{name}" for name in names] if len(names) > 1 else [""]
        self.label_columns = tuple(f"label{ending}" for ending in endings)
        self.columns = tuple(f"prediction{ending}" for ending in endings)

    @property
    def num_terms_per_vertex(self) -> int:
        return self.num_outputs

    def takes_outputs(self, lowest: float, highest: float) -> bool:
        return lowest < -_DEVIATIONS_TO_REACH and highest > _DEVIATIONS_TO_REACH

    def constant_outputs(self, training: Array, validation: Array) -> Array:
        return np.zeros(self.num_outputs)

    def right_outputs(self, labels: Array) -> Array:
        return np.nan_to_num(self.as_targets(labels))

    def for_user(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Both are in the targets' own units, and in float64, as a mean may be far from 0."""
        scale = upload(np.stack([self._deviations, self._means]), outputs.device)
        return outputs.double() * scale[0] + scale[1], labels.double()

    def as_targets(self, labels: Array) -> Array:
        return np.asarray((labels - self._means) / self._deviations)

    def loss(self, outputs: Tensor, targets: Tensor, num_in_step: int) -> Tensor:
        """An unknown target counts as an error of 0."""
        predicted = outputs[: len(targets)].to(torch.promote_types(outputs.dtype, torch.float32))
        errors = torch.where(targets.isnan(), 0, predicted - targets.to(predicted.dtype))
        return errors.square().sum() / (num_in_step * self.num_outputs)

    def scores(
        self, outputs: Array, labels: Array, gather: Gather, needed: str | None = None
    ) -> Scores | None:
        """Each is the mean over the targets of scikit-learn's score on that target's known values.

        R² leaves out a target that is constant there.
        """

        def summed(*terms: Array) -> Array:
            local = np.concatenate([np.nansum(term, axis=0, dtype=np.float64) for term in terms])
            return np.asarray(np.sum(gather(local), axis=0).reshape(len(terms), -1))

        targets = self.as_targets(labels)
        errors = outputs - targets
        counts, totals, squares, distances = summed(
            ~np.isnan(targets), targets, errors**2, np.abs(errors)
        )
        if not (known := counts > 0).any():
            return None
        spreads = summed((targets - totals / counts.clip(1)) ** 2)[0]
        varies = spreads > 1e-20 * counts
        return {
            "r2": float(np.mean(1 - squares[varies] / spreads[varies])) if varies.any() else None,
            "rmse": float(np.mean((self._deviations * np.sqrt(squares / counts.clip(1)))[known])),
            "mae": float(np.mean((self._deviations * distances / counts.clip(1))[known])),
        }

    def predict(self, outputs: Array) -> Array:
        return np.asarray(outputs * self._deviations + self._means)

    def label_cells(self, labels: Array, cell: Cell) -> list[str]:
        texts = (
            ("" if value != value else repr(value) for value in row) for row in labels.tolist()
        )
        return [",".join(text.removesuffix(".0") for text in row) for row in texts]

    def prediction_cells(self, outputs: Array, cell: Cell) -> list[Iterable[str]]:
        """A target whose mean is far from 0 gets more digits, so that its variation shows."""
        more = np.log10(np.abs(self._means) / self._deviations + 1).astype(int)
        columns = zip(self.predict(outputs).T.tolist(), _DIGITS + more, strict=True)
        return [[f"{value:.{digits}g}" for value in column] for column, digits in columns]

    def translate(self, labels: Array, source: Labelling, is_scored: Array) -> Array:
        if len(self.names) == len(source.names) == 1 or self.names == source.names:
            return labels
        if differing := sorted(set(self.names) ^ set(source.names)):
            raise UserError(f"the graph's targets are not the model's: {listing(differing)}")
        return labels[:, [source.names.index(name) for name in self.names]]

    def warning_of_one_answer(self, vertex: str, metric: str | None) -> str:
        return f"The model predicts the same for every {vertex}. Lower --lr, or check the features."


class Regression(VertexTask):
    @staticmethod
    def labelling_for(summary: Summary) -> Targets:
        means, deviations = summary["target_means"], summary["target_deviations"]
        return Targets(summary["target_names"], means, deviations)
