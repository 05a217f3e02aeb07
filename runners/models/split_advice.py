"""Why a layer may depend on how the graph is split, and what to do about it."""

from torch import nn

_PLAIN = "a plain model, with forward(x, edge_index)"


def advice_for(layer: nn.Module | None, is_plain: bool) -> str:
    """Return the likely reason for `layer`, or for code outside any layer."""
    kind = type(layer).__name__
    if layer is not None and any(
        isinstance(module, nn.MultiheadAttention) for module in layer.modules()
    ):
        return "It lets every vertex attend to all others, but a worker has only some."
    if hasattr(layer, "propagate") and is_plain:
        return (
            "It reads more than a vertex's neighbours: edges against their direction, a statistic "
            "of all edges, or a graph of its own making."
        )
    if hasattr(layer, "propagate"):
        return (
            "It counts degrees from the edges that it is given, or propagates more than once, but "
            f"a block holds one hop into its targets. Use block.aggregate(), or write {_PLAIN}."
        )
    if "Norm" in kind and not is_plain:
        return (
            "It takes statistics over all rows, but a worker has only some. Use nn.LayerNorm or "
            f"nn.BatchNorm1d, or write {_PLAIN}."
        )
    return (
        "A worker has only some rows, in an order of its own, so a row's position is no vertex id "
        "and their number is not the graph's. Rows may meet only along edges"
        + (", and in statistics of all vertices." if is_plain else ", through a block.")
    )
