"""What running a copy of a user's model on a small graph shows about its training."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.graph.csr import CsrGraph
from runners.models.base import Model, trained_parameters
from runners.models.randomness import WithoutChance, generator_states, seed_all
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
    ignores_edge_features: bool
    ignores_relations: bool
    reads_later_rows: bool
    """Whether the split is by time, and vertices that send nothing change others' outputs."""


def probe(model: UserModel, graph: TrialGraph, loss_input: LossInput) -> Behaviour:
    restore_generators = generator_states()
    trial = _Trial(model, graph, loss_input)
    unused, has_hidden_weights = trial.unused_and_hidden_weights()
    behaviour = Behaviour(
        unused_weights=unused,
        has_hidden_weights=has_hidden_weights,
        draws_by_position=trial.has_drawn,
        ignores_edge_weights=trial.ignores_edge_weights(),
        ignores_edge_features=trial.ignores_edge_features(),
        ignores_relations=trial.ignores_relations(),
        reads_later_rows=trial.reads_later_rows(),
        narrow_range=trial.narrow_range(),
    )
    restore_generators()
    return behaviour


class _Trial:
    def __init__(self, model: UserModel, graph: TrialGraph, loss_input: LossInput) -> None:
        self._loss_input = loss_input
        self._model = copy.deepcopy(model).to("cpu", torch.float32)
        self._graph = replace(graph, x=graph.x.float())
        self._unrun = self._model.sharing_weights()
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

    def ignores_edge_weights(self) -> bool:
        trial, weights = self._graph, self._graph.view.graph.weights
        return weights is not None and self._agrees(trial, trial.with_edges(weights=weights**2 + 1))

    def ignores_edge_features(self) -> bool:
        view = self._graph.view
        other = replace(view, edge_features=[table**2 + 1 for table in view.edge_features])
        has_features = any(table.size for table in view.edge_features)
        return has_features and self._agrees(self._graph, replace(self._graph, view=other))

    def ignores_relations(self) -> bool:
        """A relation and its reverse count as one."""
        view = self._graph.view
        tables = {relation.table for relation in view.schema.relations} if view.schema else ()
        if self._model.is_by_type or len(tables) < 2 or view.graph.relations is None:
            return False
        blank = replace(view, edge_features=[np.zeros_like(table) for table in view.edge_features])
        trial, zeros = replace(self._graph, view=blank), np.zeros_like(view.graph.relations)
        merged = trial.with_edges(relations=zeros + view.graph.relations[0], edge_rows=zeros)
        return self._agrees(trial, merged)

    @torch.no_grad()
    def reads_later_rows(self) -> bool:
        """Let some vertices send nothing, then change their features and take their edges."""
        trial, graph, schema = self._graph, self._graph.view.graph, self._graph.view.schema
        if not (schema and schema.is_split_by_time):
            return False
        is_early = np.arange(graph.num_vertices) % 4 > 0
        kept = np.flatnonzero(is_early[graph.indices])
        indptr = np.searchsorted(kept, graph.indptr)
        sending = CsrGraph(indptr, graph.indices[kept], **graph.edge_data(kept))
        early_rows = torch.from_numpy(is_early)
        x = torch.where(early_rows[:, None], trial.x, trial.x**2 + 1)
        without = replace(trial.with_edges(**sending.induced(is_early).arrays()), x=x)
        self._redraw_weights(0.2, torch.Generator().manual_seed(0))
        for training in (False, True):
            outputs = []
            for each in (trial.with_edges(**sending.arrays()), without):
                seed_all(0, torch.device("cpu"))
                with WithoutChance():
                    outputs.append(self._fresh(training).on_whole_graph(each)[early_rows])
            tolerance = 1e-5 * float(outputs[0].nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(outputs[0], outputs[1], 0, tolerance, equal_nan=True):
                return True
        return False

    @torch.no_grad()
    def _agrees(self, first: TrialGraph, second: TrialGraph) -> bool:
        self._redraw_weights(1, torch.Generator().manual_seed(0))  # A gate may begin at zero.
        return torch.equal(*(self._fresh(False).on_whole_graph(each) for each in (first, second)))

    def _fresh(self, training: bool) -> UserModel:
        """Return a copy with the same weights, which has cached nothing of a graph."""
        model = self._unrun.sharing_weights()
        model.draws = False
        return model.train(training)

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
        outputs = model.on_whole_graph(self._graph)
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
