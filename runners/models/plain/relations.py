"""What a plain model's layers say of the types and relations that they were built for."""

import inspect
import re
from typing import Any

from torch import nn

from runners.base.errors import UserError
from runners.formats.schema import Schema
from runners.models.plain.edges import is_pygs

_NO_LETTERS = re.compile(r"\W")


def takes_dicts(net: Any) -> bool:
    """Return whether a module, or its class, takes a tensor for each type and relation."""
    forward = getattr(net, "forward", None)
    names = list(inspect.signature(forward).parameters) if forward else []
    if {"x_dict", "edge_index_dict"}.intersection(names):
        return True
    layers = net.modules() if isinstance(net, nn.Module) else ()
    return any(_relations_of(layer) or _is_from_to_hetero(layer) for layer in layers)


def refuse_other_relations(net: nn.Module, schema: Schema | None, is_by_type: bool) -> None:
    """PyG's layers skip the relations that they and the graph do not share, and say nothing."""
    if schema is None:
        if is_by_type:
            raise UserError(
                "it takes a tensor for each type, but the graph has no types. Give it a graph "
                "that has some, as docs/typed.md shows."
            )
        return
    relations = schema.metadata()[1]
    for name, layer in net.named_modules():
        for relation in _relations_of(layer):
            if relation not in relations:
                raise UserError(
                    f"{name or 'it'} has a layer for the relation {relation}, which the graph "
                    f"lacks. It has {', '.join(map(str, relations))}. Take them as `metadata`."
                )
        count = getattr(layer, "num_relations", None) if hasattr(layer, "propagate") else None
        if not is_by_type and isinstance(count, int) and 1 < count < len(relations):
            raise UserError(
                f"{name or 'it'} has weights for {count} relations, but the graph has "
                f"{len(relations)} with their reverses. Take the number as `num_relations`, or "
                "give --directed to add no reverses."
            )


def unread_relations(net: nn.Module, schema: Schema) -> list[str]:
    """Return the relations that have no layer in either direction, if its layers name theirs."""
    named = {relation for layer in net.modules() for relation in _relations_of(layer)}
    relations = zip(schema.relations, schema.metadata()[1], strict=True)
    read = {relation.table for relation, edge_type in relations if edge_type in named}
    unread = {relation.table for relation in schema.relations} - read if named else ()
    return [schema.relations[table].name for table in sorted(unread)]


def is_for_one_type(weight_name: str, schema: Schema) -> bool:
    """Return whether a weight is named after a type, as PyG's copies per type or relation are."""
    name = f"_{_NO_LETTERS.sub('_', weight_name)}_"
    return any(f"_{_NO_LETTERS.sub('_', kind.name)}_" in name for kind in schema.types)


def _relations_of(layer: Any) -> list[Any]:
    if is_pygs(type(layer), "HeteroConv"):
        return list(layer.convs.keys())
    if is_pygs(type(layer), "HANConv"):
        return list(map(tuple, layer.metadata[1]))
    return list(map(tuple, layer.edge_types)) if is_pygs(type(layer), "HGTConv") else []


def _is_from_to_hetero(layer: Any) -> bool:
    code = getattr(layer, "code", None)  # Of a module that torch.fx has written.
    return isinstance(code, str) and "to_hetero" in code
