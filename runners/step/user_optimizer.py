"""`--optimizer FILE:FUNCTION`: any torch optimizer, on the flat buffer's views."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.models.base import trained_parameters
from runners.settings.rules.base import flag
from runners.settings.spec import DEFAULTS, RunSpec
from runners.step.optimizer import FlatOptimizer
from runners.user_code.functions import UserFunction

_ADVICE = "It is called as function(parameters), and returns a torch optimizer."


class UserOptimizer(FlatOptimizer):
    """Every worker runs it on the whole model and the summed gradient, so all have its state."""

    def __init__(self, model: nn.Module, spec: RunSpec, has_embeddings: bool) -> None:
        super().__init__(model, spec.lr)
        assert spec.optimizer_source is not None
        self._function = UserFunction("optimizer", spec.optimizer, spec.optimizer_source, _ADVICE)
        self._views = {weight: weight.grad for weight in trained_parameters(model)}
        if not self._views:
            raise UserError(
                f"{self._function.name} is for the model's weights, but {spec.model} has none. "
                "For learned embeddings, give --optimizer adam, adamw or sgd."
            )
        self._optimizer = self._built(model, spec, has_embeddings)
        self._full_rate = spec.lr
        self._rates = [group.get("lr", 0) for group in self._optimizer.param_groups]
        self._is_scheduled = bool(spec.lr and (spec.lr_schedule or spec.lr_warmup))

    @property
    def applied_lr(self) -> float:
        return float(self._optimizer.param_groups[0].get("lr") or 0)

    def step(self) -> None:
        with self._function.errors():
            if self._is_scheduled:
                for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
                    group["lr"] = rate * (self.lr / self._full_rate)
            self._optimizer.step()
        self.state["step"] += 1  # Learned embeddings resume from this count.
        self.gradients.zero_()
        for weight, gradient in self._views.items():  # An optimizer may have replaced it.
            weight.grad = gradient

    def saved(self, complete: Callable[[Tensor], None]) -> dict[str, Any]:
        return self.state | {"torch": self._optimizer.state_dict()}

    def restore(self, saved: dict[str, Any]) -> None:
        self.state["step"].copy_(saved["step"])
        with self._function.errors():
            self._optimizer.load_state_dict(saved["torch"])

    def _built(
        self, model: nn.Module, spec: RunSpec, has_embeddings: bool
    ) -> torch.optim.Optimizer:
        function, arguments = self._function, {}
        with function.errors():
            takes = list(inspect.signature(function.function).parameters)
        for name in ("lr", "weight_decay"):
            value, default = getattr(spec, name), spec.task_rules.defaults.get(name, DEFAULTS[name])
            if name in takes and name not in getattr(function.function, "keywords", ()):
                arguments[name] = value
            elif value != default and not has_embeddings:
                raise UserError(
                    f"{flag(name)} has no effect, as {function.name} takes no `{name}`. Add that "
                    "argument to the function, or leave out the flag."
                )
        parameters: list[Any] = list(self._views)
        if takes[:1] == ["named_parameters"]:
            named = model.named_parameters()
            parameters = [(k.removeprefix("net."), v) for k, v in named if v.requires_grad]
        optimizer = function(parameters, **arguments)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"{function.name} returns a {type(optimizer).__name__}. {_ADVICE}")
        return optimizer
