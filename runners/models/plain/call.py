"""One call of a plain model on a piece, with the operations that span vertices redirected."""

import inspect
from collections.abc import Callable
from functools import partial
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from runners.blocks.piece_edges import EdgeList
from runners.comm.reduce import differentiable_sum
from runners.kernels.dropout import Dropout
from runners.models.plain import across_rows
from runners.models.plain.propagation import Propagations
from runners.models.randomness import DRAWS, seed_torch
from runners.user_code.importing import user_line

_REDUCTIONS = ("sum", "mean", "var", "std", "max", "min", "amax", "amin")
_SCATTERS = ("scatter_add", "scatter_reduce", "index_add", "index_reduce")
_PRODUCTS = (torch.sparse.mm, torch.spmm, torch.mm, torch.matmul, Tensor.mm, Tensor.matmul)


class Call(Propagations, TorchFunctionMode):
    """Inside, a module that is `attached` computes on `piece` what it would on the whole graph.

    A dimension runs over vertices or edges if it is as long as one of the piece's groups or lists.
    A handler returns `NotImplemented` for a call that does not span vertices, which then runs as
    it is. So does whatever is not known here: the split check finds out if that matters.
    """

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

    def _local_part(self, x: Tensor) -> tuple[int, Tensor] | None:
        """Return the dimension that runs over the piece's vertices or edges, and this worker's."""
        if (dim := self._vertex_dim(x)) is not None:
            return dim, x.narrow(dim, 0, self._groups[x.shape[dim]].num_local)
        edges = self._list_of(x)
        return None if edges is None else (0, x[: edges.num_local])

    def _list_of(self, x: Tensor) -> EdgeList | None:
        """Return the piece's list of edges for each of which `x` has a row of numbers."""
        has_rows = x.is_floating_point() and x.layout == torch.strided and x.dim()
        return self._lists.get(len(x)) if has_rows else None

    def _is_per_edge(self, x: Tensor) -> bool:
        return self._edges is not None and x.shape[:1] == self._edges.places.shape

    def _dropout(
        self, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **other: Any
    ) -> Any:
        """Draw the mask by vertex or by edge, so that all copies of a row get the same."""
        if not other.get("train", training) or p == 0:
            return x
        if self._key is None or not 0 < p < 1:
            return NotImplemented
        if self._edges and self._is_per_edge(x):
            ids, dim = self._edges.ids, 0
        elif (vertex_dim := self._vertex_dim(x)) is not None:
            ids, dim = self._groups[x.shape[vertex_dim]].ids, vertex_dim
        elif (edges := self._list_of(x)) is not None and edges.ids is not None:
            ids, dim = edges.ids, 0
        else:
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
            local = x[self._edges.is_local]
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
        from_rows, into_rows = (side.size(dim) in self._groups for side in (values, into))
        if into_rows and not from_rows and into.dim() > 1 and not self._is_inside:
            start = into.clone() if in_place else into
            result = self._completed(getattr(start, name)(dim, index, values, **given))
        elif from_rows and not into_rows and name.endswith("add"):
            num_local = self._groups[values.size(dim)].num_local
            index = index.narrow(dim if index.dim() > 1 else 0, 0, num_local)
            local = values.narrow(dim, 0, num_local)
            share = getattr(torch.zeros_like(into), name)(dim, index, local, **given)
            result = into + differentiable_sum(share, self._topology)
        else:
            return NotImplemented
        return into.copy_(result) if in_place else result

    def _product(self, matrix: Tensor, *more: Any, function: Any, **given: Any) -> Any:
        is_sparse = matrix.layout != torch.strided and matrix.dim() == 2
        is_graph = is_sparse and all(length in self._groups for length in matrix.shape)
        if self._is_inside or not is_graph:
            return NotImplemented
        result = function(matrix, *more, **given)
        return self._completed(result) if result.layout == torch.strided else result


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
