"""Calling a plain model's `forward`, with what its parameters' names ask for."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.blocks.piece import Piece
from runners.formats.schema import Schema

_OTHER_NAMES = {
    "edge_weight": "",
    "edge_attr": "edge_attrs edge_feat edge_feats edge_features",
    "edge_type": "edge_types etype etypes",
    "node_type": "node_types ntype ntypes",
}
_MEANINGS = {
    name + ending: meaning
    for meaning, names in _OTHER_NAMES.items()
    for name in (meaning, *names.split())
    for ending in ("", "_dict")
}


def call_forward(
    net: nn.Module, x: Tensor | dict[str, Tensor], piece: Piece, schema: Schema | None
) -> Any:
    """`x` is a dict for a model that takes a tensor per type."""
    parameters = inspect.signature(net.forward).parameters
    if isinstance(x, Tensor):
        given = _whole(x, piece)
    else:
        assert schema is not None
        given = _by_relation(next(iter(x.values())).dtype, piece, schema)
    if len(parameters) == 1 and not str(*parameters.values()).startswith("*"):
        return net(_as_data(x, given))
    more = {}
    for parameter in list(parameters.values())[2:]:
        if (meaning := _MEANINGS.get(parameter.name)) is None:
            continue
        if meaning in given:
            more[parameter.name] = given[meaning]
        elif parameter.default is parameter.empty:
            more[parameter.name] = _neutral(meaning, x, given["edge_index"])
    return net(x, given["edge_index"], **more)


def _whole(x: Tensor, piece: Piece) -> dict[str, Any]:
    (edges,) = piece.edges
    given: dict[str, Any] = {"edge_index": edges.edge_index}
    for name, values in (("edge_weight", edges.weights), ("edge_attr", edges.features)):
        if values is not None:
            given[name] = values.to(x.dtype)
    if edges.relations is not None:
        given |= {"edge_type": edges.relations, "node_type": piece.types}
    return given


def _by_relation(dtype: torch.dtype, piece: Piece, schema: Schema) -> dict[str, Any]:
    """As in PyG, a dict leaves out the relations that have no such values."""
    given: dict[str, Any] = {"edge_index": {}}
    for relation, edges in zip(schema.metadata()[1], piece.edges, strict=True):
        given["edge_index"][relation] = edges.edge_index
        for name, values in (("edge_weight", edges.weights), ("edge_attr", edges.features)):
            if values is not None:
                given.setdefault(name, {})[relation] = values.to(dtype)
    return given


def _neutral(meaning: str, x: Tensor | dict[str, Tensor], edge_index: Any) -> Any:
    """Return what stands for a value that `forward` requires, and the graph lacks."""
    if meaning == "edge_attr":
        raise UserError(
            "forward() requires the edges' features, but the graph has none. Name their columns "
            "with --edge-feature-columns or in graph.toml, or give edge_attr a default of None."
        )
    if not isinstance(x, Tensor):
        if meaning != "edge_weight":
            raise UserError(f"forward() gets a tensor for each type and relation, so no {meaning}.")
        like = next(iter(x.values()))
        return {name: like.new_ones(edges.shape[1]) for name, edges in edge_index.items()}
    if meaning == "edge_weight":
        return x.new_ones(edge_index.shape[1])
    return edge_index.new_zeros(len(x) if meaning == "node_type" else edge_index.shape[1])


def _as_data(x: Tensor | dict[str, Tensor], given: dict[str, Any]) -> Any:
    from torch_geometric.data import Data, HeteroData

    if isinstance(x, Tensor):
        return Data(x, **given)
    data = HeteroData()
    for name, values in ({"x": x} | given).items():
        data.set_value_dict(name, values)
    return data
