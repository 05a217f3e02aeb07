"""The propagations of one call of a plain model on a piece, and the exchanges that follow them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.base.keys import make_key
from runners.blocks.piece import Piece, PieceLevel, RowGroup
from runners.kernels.dropout import Dropout
from runners.models.plain import attention
from runners.models.plain.edges import ByContent, Needed, as_sum, is_pygs
from runners.models.plain.hops import HopTracer, tensors_in


class Result(NamedTuple):
    """What one propagation returned."""

    width: int
    has_gradient: bool
    group: int
    hop: int


class Propagations:
    """Makes the layers that are `attached` compute only the needed rows, and fetch the others."""

    def __init__(
        self,
        piece: Piece,
        key: int | None,
        hops: Sequence[int] | None,
        fuses: bool,
        tracer: HopTracer | None = None,
    ) -> None:
        """`key` is that of the random draws; None leaves them to torch. `hops` has each
        propagation's, if they are known; a `tracer` finds them. With `fuses`, our kernels compute
        plain sums and, on a GPU, attention."""
        super().__init__()
        self._piece, self._key, self._hops, self._fuses = piece, key, hops, fuses
        self._tracer, self._topology, self._num_draws = tracer, piece.inputs.topology, 0
        self._groups = {len(group): group for group in piece.groups}
        self._lists = {len(edges): edges for edges in piece.edges}
        self._edges: Needed | None = None  # Those of the propagation that is running.
        self._is_inside = self._is_ours = False
        self.results: list[Result] = []
        self.unkeyed: list[tuple[str, torch.Size]] = []
        """The line and the shape of each draw of random numbers by position."""

    def attached(self, module: nn.Module) -> dict[str, Any]:
        """Return the attributes that `module` must have during the call."""
        layer: Any = module
        if not (hasattr(layer, "propagate") and hasattr(layer, "aggr_module")):
            return {}
        if _is_unchanged(layer, "HGTConv"):
            return {"forward": partial(self._transform, layer, layer.forward)}
        if _is_unchanged(layer, "RGCNConv"):
            return {
                "forward": partial(self._as_one_propagation, layer.forward),
                "propagate": partial(self._sum_relation, layer, layer.propagate),
            }
        attributes = {
            "propagate": partial(self._propagate, layer, layer.propagate),
            "edge_updater": partial(self._update_edges, layer, layer.edge_updater),
        }
        if self._fuses and not self._piece.inputs.ids.is_cpu and attention.has_kernel(layer):
            attributes["forward"] = partial(self._attend, layer, layer.forward)
        return attributes

    def check_ended(self) -> None:
        """Refuse a call that left propagations out, since later ones then had the wrong hop."""
        if self._hops and len(self.results) < len(self._hops) > self._hops[-1] + 1:
            raise self._other_count("less")

    def _as_one_propagation(self, forward: Callable[..., Any], *more: Any, **given: Any) -> Any:
        """Run a layer that reads one hop and nothing else, and exchange only its result."""
        if self._is_inside:
            return forward(*more, **given)
        with self._ours():
            result = forward(*more, **given)
            if isinstance(result, dict):
                return {name: self._completed(rows) for name, rows in result.items()}
            return self._completed(result)

    def _transform(
        self, layer: Any, forward: Callable[..., Any], x_dict: Any, edge_index_dict: Any
    ) -> Any:
        """Run `HGTConv`, whose own propagation has the rows of all types in one tensor."""
        with self._ours():
            needed = {
                relation: edges.edge_index if (edges := self._needed(layer, given, ())) else given
                for relation, given in edge_index_dict.items()
            }
        return self._as_one_propagation(forward, x_dict, needed)

    def _sum_relation(
        self, layer: Any, original: Callable[..., Any], edge_index: Any, **given: Any
    ) -> Any:
        """Run one of the propagations of `RGCNConv`, which has one per relation."""
        is_fused = self._fuses and not self._is_inside and given["edge_type_ptr"] is None
        edges = self._needed(layer, edge_index, given) if is_fused else None
        if edges and (terms := as_sum(layer, given)):
            summed = edges.sum(*terms)
            return PieceLevel(len(summed)).complete(summed, len(edges.receivers))
        return original(edge_index, **given)

    def _attend(
        self,
        layer: Any,
        forward: Callable[..., Any],
        x: Any,
        edge_index: Any,
        *more: Any,
        **given: Any,
    ) -> Any:
        """Run an attention layer through its kernel, unless the call needs more of the edges."""
        has_options = any(option is not None for option in (*more, *given.values()))
        drops = layer.training and layer.dropout > 0
        can_drop = self._key is not None and self._piece.edges[0].ids is None
        is_whole = isinstance(x, Tensor) and len(x) in self._groups and _is_list(edge_index)
        if has_options or self._is_inside or not is_whole or (drops and not can_drop):
            return forward(x, edge_index, *more, **given)
        with self._ours():
            if layer.add_self_loops:
                looped = self._remembered(f"edges with {len(x)} loops")
                add_loops = partial(attention.with_self_loops, edge_index, len(x))
                edge_index = looped.get(edge_index, add_loops)
            edges = self._needed(layer, edge_index, x)
        assert edges is not None

        def propagate(rows: Any, scores: Any) -> Tensor:
            group = edges.receivers
            dropout = Dropout(group.ids, layer.dropout, self._next_key()) if drops else None
            with self._ours():
                means = attention.weighted_means(layer, edges.matrix, rows, scores, dropout)
                return self._extended(means.flatten(1), group).view(-1, *means.shape[1:])

        with attention.propagating_by(layer, propagate):
            return forward(x, edge_index)

    def _propagate(
        self, layer: Any, original: Callable[..., Any], edge_index: Any, *more: Any, **given: Any
    ) -> Any:
        if self._is_inside:
            return original(edge_index, *more, **given)
        with self._ours():
            edges = self._needed(layer, edge_index, given, *more)
            terms = as_sum(layer, given) if edges and self._fuses else None
            if edges and terms and len(terms[0]) == len(edges.senders):
                return self._extended(edges.sum(*terms), edges.receivers)
        result = self._on_edges(edges, original, edge_index, more, given)
        with self._ours():
            return self._completed(result)

    def _update_edges(
        self, layer: Any, original: Callable[..., Any], edge_index: Any, *more: Any, **given: Any
    ) -> Any:
        with self._ours():
            edges = None if self._is_inside else self._needed(layer, edge_index, given, *more)
        result = self._on_edges(edges, original, edge_index, more, given)
        return edges.spread(result) if edges else result

    def _needed(self, layer: Any, given: Any, arguments: Any, size: Any = None) -> Needed | None:
        """Return the edges that the next propagation needs; None if it must run on all."""
        if not _is_list(given) or given.shape[1] in self._groups:
            return None
        listed = self._lists.get(given.shape[1])
        if listed is not None and listed.edge_index is given:
            ends, ids = [self._piece.groups[number] for number in listed.groups], listed.ids
        elif group := self._only_group(arguments, size):
            ends, ids = [group, group], None
        else:
            return None
        receiver = int(layer.flow == "source_to_target")
        count = self._level(ends[receiver]).num_computed
        known = self._remembered("edges").get(given, lambda: {None: given})
        key = receiver, count, *map(len, ends), ids is None
        if key not in known:
            known[key] = Needed(known[None], ids, ends, receiver, count, self._groups)
        edges: Needed = known[key]
        return edges

    def _only_group(self, arguments: Any, size: Any) -> RowGroup | None:
        """Return the group of all rows among a propagation's `arguments`, if there is one."""
        lengths = set(self._groups)
        if len(lengths) > 1:
            size = arguments.get("size", size) if isinstance(arguments, dict) else size
            shapes = [size or (), *(tensor.shape for tensor in tensors_in(arguments))]
            lengths.intersection_update(length for shape in shapes for length in shape)
        return self._groups[lengths.pop()] if len(lengths) == 1 else None

    def _remembered(self, kind: str) -> ByContent[Any]:
        memo = self._piece.memo
        if kind not in memo:  # A layer may make a list for each relation.
            relations = self._piece.edges[0].relations
            count = 0 if relations is None or not len(relations) else int(relations.max()) + 1
            memo[kind] = ByContent(3 * len(self._piece.edges) + count)
        remembered: ByContent[Any] = memo[kind]
        return remembered

    def _on_edges(
        self,
        edges: Needed | None,
        function: Callable[..., Any],
        edge_index: Any,
        more: tuple[Any, ...],
        given: dict[str, Any],
    ) -> Any:
        if edges:
            edge_index = edges.edge_index
            given = {name: edges.cut(value) for name, value in given.items()}
        before = self._is_inside, self._edges
        self._is_inside, self._edges = True, edges or self._edges
        result = function(edge_index, *more, **given)
        self._is_inside, self._edges = before
        return result

    def _level(self, group: RowGroup) -> PieceLevel:
        done = len(self.results)
        if self._hops is None:
            return group.level(done)
        if done == len(self._hops):
            raise self._other_count("more")
        level = group.level(self._hops[done])
        return replace(level, exchange=None) if self._hops[done] == self._hops[-1] else level

    def _other_count(self, how: str) -> UserError:
        return UserError(
            f"The model propagated {len(self._hops or ())} times on a small graph, but does so "
            f"{how} often on this one. Give it a fixed number of propagations."
        )

    def _extended(self, computed: Tensor, group: RowGroup) -> Tensor:
        result = self._level(group).complete(computed, len(group))
        hop = self._tracer.hop_of(computed, result) if self._tracer else len(self.results)
        hop = self._hops[len(self.results)] if self._hops else hop
        number = list(self._groups).index(len(group))
        self.results.append(Result(computed.shape[1], computed.requires_grad, number, hop))
        return result

    def _completed(self, result: Any) -> Any:
        """Return the result of a propagation, with every row right that is read later."""
        parts = result if isinstance(result, tuple | list) else [result]
        dims = [dim for part in parts if (dim := self._vertex_dim(part)) is not None]
        if len(dims) < len(parts):
            return result
        moved = [part.movedim(dim, 0) for part, dim in zip(parts, dims, strict=True)]
        group = self._groups[len(moved[0])]
        count = self._level(group).num_computed
        flat = [part[:count].reshape(count, part[0].numel()) for part in moved]
        whole = self._extended(torch.cat(flat, 1) if flat[1:] else flat[0], group)
        pieces = whole.split([part.shape[1] for part in flat], 1) if flat[1:] else [whole]
        done = [
            piece.reshape(part.shape).movedim(0, dim).contiguous()
            for piece, part, dim in zip(pieces, moved, dims, strict=True)
        ]
        return done[0] if isinstance(result, Tensor) else type(result)(done)

    def _vertex_dim(self, x: Any) -> int | None:
        shape = x.shape if isinstance(x, Tensor) and x.layout == torch.strided else ()
        return next((dim for dim, length in enumerate(shape) if length in self._groups), None)

    def _next_key(self) -> int:
        self._num_draws += 1
        return make_key(self._key or 0, self._num_draws)

    @contextmanager
    def _ours(self) -> Iterator[None]:
        self._is_ours = True
        yield
        self._is_ours = False


def _is_list(edges: Any) -> bool:
    return type(edges) is Tensor and edges.layout == torch.strided


def _is_unchanged(layer: Any, kind: str) -> bool:
    """Whether `layer` is as PyG wrote it, and its aggregation takes no statistics."""
    has_methods = all(is_pygs(getattr(layer, n), f"{kind}.{n}") for n in ("forward", "message"))
    aggregations = ("SumAggregation", "MeanAggregation", "MaxAggregation", "MinAggregation")
    is_pygs_class = is_pygs(type(layer), kind)
    return has_methods and is_pygs_class and is_pygs(type(layer.aggr_module), *aggregations)
