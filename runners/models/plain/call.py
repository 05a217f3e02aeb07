"""One call of a plain model on a piece, with the operations that span vertices redirected."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from runners.base.errors import UserError
from runners.base.keys import make_key
from runners.blocks.piece import Piece, PieceLevel
from runners.comm.reduce import differentiable_sum
from runners.kernels.device_attention import edge_ids
from runners.kernels.dropout import Dropout
from runners.models.plain import across_rows, attention
from runners.models.plain.edges import ByContent, Needed, as_sum
from runners.models.randomness import DRAWS, seed_torch
from runners.user_code.importing import user_line

_REDUCTIONS = ("sum", "mean", "var", "std", "max", "min", "amax", "amin")
_SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul)


class Call(TorchFunctionMode):
    """Inside, a module that is `attached` computes on `piece` what it would on the whole graph.

    A dimension runs over the vertices if it is as long as the piece, as no width of the model is.
    A handler returns `NotImplemented` for a call that does not span vertices, which then runs as
    it is. So does whatever is not known here: the split check finds out if that matters.
    """

    def __init__(self, piece: Piece, key: int | None, limit: int | None, fuses: bool) -> None:
        """`key` is that of the random draws; None leaves them to torch. `limit` is the number of
        propagations, if it is known. With `fuses`, our kernels compute plain sums and, on a
        GPU, attention."""
        super().__init__()
        self._piece, self._key, self._limit, self._fuses = piece, key, limit, fuses
        self._num_rows, self._num_local = len(piece.inputs), len(piece.outputs)
        self._topology, self._num_draws = piece.inputs.topology, 0
        self._edges: Needed | None = None  # Those of the propagation that is running.
        self._is_inside = self._is_ours = False
        self.results: list[tuple[int, bool]] = []
        """The width of each propagation's result, and whether it has a gradient."""
        self.unkeyed: list[tuple[str, torch.Size]] = []
        """The line and the shape of each draw of random numbers by position."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _HANDLERS and args and not self._is_ours:
            result = _HANDLERS[func](self, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if func in DRAWS and self._key is not None:
            # Workers draw unlike amounts, yet must agree on a choice such as skipping a layer.
            seed_torch(self._next_key(), self._topology.device)
            drawn, frames = func(*args, **kwargs), reversed([*walk_stack(inspect.currentframe())])
            self.unkeyed.append((user_line(frames) or "The model", drawn.shape))
            return drawn
        return func(*args, **kwargs)

    def attached(self, module: nn.Module) -> dict[str, Any]:
        """Return the attributes that `module` must have during the call."""
        layer: Any = module
        if not (hasattr(layer, "propagate") and hasattr(layer, "aggr_module")):
            return {}
        attributes = {
            "propagate": partial(self._propagate, layer, layer.propagate),
            "edge_updater": partial(self._update_edges, layer, layer.edge_updater),
        }
        if self._fuses and not self._piece.edge_index.is_cpu and attention.has_kernel(layer):
            attributes["forward"] = partial(self._attend, layer, layer.forward)
        return attributes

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
        is_whole = isinstance(x, Tensor) and len(x) == self._num_rows and _is_list(edge_index)
        if has_options or self._is_inside or not is_whole or (drops and self._key is None):
            return forward(x, edge_index, *more, **given)
        with self._ours():
            if layer.add_self_loops:
                looped = self._piece.memo.setdefault("looped edges", ByContent())
                add_loops = partial(attention.with_self_loops, edge_index, self._num_rows)
                edge_index = looped.get(edge_index, add_loops)
            edges = self._needed(layer, edge_index)
        assert edges is not None

        def propagate(rows: Any, scores: Any) -> Tensor:
            ids = self._piece.inputs.ids
            dropout = Dropout(ids, layer.dropout, self._next_key()) if drops else None
            with self._ours():
                means = attention.weighted_means(layer, edges.matrix, rows, scores, dropout)
                return self._extended(means.flatten(1)).view(-1, *means.shape[1:])

        with attention.propagating_by(layer, propagate):
            return forward(x, edge_index)

    def _propagate(
        self, layer: Any, original: Callable[..., Any], edge_index: Any, *more: Any, **given: Any
    ) -> Any:
        if self._is_inside:
            return original(edge_index, *more, **given)
        with self._ours():
            edges = self._needed(layer, edge_index)
            terms = as_sum(layer, given) if edges and self._fuses else None
            if edges and terms and len(terms[0]) == self._num_rows:
                return self._extended(edges.sum(*terms))
        result = self._on_edges(edges, original, edge_index, more, given)
        with self._ours():
            return self._completed(result)

    def _update_edges(
        self, layer: Any, original: Callable[..., Any], edge_index: Any, *more: Any, **given: Any
    ) -> Any:
        with self._ours():
            edges = None if self._is_inside else self._needed(layer, edge_index)
        result = self._on_edges(edges, original, edge_index, more, given)
        return edges.spread(result) if edges else result

    def _needed(self, layer: Any, given: Any) -> Needed | None:
        """Return the edges that the next propagation needs; None if they are no plain list."""
        if not _is_list(given):
            return None
        known = self._piece.memo.setdefault("edges", ByContent()).get(given, lambda: {None: given})
        key = int(layer.flow == "source_to_target"), self._level().num_computed
        if key not in known:
            known[key] = Needed(known[None], *key, self._num_rows)
        edges: Needed = known[key]
        return edges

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

    def _level(self) -> PieceLevel:
        done = len(self.results)
        if done == self._limit:
            raise UserError(
                f"The model propagated {done} times on a small graph, but does so more often on "
                "this one. Give it a fixed number of propagations."
            )
        level = self._piece.level(done)
        return replace(level, exchange=None) if done + 1 == self._limit else level

    def _extended(self, computed: Tensor) -> Tensor:
        level = self._level()
        self.results.append((computed.shape[1], computed.requires_grad))
        return level.complete(computed, self._num_rows)

    def _completed(self, result: Any) -> Any:
        """Return the result of a propagation, with every row right that is read later."""
        parts = result if isinstance(result, tuple | list) else [result]
        dims = [dim for part in parts if (dim := self._vertex_dim(part)) is not None]
        if len(dims) < len(parts):
            return result
        moved = [part.movedim(dim, 0) for part, dim in zip(parts, dims, strict=True)]
        count = self._level().num_computed
        flat = [part[:count].reshape(count, part[0].numel()) for part in moved]
        whole = self._extended(torch.cat(flat, 1) if flat[1:] else flat[0])
        pieces = whole.split([part.shape[1] for part in flat], 1) if flat[1:] else [whole]
        done = [
            piece.reshape(part.shape).movedim(0, dim).contiguous()
            for piece, part, dim in zip(pieces, moved, dims, strict=True)
        ]
        return done[0] if isinstance(result, Tensor) else type(result)(done)

    def _vertex_dim(self, x: Any) -> int | None:
        is_dense = isinstance(x, Tensor) and x.layout == torch.strided
        return x.shape.index(self._num_rows) if is_dense and self._num_rows in x.shape else None

    def _local_part(self, x: Tensor) -> tuple[int, Tensor] | None:
        """Return the dimension that runs over the piece's vertices or edges, and this worker's."""
        if (dim := self._vertex_dim(x)) is not None:
            return dim, x.narrow(dim, 0, self._num_local)
        targets = self._piece.edge_index[1]
        if x.is_floating_point() and x.layout == torch.strided and x.shape[:1] == targets.shape:
            return 0, x[: int((targets < self._num_local).sum())]
        return None

    def _is_per_edge(self, x: Tensor) -> bool:
        return self._edges is not None and x.shape[:1] == self._edges.places.shape

    def _next_key(self) -> int:
        self._num_draws += 1
        return make_key(self._key or 0, self._num_draws)

    @contextmanager
    def _ours(self) -> Iterator[None]:
        self._is_ours = True
        yield
        self._is_ours = False

    def _dropout(
        self, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **other: Any
    ) -> Any:
        """Draw the mask by vertex or by edge, so that all copies of a row get the same."""
        if not other.get("train", training) or p == 0:
            return x
        if self._key is None or not 0 < p < 1:
            return NotImplemented
        ids, dim = self._piece.inputs.ids, self._vertex_dim(x)
        if self._edges and self._is_per_edge(x):
            sources, targets = ids[self._edges.edge_index]
            ids, dim = edge_ids(sources, targets), 0
        if dim is None:
            return NotImplemented
        moved = x.movedim(dim, 0)
        flat = moved.reshape(len(moved), moved.shape[1:].numel()).contiguous()
        result = Dropout(ids, p, self._next_key())(flat).view(moved.shape).movedim(0, dim)
        return x.copy_(result) if inplace else result

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Any:
        if not training:
            return NotImplemented
        if self._edges and self._is_per_edge(x):
            local = x[self._edges.edge_index[self._edges.receiver] < self._num_local]
        elif (part := self._local_part(x)) and part[0] != 1:
            local = part[1]
        else:
            return NotImplemented
        running, affine = (running_mean, running_var), (weight, bias)
        return across_rows.batch_norm(x, local, running, affine, momentum, eps, self._topology)

    def _instance_norm(self, x: Tensor, *, use_input_stats: bool = True, **more: Any) -> Any:
        return self._batch_norm(x, training=use_input_stats and len(x) == 1, **more)

    def _reduce(self, x: Tensor, *more: Any, name: str, **given: Any) -> Any:
        part = self._local_part(x)
        order = ["dim", "unbiased", "keepdim"] if name in ("var", "std") else ["dim", "keepdim"]
        given |= dict(zip(order[isinstance(next(iter(more), 0), bool) :], more, strict=False))
        dim = given.get("dim", given.get("axis"))
        if part is None or isinstance(dim, Tensor) or given.keys() & {"other", "out"}:
            return NotImplemented
        listed = [dim] if isinstance(dim, int) else dim or range(x.dim())
        dims = tuple(axis % x.dim() for axis in listed)
        if part[0] not in dims:
            return NotImplemented
        local = part[1].to(given.get("dtype") or x.dtype)
        correction = given.get("correction", given.get("unbiased"))
        correction = 1 if correction is None else float(correction)
        result = across_rows.reduced(name, local, dims, correction, self._topology)
        result = result if given.get("keepdim", given.get("keepdims")) else result.squeeze(dims)
        if name in ("max", "min") and dim is not None:  # No worker has a place for every vertex.
            return getattr(torch.return_types, name)((result, None))
        return result

    def _scatter(self, into: Tensor, *more: Any, name: str, in_place: bool, **given: Any) -> Any:
        """Handle sums of edges into vertices, and of vertices into groups."""
        given |= dict(zip(("dim", "index", "src", "reduce"), more, strict=False))
        dim, index = given.pop("dim"), given.pop("index")
        values = given.pop("src") if "src" in given else given.pop("source")
        from_rows, into_rows = (side.size(dim) == self._num_rows for side in (values, into))
        if into_rows and not from_rows and into.dim() > 1 and not self._is_inside:
            start = into.clone() if in_place else into
            result = self._completed(getattr(start, name)(dim, index, values, **given))
        elif from_rows and not into_rows and name.endswith("add"):
            index = index.narrow(dim if index.dim() > 1 else 0, 0, self._num_local)
            local = values.narrow(dim, 0, self._num_local)
            share = getattr(torch.zeros_like(into), name)(dim, index, local, **given)
            result = into + differentiable_sum(share, self._topology)
        else:
            return NotImplemented
        return into.copy_(result) if in_place else result

    def _product(self, matrix: Tensor, *more: Any, function: Any, **given: Any) -> Any:
        is_graph = matrix.layout != torch.strided and matrix.shape == (self._num_rows,) * 2
        if self._is_inside or not is_graph:
            return NotImplemented
        result = function(matrix, *more, **given)
        return self._completed(result) if result.layout == torch.strided else result


def _is_list(edges: Any) -> bool:
    return type(edges) is Tensor and edges.layout == torch.strided


_HANDLERS: dict[Any, Callable[..., Any]] = {
    functional.dropout: Call._dropout,
    torch.dropout: Call._dropout,
    functional.batch_norm: Call._batch_norm,
    functional.instance_norm: Call._instance_norm,
    **{
        getattr(owner, name): partial(Call._reduce, name=name)
        for name in _REDUCTIONS
        for owner in (torch, Tensor)
    },
    **{
        getattr(owner, name + end): partial(Call._scatter, name=name, in_place=bool(end))
        for name in _SCATTERS
        for owner, end in ((torch, ""), (Tensor, ""), (Tensor, "_"))
    },
    **{function: partial(Call._product, function=function) for function in _PRODUCTS},
}
