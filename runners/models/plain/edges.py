"""The edges that one of PyG's propagations needs on this worker, and sums over them."""

import operator
import re
from collections.abc import Callable, Container, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from runners.blocks.piece import RowGroup
from runners.graph.csr import as_ids
from runners.kernels.adjacency import Adjacency, from_entries
from runners.kernels.device_attention import edge_ids

# The classes whose message is the neighbour's row, times the edge's weight if it has one.
_WEIGHTED_ROWS = (
    "APPNP ARMAConv ChebConv ClusterGCNConv GatedGraphConv GCN2Conv GCNConv GINConv GraphConv "
    "LGConv MessagePassing MFConv MixHopConv RGCNConv SAGEConv SGConv SimpleConv SSGConv "
    "TAGConv"
)
_LINEAR_MESSAGES = {f"{name}.message" for name in _WEIGHTED_ROWS.split()}
_HOOKS = re.compile(r"_(propagate|message|aggregate|edge_update)_.*hooks")

Value = TypeVar("Value")


class ByContent(Generic[Value]):
    """Remembers what was made from the last few tensors. A layer may build equal ones anew."""

    def __init__(self, capacity: int = 3) -> None:
        self._capacity = capacity
        self._entries: list[tuple[Tensor, int, Value]] = []

    def get(self, tensor: Tensor, make: Callable[[], Value]) -> Value:
        unchanged = [entry for entry in self._entries if entry[0]._version == entry[1]]
        # Comparing contents makes the host wait for a GPU, so the tensor itself is sought first.
        for is_same in (operator.is_, torch.equal):
            for known, _, value in unchanged:
                if is_same(known, tensor):
                    return value
        self._entries = [(tensor, tensor._version, make()), *self._entries[: self._capacity - 1]]
        return self._entries[0][2]


class Needed:
    """Those of the `given` edges whose `receiver` end is one of the first `num_computed` rows."""

    def __init__(
        self,
        given: Tensor,
        ids: Tensor | None,
        ends: Sequence[RowGroup],
        receiver: int,
        num_computed: int,
        taken: Container[int],
    ) -> None:
        """`ends` are the groups that the two rows of `given` index.

        Other edges are kept too while the count is among the `taken` lengths of groups, or no size
        would tell edges from vertices. So is one if there are none: a layer would skip its dropout,
        and this worker would then draw other masks than the rest.
        """
        self._given, self._ids, self._ends, self._receiver = given, ids, ends, receiver
        self.receivers, self.senders = ends[receiver], ends[1 - receiver]
        self._shape = num_computed, len(self.senders)
        self._is_kept = given[receiver] < num_computed
        count = int(self._is_kept.sum())
        while count < len(self._is_kept) and (count == 0 or count in taken):
            self._is_kept[self._is_kept.byte().argmin()] = True
            count += 1
        self._weighted = ByContent[Adjacency]()

    @cached_property
    def places(self) -> Tensor:
        return self._is_kept.nonzero().squeeze(1)

    @cached_property
    def edge_index(self) -> Tensor:
        return self._given[:, self.places]

    @property
    def ids(self) -> Tensor:
        """What keys each edge's dropout mask."""
        if self._ids is not None:
            return self._ids[self.places]
        (of_sources, of_targets), (sources, targets) = self._ends, self.edge_index
        return edge_ids(of_sources.ids[sources], of_targets.ids[targets])

    @property
    def is_local(self) -> Tensor:
        return self.edge_index[self._receiver] < self.receivers.num_local

    def cut(self, value: Any) -> Any:
        """Return an argument of a propagation for these edges only, if it has a row per edge."""
        is_per_edge = isinstance(value, Tensor) and value.shape[:1] == self._is_kept.shape
        return value.index_select(0, self.places) if is_per_edge else value

    def spread(self, value: Any) -> Any:
        """Undo `cut`, with zeros for the other edges."""
        if isinstance(value, tuple):
            return tuple(map(self.spread, value))
        whole = value.new_zeros(len(self._is_kept), *value.shape[1:])
        return whole.index_copy(0, self.places, value)

    def sum(self, x: Tensor, weights: Tensor | None, is_mean: bool) -> Tensor:
        """Return each computed row's sum or mean of `x`, with no copy of a row per edge."""
        if weights is None:
            summed = self.matrix @ x.contiguous()
        else:
            summed = self._weighted.get(weights, lambda: self._matrix(weights)) @ x.contiguous()
        return summed / self._counts.to(summed.dtype) if is_mean else summed

    @cached_property
    def matrix(self) -> Adjacency:
        """The edges into the computed rows, without weights."""
        return self._matrix(None)

    @cached_property
    def _counts(self) -> Tensor:
        counts = torch.bincount(self._given[self._receiver], minlength=self._shape[0])
        return counts[: self._shape[0], None].clamp_min(1)

    def _matrix(self, weights: Tensor | None) -> Adjacency:
        ends = self._given.cpu().numpy()
        is_kept, values = ends[self._receiver] < self._shape[0], None
        if weights is not None:
            kind = torch.promote_types(weights.dtype, torch.float32)
            values = np.asarray(weights.to("cpu", kind).numpy()[is_kept])
        rows, columns = (as_ids(ends[end][is_kept]) for end in (self._receiver, 1 - self._receiver))
        return from_entries(rows, columns, self._shape, self._given.device, values)


def as_sum(layer: Any, arguments: dict[str, Any]) -> tuple[Tensor, Tensor | None, bool] | None:
    """Return the arguments of `Needed.sum`, if that gives what `layer.propagate` would."""
    aggregation = aggregation_of(layer)
    if aggregation is None or not is_pygs(layer.message, *_LINEAR_MESSAGES):
        return None
    x, weights = arguments["x"], arguments.get("edge_weight", arguments.get("norm"))
    x = x[layer.flow != "source_to_target"] if isinstance(x, tuple | list) else x
    if x.dim() != 2 or not x.is_floating_point():
        return None
    if weights is not None and (weights.requires_grad or weights.dim() != 1):
        return None
    return x, weights, aggregation == "mean"


def aggregation_of(layer: Any) -> str | None:
    """Return "sum" or "mean" if that is all that `layer` does with its messages, unobserved."""
    kind = type(layer.aggr_module)
    has_hooks = any(hooks for name, hooks in vars(layer).items() if _HOOKS.match(name))
    is_plain = (
        is_pygs(layer.aggregate, "MessagePassing.aggregate")
        and is_pygs(layer.update, "MessagePassing.update")
        and is_pygs(kind, "SumAggregation", "MeanAggregation")
    )
    if not is_plain or has_hooks or layer.explain:
        return None
    return "mean" if kind.__name__ == "MeanAggregation" else "sum"


def is_pygs(function: Any, *names: str) -> bool:
    is_named = getattr(function, "__qualname__", None) in names
    return is_named and function.__module__.startswith("torch_geometric.")
