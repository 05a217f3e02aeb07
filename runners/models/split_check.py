"""Finding out whether a user's model gives the same result on a whole graph and on a split one."""

import copy
import inspect
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode

from runners.comm.in_process import MismatchError, run_ranks
from runners.comm.topology import Topology
from runners.graph.csr import Ids, where
from runners.models.base import trained_parameters
from runners.models.randomness import WithoutChance, generator_states, seed_all
from runners.models.split_advice import advice_for
from runners.models.trial_graph import NUM_PARTS, TrialGraph
from runners.models.user.model import UserModel
from runners.user_code.importing import user_line

# Whether the model trains, and the share of the vertices that it is asked for, as in a run.
_PASSES = ((False, 1), (True, 3), (True, 3), (False, 1))
_TOLERANCES = {torch.float64: 1e-5, torch.float32: 2e-3}


@dataclass(eq=False)
class _LayerCall:
    layer: nn.Module
    name: str
    line: str | None
    outer: "_LayerCall | None"
    given: Tensor | None
    returned: Tensor | None = None


@dataclass
class _Pass:
    vertices: Ids
    """Those of the first rows."""
    calls: list[_LayerCall] = field(default_factory=list)
    """In the order in which they ended."""
    logits: Tensor = field(init=False)
    gradients: tuple[Tensor, ...] = ()

    def calls_like(self, call: _LayerCall) -> list[_LayerCall]:
        return [other for other in self.calls if _described(other) == _described(call)]


@dataclass(frozen=True)
class Finding:
    difference: str | None = None
    """Where and why the split run differs."""
    is_checked: bool = True
    """False if the model is too random to compare."""


def check_split(model: UserModel, graph: TrialGraph) -> Finding:
    """Compare the logits and gradients of copies of `model` on a small graph, whole and split."""
    restore_generators, num_threads = generator_states(), torch.get_num_threads()
    try:
        trial = _Trial(model, graph, torch.float64)
    except RuntimeError:  # The model makes float32 tensors of its own.
        trial = _Trial(model, graph, torch.float32)
    finding = trial.compare()
    restore_generators()
    torch.set_num_threads(num_threads)
    return finding


