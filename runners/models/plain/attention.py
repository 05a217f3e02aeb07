"""PyG's `GATConv` and `GATv2Conv` on a GPU, through kernels that keep nothing per edge."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from runners.kernels.base.chosen import best, replacements
from runners.kernels.base.matrix import Matrix
from runners.kernels.device_attention import gat_means, gatv2_means
from runners.kernels.dropout import Dropout
from runners.models.plain.edges import aggregation_of, is_pygs

_KERNELS: dict[str, Callable[..., Tensor]] = {"GATConv": gat_means, "GATv2Conv": gatv2_means}
_METHODS = ("forward", "edge_update", "message")


def has_kernel(layer: Any) -> bool:
    """Return whether `layer` is one of the two as PyG wrote it, and its kernel is in use."""
    kind = type(layer).__name__
    return (
        _KERNELS.get(kind) in replacements
        and is_pygs(type(layer), kind)
        and all(is_pygs(getattr(layer, n), f"{kind}.{n}") for n in _METHODS)
        and aggregation_of(layer) == "sum"
        and layer.flow == "source_to_target"
        and layer.dropout < 1
    )


def with_self_loops(edge_index: Tensor, num_rows: int) -> Tensor:
    from torch_geometric.utils import add_self_loops, remove_self_loops

    looped: Tensor = add_self_loops(remove_self_loops(edge_index)[0], num_nodes=num_rows)[0]
    return looped


@contextmanager
def propagating_by(layer: Any, propagate: Callable[..., Tensor]) -> Iterator[None]:
    """Make `forward` skip its work on the edges, and return `propagate(rows, vertex scores)`.

    It still does all the rest: the projections, the joining of heads, the residual and the bias.
    """
    attributes = vars(layer)
    replaced = {
        "add_self_loops": False,
        "edge_updater": lambda _, alpha=None, **__: alpha,
        "propagate": lambda _, x, alpha, **__: propagate(x, alpha),
    }
    before = {name: attributes[name] for name in replaced}
    attributes.update(replaced)
    try:
        yield
    finally:
        attributes.update(before)


def weighted_means(
    layer: Any,
    matrix: Matrix,
    rows: tuple[Tensor, Tensor],
    scores: tuple[Tensor, Tensor] | None,
    dropout: Dropout | None,
) -> Tensor:
    """Return the layer's propagation as [the matrix's rows, heads, size].

    `rows` and `scores` have one each for the sources and the targets. GATv2 has no `scores`.
    """
    sources, targets = rows
    count, slope = matrix.num_rows, layer.negative_slope
    if scores is None:
        return best(gatv2_means)(matrix, sources, targets[:count], layer.att[0], slope, dropout)
    return best(gat_means)(matrix, sources, scores[0], scores[1][:count], slope, dropout)
