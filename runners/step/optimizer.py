"""Optimizers on one flat buffer, which is also what gradient sync sends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from runners.models.base import trained_parameters
from runners.settings.spec import RunSpec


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


class FlatOptimizer(ABC):
    """Makes the model's parameters and gradients views of two flat tensors."""

    def __init__(self, model: nn.Module, lr: float) -> None:
        parameters = trained_parameters(model)
        self.lr = lr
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
        self.state = {"step": torch.zeros((), dtype=torch.float32, device=self.weights.device)}

    @property
    def moments(self) -> dict[str, Tensor]:
        """The part of the state that has a number for each weight."""
        return {name: values for name, values in self.state.items() if name != "step"}

    @property
    def applied_lr(self) -> float:
        return self.lr

    @abstractmethod
    def step(self) -> None:
        """Update the weights and clear the gradients."""

    def saved(self, complete: Callable[[Tensor], None]) -> dict[str, Any]:
        """Return the state for a checkpoint. `complete` is the method's."""
        for values in self.moments.values():
            complete(values)
        return self.state

    def restore(self, saved: dict[str, Any]) -> None:
        for name, tensor in saved.items():
            self.state[name].copy_(tensor)


class FlatAdam(FlatOptimizer):
    """Adam, or AdamW if its decay `is_decoupled`.

    It calls torch's functional Adam: constructing `torch.optim.Adam` imports the compiler stack,
    which takes every worker longer than a small run does.
    """

    def __init__(
        self, model: nn.Module, lr: float, weight_decay: float, is_decoupled: bool = False
    ) -> None:
        super().__init__(model, lr)
        self._weight_decay, self._is_decoupled = weight_decay, is_decoupled
        self.state |= {name: torch.zeros_like(self.weights) for name in ("mean", "mean_square")}

    def step(self) -> None:
        adam(
            [self.weights],
            [self.gradients],
            [self.state["mean"]],
            [self.state["mean_square"]],
            [],
            [self.state["step"]],
            fused=True,
            decoupled_weight_decay=self._is_decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )
        self.gradients.zero_()


class FlatSgd(FlatOptimizer):
    """Without momentum, as `torch.optim.SGD` is by default."""

    def __init__(self, model: nn.Module, lr: float, weight_decay: float) -> None:
        super().__init__(model, lr)
        self._weight_decay = weight_decay

    def step(self) -> None:
        self.gradients.add_(self.weights, alpha=self._weight_decay)
        self.weights.add_(self.gradients, alpha=-self.lr)
        self.gradients.zero_()


def built_in_optimizer(model: nn.Module, spec: RunSpec) -> FlatOptimizer:
    """Return the one that `--optimizer` names, and Adam if that is a user's function."""
    if spec.optimizer == "sgd":
        return FlatSgd(model, spec.lr, spec.weight_decay)
    return FlatAdam(model, spec.lr, spec.weight_decay, is_decoupled=spec.optimizer == "adamw")