class _CopyingActivations(TorchFunctionMode):
    """Lets `deepcopy` copy the activations that a trained model has kept, which torch refuses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class _Trial:
    def __init__(self, model: UserModel, graph: TrialGraph, dtype: torch.dtype) -> None:
        with _CopyingActivations():
            self._model = copy.deepcopy(model).to("cpu", dtype)
        self._model.draws, self._tolerance = False, _TOLERANCES[dtype]
        generator = torch.Generator().manual_seed(0)
        for weight in trained_parameters(self._model):  # One that starts at zero hides its layer.
            dropout_key = 0.05 * torch.randn(weight.shape, generator=generator)
            weight.data.add_(dropout_key / weight.shape[1:].numel() ** 0.5)
        self._graph, self._view = replace(graph, x=graph.x.to(dtype)), graph.view
        self._ranges = {len(graph.x): 0}
        """The first vertex of the rows of a tensor of each length."""
        if model.is_by_type and graph.view.schema:
            self._ranges |= {kind.num_vertices: kind.start for kind in graph.view.schema.types}
        self._whole = self._on_whole(seed=0)

    def compare(self) -> Finding:
        try:
            parts = run_ranks(NUM_PARTS, self._on_part, generator_states)
        except MismatchError:
            return Finding("Its workers do not make the same calls in the same order.")
        except Exception as error:  # The user's own program may raise anything.
            line = user_line(traceback.walk_tb(error.__traceback__)) or "the model"
            reason = f"{type(error).__name__}: {str(error).rstrip('.')}"
            return Finding(f"Once split, it fails in {line}, with {reason}.")
        for index, (whole, *split) in enumerate(zip(self._whole, *parts, strict=True)):
            if difference := self._difference(whole, split):
                again = self._on_whole(seed=1)[index]
                is_random = self._difference(whole, [again]) is not None
                return Finding(is_checked=index > 0) if is_random else Finding(difference)
        return Finding()

    def _on_whole(self, seed: int) -> list[_Pass]:
        model = self._model.sharing_weights()
        run = partial(model.on_whole_graph, self._graph)
        return self._passes(model, seed, lambda step: (where(self._view.owners >= 0), run))

    def _on_part(self, topology: Topology) -> list[_Pass]:
        model, local = self._model.sharing_weights(), where(self._view.owners == topology.rank)

        @cache
        def laid_out(step: int) -> tuple[Ids, Callable[[], Tensor]]:
            wanted = local[local % step == 0]
            return wanted, partial(model, *model.split(self._graph, topology, local, wanted))

        return self._passes(model, 0, laid_out)

    def _passes(
        self,
        model: UserModel,
        seed: int,
        lay_out: Callable[[int], tuple[Ids, Callable[[], Tensor]]],
    ) -> list[_Pass]:
        passes = []
        for index, (training, step) in enumerate(_PASSES):
            vertices, run = lay_out(step)
            passes.append(done := _Pass(vertices))
            seed_all(len(_PASSES) * seed + index, torch.device("cpu"))
            model.train(training)
            with torch.set_grad_enabled(training), WithoutChance():
                with _recording(model.net, done.calls):
                    logits = run()[: len(vertices)]
                done.logits = logits.detach()
                if training:
                    places = vertices[:, None] * 7 + np.arange(logits.shape[1])
                    slopes = torch.from_numpy(np.cos(places) * (vertices % step == 0)[:, None])
                    loss, weights = (logits * slopes).sum(), trained_parameters(model)
                    done.gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return passes

    def _difference(self, whole: _Pass, split: list[_Pass]) -> str | None:
        if any(self._rows_differ(whole.logits, part.logits, part.vertices) for part in split):
            return self._first_layer(whole, split)
        names = [
            name for name, weight in self._model.net.named_parameters() if weight.requires_grad
        ]
        scale = max(
            (float(gradient.abs().max()) for gradient in whole.gradients if gradient.numel()),
            default=0,
        )
        gradients = zip(names, whole.gradients, *(part.gradients for part in split), strict=False)
        for name, true, *shares in reversed([*gradients]):
            if self._differ(true, torch.stack(shares).sum(0), scale):
                return f"Its logits agree, but the gradient of {name} does not."
        return None

    def _first_layer(self, whole: _Pass, split: list[_Pass]) -> str:
        def differs(call: _LayerCall, side: str) -> bool:
            index = whole.calls_like(call).index(call)
            return any(
                self._rows_differ(getattr(call, side), getattr(same, side), part.vertices)
                for part in split
                for same in part.calls_like(call)[index : index + 1]
            )

        first = next((call for call in whole.calls if differs(call, "returned")), None)
        if first is None:
            code = f"after {_described(whole.calls[-1])}" if whole.calls else "in forward()"
            return f"What differs is the code {code}. {advice_for(None, self._model.is_plain)}"
        call = first
        while call.outer and (differs(call, "given") or call.name.endswith("aggr_module")):
            call = call.outer
        if differs(call, "given"):
            return (
                f"The first layer that differs is {_described(call)}. Its input does too, so the "
                f"cause is in the code before it. {advice_for(None, self._model.is_plain)}"
            )
        advice = advice_for(call.layer, self._model.is_plain)
        return f"The first layer that differs is {_described(call)}. {advice}"

    def _rows_differ(self, whole: Tensor | None, part: Tensor | None, vertices: Ids) -> bool:
        """Compare two tensors at `vertices`, if they have a row per vertex, or of one type."""
        if whole is None or part is None or not whole.dim() or len(whole) not in self._ranges:
            return False
        rows = vertices - self._ranges[len(whole)]
        rows = rows[(rows >= 0) & (rows < len(whole))]
        true, found = whole[rows].double(), part[: len(rows)].double()
        scale = float(true.nan_to_num(0, 0, 0).abs().max()) if true.numel() else 0
        return true.shape != found.shape or self._differ(true, found, scale)

    def _differ(self, true: Tensor, found: Tensor, scale: float) -> bool:
        return not torch.allclose(found, true, rtol=0, atol=self._tolerance * scale, equal_nan=True)


def _described(call: _LayerCall) -> str:
    kind = type(call.layer).__name__
    name = f"{call.name} ({kind})" if call.name else kind
    return f"{name} at {call.line}" if call.line else name


@contextmanager
def _recording(net: nn.Module, calls: list[_LayerCall]) -> Iterator[None]:
    """Add this thread's calls of layers to `calls`, also of those that `net` makes on the fly."""
    names, thread = (
        {id(module): name for name, module in net.named_modules()},
        threading.get_ident(),
    )
    running: list[_LayerCall | None] = [None]

    def rows(value: Any) -> Tensor | None:
        value = list(value.values()) if isinstance(value, dict) else value
        value = value[0] if isinstance(value, tuple | list) and value else value
        if isinstance(value, Tensor):
            return value.detach().clone() if value.layout == torch.strided else None
        return rows(value) if isinstance(value, tuple | list | dict) and value else None

    def is_watched(layer: nn.Module) -> bool:
        is_whole = layer is net or isinstance(layer, UserModel)
        return threading.get_ident() == thread and not is_whole

    def before(layer: nn.Module, given: Any) -> None:
        if is_watched(layer):
            line = user_line(reversed([*traceback.walk_stack(inspect.currentframe())]))
            name = names.get(id(layer), "")
            running.append(_LayerCall(layer, name, line, running[-1], rows(given)))

    def after(layer: nn.Module, given: Any, returned: Any) -> None:
        if is_watched(layer) and (call := running.pop()):
            call.returned = rows(returned)
            calls.append(call)

    with (
        modules.register_module_forward_pre_hook(before),
        modules.register_module_forward_hook(after),
    ):
        yield
