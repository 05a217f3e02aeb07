"""Adam on one flat buffer, which is also what gradient sync sends."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from runners.models.base import trained_parameters


@contextmanager
def gradients_added_at_once(model: nn.Module) -> Iterator[None]:
    """Add the gradients of the backward passes in here by one launch, instead of one per weight."""
    held = {weight: weight.grad for weight in trained_parameters(model) if weight.grad is not None}
    for parameter in held:
        parameter.grad = None
    yield
    added = {total: weight.grad for weight, total in held.items() if weight.grad is not None}
    for parameter, total in held.items():
        parameter.grad = total
    if added:
        torch._foreach_add_(list(added), list(added.values()))


class FlatAdam:
    """Makes the model's parameters and gradients views of two flat tensors.

    It calls torch's functional Adam: constructing `torch.optim.Adam` imports the compiler stack,
    which takes every worker longer than a small run does.
    """

    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        parameters = trained_parameters(model)
        self.lr, self._weight_decay = lr, weight_decay
        flat = [parameter.detach().flatten() for parameter in parameters]
        self.weights = torch.cat(flat) if flat else torch.empty(0)
        self.gradients = torch.zeros_like(self.weights)
        sizes = [parameter.numel() for parameter in parameters]
        pieces = zip(
            torch.split(self.weights, sizes), torch.split(self.gradients, sizes), strict=True
        )
        for parameter, (weight, gradient) in zip(parameters, pieces, strict=True):
            parameter.data = weight.view_as(parameter)
            parameter.grad = gradient.view_as(parameter)
        self.state: dict[str, Tensor] = {
            "mean": torch.zeros_like(self.weights),
            "mean_square": torch.zeros_like(self.weights),
            "step": torch.zeros((), dtype=torch.float32, device=self.weights.device),
        }

    def step(self) -> None:
        """Update the weights and clear the gradients."""
        adam(
            [self.weights],
            [self.gradients],
            [self.state["mean"]],
            [self.state["mean_square"]],
            [],
            [self.state["step"]],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        self.gradients.zero_()
