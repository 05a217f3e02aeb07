"""What running a copy of a user's model on a small graph shows about its training."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from runners.models.base import Model, trained_parameters
from runners.models.randomness import generator_states, seed_all
from runners.models.trial_graph import TrialGraph
from runners.models.user.model import UserModel

_NUM_PASSES = 8  # A layer that is skipped at random runs in one of these.
_NUM_DRAWS = 64
_WEIGHT_SCALES = (30, 1000, 1, 0.2)  # A deep model overflows with the large ones.

RangeCheck = Callable[[float, float], bool]
"""Says whether values from the first number to the second are wide enough for their use."""


@dataclass(frozen=True)
class LossInput:
    """What a task's loss gets from the user's code, and needs of it."""

    is_wide: RangeCheck
    wanted: str
    """Says why values that are not `is_wide` cannot be trained."""
    function: str = "forward()"
    """The user's function that returns them."""
    of_outputs: Callable[[Model, Tensor], Tensor] = lambda _, outputs: outputs


@dataclass(frozen=True)
class Behaviour:
    unused_weights: list[str]
    """The trained weights that get no gradient."""
    has_hidden_weights: bool
    """Whether it uses weights that are not among its parameters."""
    draws_by_position: bool
    """Whether a model on blocks, or a `decode`, draws from torch's generator."""
    narrow_range: tuple[float, float] | None
    """The limits of its outputs, or of its `decode`'s, if they are not wide enough."""
    ignores_edge_weights: bool
    """Whether the graph has weights, and its outputs are the same with others."""


def probe(model: UserModel, graph: TrialGraph, loss_input: LossInput) -> Behaviour:
    restore_generators = generator_states()
    trial = _Trial(model, graph, loss_input)
    unused, has_hidden_weights = trial.unused_and_hidden_weights()
    has_drawn, ignores_edge_weights = trial.has_drawn, trial.ignores_edge_weights()
    narrow_range = trial.narrow_range()
    behaviour = Behaviour(unused, has_hidden_weights, has_drawn, narrow_range, ignores_edge_weights)
    restore_generators()
    return behaviour


class _Trial:
    def __init__(self, model: UserModel, graph: TrialGraph, loss_input: LossInput) -> None:
        self._loss_input = loss_input
        self._model, self._graph = copy.deepcopy(model).to("cpu", torch.float32), graph
        self._model.draws = self.has_drawn = False

    def unused_and_hidden_weights(self) -> tuple[list[str], bool]:
        named = self._model.net.named_parameters()
        unused = {weight: name for name, weight in named if weight.requires_grad}
        known, has_hidden = set[Tensor](self._model.parameters()), False
        self._model.train()
        for index in range(_NUM_PASSES):
            seed_all(index, torch.device("cpu"))
            used = set(_weights_behind(self._outputs()))
            has_hidden |= not used <= known
            unused = {weight: name for weight, name in unused.items() if weight not in used}
            if not unused:
                break
        return list(unused.values()), has_hidden

    @torch.no_grad()
    def ignores_edge_weights(self) -> bool:
        graph, x = self._graph.graph, self._graph.x.float()
        if graph.weights is None:
            return False
        self._model.eval()
        self._redraw_weights(1, torch.Generator().manual_seed(0))  # A gate may begin at zero.
        reweighted = replace(graph, weights=graph.weights**2 + 1)
        return torch.equal(*(self._model.on_whole_graph(x, each) for each in (graph, reweighted)))

    @torch.no_grad()
    def narrow_range(self) -> tuple[float, float] | None:
        """Redraw the weights until the outputs are wide enough. An activation keeps them in."""
        generator, seen = torch.Generator().manual_seed(0), torch.empty(0)
        self._model.eval()
        for scale in islice(cycle(_WEIGHT_SCALES), _NUM_DRAWS):
            self._redraw_weights(scale, generator)
            values = self._outputs().flatten().float()
            seen = torch.cat([seen, values[~values.isnan()]])
            if len(seen):
                seen = torch.stack(seen.aminmax())
                if self._loss_input.is_wide(*seen.tolist()):
                    return None
        return (float(seen[0]), float(seen[1])) if len(seen) else None

    def _redraw_weights(self, scale: float, generator: torch.Generator) -> None:
        for weight in trained_parameters(self._model):
            weight.normal_(0, scale, generator=generator)

    def _outputs(self) -> Tensor:
        """Return what the loss gets from the user's code."""
        model, before = self._model, torch.get_rng_state()
        outputs = model.on_whole_graph(self._graph.x.float(), self._graph.graph)
        if model.is_plain:  # `Call` keys its draws, and reports those that it cannot.
            before = torch.get_rng_state()
        outputs = self._loss_input.of_outputs(model, outputs)
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return outputs


def _weights_behind(outputs: Tensor) -> Iterator[Tensor]:
    """Yield the parameters that `outputs` has a gradient for."""
    waiting: list[Any] = [outputs.grad_fn]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node in seen:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if isinstance(leaf := getattr(node, "variable", None), torch.nn.Parameter):
            yield leaf
