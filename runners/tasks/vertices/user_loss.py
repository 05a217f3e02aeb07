"""`--loss FILE:FUNCTION`: a loss for each example, so that their mean is exact on any cluster."""

import numpy as np
import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.context import Context
from runners.datasets.base.raw import TRAIN
from runners.tasks.base import Array
from runners.tasks.vertices.labelling import Criterion, Labelling
from runners.user_code.functions import UserFunction

_ADVICE = "A loss is called as loss(outputs, labels), and returns one loss per example."
_NUM_TRIED = 32


def criterion_for(context: Context, labelling: Labelling) -> Criterion:
    """Return the run's loss. A user's is tried first, on some of the training labels."""
    spec, dataset = context.spec, context.dataset
    if spec.loss_source is None:
        return labelling
    training = dataset.labels[dataset.split == TRAIN]
    function = UserFunction("loss", spec.loss, spec.loss_source, _ADVICE)
    loss = UserLoss(function, labelling, has_unknown=bool(np.isnan(training).any()))
    targets = torch.from_numpy(loss.as_targets(varied_labels(training, _NUM_TRIED)))
    shape, generator = (len(targets), labelling.num_outputs), torch.Generator().manual_seed(0)
    outputs = torch.randn(shape, generator=generator, dtype=context.weight_type)
    loss.refuse_mixing(outputs.to(context.topology.device), targets.to(context.topology.device))
    return loss


def varied_labels(labels: Array, count: int) -> Array:
    """Return `count` random rows, after some with a column's extremes, such as a rare class."""
    columns = labels.reshape(len(labels), -1)[:, :count]
    drawn = np.random.default_rng(0).integers(len(labels), size=count)
    rows = np.concatenate([columns.argmin(axis=0), columns.argmax(axis=0), drawn])
    return np.asarray(labels[rows])


class UserLoss(Criterion):
    def __init__(self, function: UserFunction, labelling: Labelling, has_unknown: bool) -> None:
        """`has_unknown` says that some example lacks one of its several numbers."""
        self._function, self._labelling, self._has_unknown = function, labelling, has_unknown

    def as_targets(self, labels: Array) -> Array:
        return labels.astype(np.float64 if labels.dtype.kind == "f" else np.int64)

    def loss(self, outputs: Tensor, targets: Tensor, num_in_step: int) -> Tensor:
        rows = outputs[: len(targets)].to(torch.promote_types(outputs.dtype, torch.float32))
        if not len(targets):  # This worker has no examples, but takes part in backward.
            return rows.sum()
        return self._per_example(rows, targets).sum() / num_in_step

    def refuse_mixing(self, outputs: Tensor, targets: Tensor) -> None:
        """Refuse a function that gives an example another loss or gradient in other company."""

        def in_parts(sizes: list[int]) -> Tensor:
            rows = outputs.clone().requires_grad_()
            parts = zip(rows.split(sizes), targets.split(sizes), strict=True)
            losses = torch.cat([self._per_example(*part) for part in parts])
            with self._function.errors():
                (gradient,) = torch.autograd.grad(losses.sum(), rows)
            return torch.column_stack([losses.detach(), gradient])

        together, apart = in_parts([len(targets)]), in_parts([2, 3, len(targets) - 5])
        largest = float(together.nan_to_num(0, 0, 0).abs().max())
        if not torch.allclose(together, apart, rtol=1e-4, atol=1e-6 * largest, equal_nan=True):
            raise UserError(
                f"{self._function.name} mixes examples, or draws random numbers, so its result "
                "would depend on the cluster. Compute each example's loss from its own row: do "
                "not divide by their number, and write class weights as constants."
            )

    def _per_example(self, outputs: Tensor, targets: Tensor) -> Tensor:
        outputs, labels = self._labelling.for_user(outputs, targets.clone())
        if self._has_unknown:  # A NaN would reach the gradient, even where its loss is dropped.
            typical, _ = self._labelling.for_user(torch.zeros_like(outputs[:1]), labels[:1])
            labels = torch.where(labels.isnan(), typical, labels)
        losses, name = self._function(outputs, labels), self._function.name
        if not isinstance(losses, Tensor) or losses.requires_grad < outputs.requires_grad:
            raise UserError(f"{name} must return a tensor that is computed from the outputs.")
        if len(outputs) > 1 and losses.numel() == 1:
            raise UserError(
                f"{name} returns a single number, but must return one loss per example. Give "
                "reduction='none', and leave out .mean() or .sum(): the cluster takes the mean."
            )
        if losses.numel() == outputs.numel() and (len(outputs) == 1 or len(losses) == len(outputs)):
            losses = losses.reshape(outputs.shape)
            return (losses.masked_fill(targets.isnan(), 0) if self._has_unknown else losses).mean(1)
        if losses.numel() != len(outputs) or self._has_unknown:
            per_example = "" if self._has_unknown else f"{(len(outputs),)} or "
            raise UserError(
                f"{name} returns the shape {tuple(losses.shape)} for outputs of "
                f"{tuple(outputs.shape)} and labels of {tuple(labels.shape)}. Return "
                f"{per_example}a loss for each output."
            )
        return losses.flatten()
