"""Training with a `HaloMethod`: full-batch's blocks, with the method in their halo exchange."""

import inspect
import math
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.blocks.block import HaloBlock
from runners.blocks.layout import LayerRule, Layout, LayoutBuilder
from runners.comm.exchange import ExchangePlan, GiveBack
from runners.methods.base import Batch, Method
from runners.methods.halo.calls import Calls
from runners.methods.halo.interface import HaloMethod
from runners.methods.halo.routed import RoutedHalo, RoutedWorker
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec
from runners.user_code.importing import import_reference
from runners.user_code.method_file import declared


class HaloTraining(Method):
    """Runs the class `built_in`, or else the user's `--method FILE:CLASS`."""

    built_in: type[HaloMethod] | None = None

    def set_up(self) -> None:
        context, spec, view = self.context, self.context.spec, self.context.dataset.train
        targets = self.targets(every_row=True)
        rule = LayerRule(view.graph.neighbours, within_server=False, sends_raw_rows=True)
        (block,) = LayoutBuilder(view, context.topology).build(targets, [rule]).blocks
        assert isinstance(block, HaloBlock) and isinstance(block.exchange, ExchangePlan)
        self._calls = Calls(None if self.built_in else spec.method, context.stall_timeout)
        lent = torch.from_numpy(block.exchange.lent_rows).to(context.topology.device)
        halo = RoutedHalo.of(block.exchange.route, block.inputs.ids[lent], self._calls)
        with self._calls.calling("set_up"), torch.no_grad():
            method = self._method = (self.built_in or _users_class(spec))()
            values = spec.method_options or spec.model_dump(include=set(method.options))
            vars(method).update(values, worker=RoutedWorker(halo, spec.seed), state={}, epoch=0)
            method.set_up()
        self._sums_by_itself = (
            getattr(method.sum_gradients, "__func__", None) is not HaloMethod.sum_gradients
        )
        if self._sums_by_itself and spec.rules.gradient_rounding():
            raise UserError(
                f"--gradient-wire has no effect on {spec.method}, which has its own "
                "sum_gradients(): leave out one of the two."
            )
        self._exchange = _MethodExchange(block.exchange, method, self._calls)
        blocks = [replace(block, exchange=self._exchange)] * self.model.num_layers
        self.batch = self.whole_batch(Layout(blocks, targets))

    def batches(self, epoch: int) -> Iterator[Batch]:
        method, self._exchange.next_layer = self._method, 0
        with self._calls.calling("begin_epoch"), torch.no_grad():
            method.epoch = epoch
            method.begin_epoch()
        yield self.batch

    def backward(self, loss: Tensor) -> None:
        super().backward(loss)
        with self._calls.calling("end_epoch"), torch.no_grad():
            self._method.end_epoch()
            if self._calls.num_open_transfers:
                raise UserError(
                    "a transfer was started and never waited for. Call what send() or send_back() "
                    "returned, in end_epoch() at the latest."
                )

    def sum_gradients(self) -> None:
        if not self._sums_by_itself:
            super().sum_gradients()
            return
        with self._calls.calling("sum_gradients"), torch.no_grad():
            self._method.sum_gradients(self.gradients)

    def complete(self, values: Tensor) -> None:
        """Check that a method's own gradient sync has kept the workers' weights together."""
        if self._sums_by_itself:
            norms = self.context.topology.all_gather(float(values.double().norm()))
            if math.isfinite(sum(norms)) and not math.isclose(min(norms), max(norms), rel_tol=1e-6):
                raise UserError(
                    f"{self.context.spec.method}: the workers' weights have drifted apart. "
                    "sum_gradients() must leave the same values on all of them."
                )

    def state(self) -> dict[str, Any]:
        with self._calls.calling("state"):
            return {"state": _moved(self._method.state, torch.device("cpu"))}

    def restore(self, state: dict[str, Any]) -> None:
        self._method.state = _moved(state["state"], self.context.topology.device)

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        return Schedule(sends_raw_rows=True)


class _MethodExchange(ExchangePlan):
    """Hands a plan's rows to the method. Each exchange of an epoch counts as a layer."""

    def __init__(self, plan: ExchangePlan, method: HaloMethod, calls: Calls) -> None:
        vars(self).update(vars(plan))
        self._method, self._calls, self.next_layer = method, calls, 0
        self.is_empty = False  # A method may communicate even where a worker has no halo.

    def _way_back(self) -> GiveBack:
        layer = self.next_layer

        def give_back(gradients: Tensor, total: Tensor | None = None) -> Tensor:
            returned = self._call("exchange_gradients", layer, gradients, len(self.lent_rows))
            return self._summed(returned, total)

        return give_back

    def swap(self, lent: Tensor) -> Tensor:
        self.next_layer += 1
        return self._call("exchange_rows", self.next_layer - 1, lent, self.num_halo_rows)

    def _call(self, name: str, layer: int, rows: Tensor, num_rows: int) -> Tensor:
        with self._calls.calling(name), torch.no_grad():
            # The copy keeps a method that changes gradients in place from harming other layers.
            given = rows.clone() if name == "exchange_gradients" else rows
            result, shape = getattr(self._method, name)(layer, given), (num_rows, rows.shape[1])
            if not isinstance(result, Tensor) or result.shape != shape:
                found = tuple(result.shape) if isinstance(result, Tensor) else type(result).__name__
                raise UserError(f"it must return a tensor of shape {shape} here, not {found}.")
            return result.detach().to(rows).contiguous()


def _users_class(spec: RunSpec) -> type[HaloMethod]:
    assert spec.method_source is not None
    found = import_reference(spec.method, spec.method_source, "method")
    if not (isinstance(found, type) and issubclass(found, HaloMethod)):
        raise UserError("it must be a subclass of halograph.HaloMethod.")
    if (found.options, found.exact) != declared(spec.method, spec.method_source):
        raise UserError("write `options` and `exact` as literals in the class, or in its bases.")
    hooks = [name for name, member in vars(HaloMethod).items() if inspect.isfunction(member)]
    unused = [name for name in hooks if getattr(found, name) is getattr(HaloMethod, name)]
    for name in set(dir(found)) - set(dir(HaloMethod)):
        meant = get_close_matches(name.lower(), unused, n=1, cutoff=0.85)
        if meant and not name.startswith("_") and callable(getattr(found, name)):
            raise UserError(
                f"{name}() would never be called. Rename it to {meant[0]}, or, if it is your own "
                f"helper, to _{name}."
            )
    return found


def _moved(value: Any, device: torch.device) -> Any:
    """Return a method's state with its tensors on `device`."""
    if isinstance(value, Tensor):
        return value.detach().to(device)
    if type(value) is dict:
        return {_moved(key, device): _moved(item, device) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"a checkpoint cannot hold a {type(value).__name__}. Keep only tensors, numbers, text, "
        "and lists, tuples and dicts of them."
    )
