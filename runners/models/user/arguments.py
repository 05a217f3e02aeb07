"""Calling a user's class, with the arguments that its parameters' names ask for."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from runners.base.errors import UserError
from runners.formats.schema import Schema
from runners.models.input_widths import type_widths
from runners.settings.spec import RunSpec

_INPUTS, _OUTPUTS, _WIDTHS = "num_features", "num_classes", "in_channels_dict"
_OF_TYPES = ("metadata", "node_types", "edge_types", _WIDTHS)

# The names of PyG's, DGL's and torch's layers and examples, under the one that we use.
_USUAL_NAMES = {
    _INPUTS: "in_channels in_dim in_feat in_feats in_features in_size input_channels input_dim "
    "input_size dim_in d_in feat_dim feature_dim nfeat n_feat n_feats n_features n_in num_feats "
    "num_inputs num_node_features",
    _OUTPUTS: "out_channels out_dim out_feat out_feats out_features out_size output_channels "
    "output_dim output_size dim_out d_out nclass n_class n_classes n_out num_class num_labels "
    "num_outputs num_targets",
    "n_hidden": "hidden hidden_channels hidden_dim hidden_feats hidden_features hidden_size "
    "hidden_units hid_channels hid_dim hid_feats hid_size h_dim h_feats dim_h dim_hidden d_hidden "
    "nhid n_hid num_hidden",
    "n_layers": "num_layers nlayers",
    "dropout": "dropout_p dropout_prob dropout_rate drop_rate",
    "n_blocks": "",
    "n_linear": "",
    "metadata": "meta_data",
    "node_types": "ntypes",
    "edge_types": "etypes relations",
    _WIDTHS: "in_dim_dict in_dims_dict in_feats_dict input_dim_dict num_features_dict",
    "num_relations": "n_relations n_rels num_edge_types num_etypes num_rels",
    "num_node_types": "num_ntypes num_types",
    "edge_dim": "edge_channels edge_feat_dim edge_in_channels num_edge_features",
}
_MEANINGS = {
    name: meaning for meaning, names in _USUAL_NAMES.items() for name in (meaning, *names.split())
}
_SET_BY_THE_RUN = (_INPUTS, _OUTPUTS, "n_blocks", "n_linear")
"""The data and the blocks have these sizes, whatever the class's defaults are."""


def names_types(make: Callable[..., Any]) -> bool:
    """Return whether `make` asks for the names of the graph's types or relations."""
    return any(_MEANINGS.get(parameter.name) in _OF_TYPES for parameter in _named_parameters(make))


def bound_arguments(
    make: Callable[..., Any],
    spec: RunSpec,
    num_features: int | dict[str, int],
    num_classes: int,
    schema: Schema | None = None,
) -> dict[str, Any]:
    """Return the arguments of `make` by name. A default stands unless its flag was given."""
    of_graph = _of_graph(spec, schema)
    if schema and _takes_blocks(make):  # Their self-loops are one more relation.
        of_graph["num_relations"] += 1
    values = _settings(spec) | {"n_layers": spec.n_layers, _INPUTS: num_features}
    values |= {_OUTPUTS: num_classes, "num_relations": 1, "num_node_types": 1} | of_graph
    replaces_default = {*_SET_BY_THE_RUN, *of_graph, *(spec.model_settings or ())}
    parameters, arguments = _named_parameters(make), {}
    for parameter in parameters:
        meaning, is_required = _MEANINGS.get(parameter.name), _is_required(parameter)
        if meaning is None:
            if is_required:
                raise UserError(
                    f"its parameter {parameter.name!r} has no default, and no name that says what "
                    "it is. Give it a default, or call it in_channels, out_channels, "
                    "hidden_channels, num_layers or dropout."
                )
            continue
        if is_required and meaning not in values:
            lacking = "features of edges" if meaning == "edge_dim" else "types"
            raise UserError(
                f"it takes {parameter.name}, but the graph has no {lacking}. Give it a graph that "
                "has some, as docs/typed.md shows, or give the parameter a default."
            )
        alike = [other for other in parameters if _MEANINGS.get(other.name) == meaning]
        if len(required := [other.name for other in alike if _is_required(other)]) > 1:
            raise UserError(
                f"its parameters {' and '.join(required)} are names for the same number. "
                "Give all but one a default."
            )
        if is_required or (meaning in replaces_default and len(alike) == 1):
            arguments[parameter.name] = values[meaning]
    return arguments


def stored_arguments(make: Callable[..., Any], spec: RunSpec) -> dict[str, Any]:
    """Return what a stored model of interface 1 got after its numbers of features and classes."""
    taken = inspect.signature(make).parameters
    return {name: value for name, value in _settings(spec).items() if name in taken}


def widths_by_type(spec: RunSpec, schema: Schema) -> dict[str, int]:
    return dict(zip(schema.metadata()[0], map(sum, type_widths(spec, schema)), strict=True))


def _of_graph(spec: RunSpec, schema: Schema | None) -> dict[str, Any]:
    if schema is None:
        return {}
    node_types, edge_types = schema.metadata()
    edge_dim = max((relation.num_features for relation in schema.relations), default=0)
    return {
        "metadata": (node_types, edge_types),
        "node_types": node_types,
        "edge_types": edge_types,
        _WIDTHS: widths_by_type(spec, schema),
        "num_relations": len(edge_types),
        "num_node_types": len(node_types),
    } | ({"edge_dim": edge_dim} if edge_dim else {})


def _takes_blocks(make: Callable[..., Any]) -> bool:
    names = [*inspect.signature(make).parameters]
    names += inspect.signature(make.forward).parameters if hasattr(make, "forward") else ()
    return not {"blocks", "n_blocks"}.isdisjoint(names)


def _settings(spec: RunSpec) -> dict[str, Any]:
    return {
        "n_hidden": spec.n_hidden,
        "dropout": spec.dropout,
        "n_blocks": spec.num_convs,
        "n_linear": spec.n_linear,
    }


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty


def _named_parameters(make: Callable[..., Any]) -> list[Parameter]:
    """A class that takes only `*args` and `**kwargs` passes them on, so its base's names count."""
    kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    parameters = inspect.signature(make).parameters.values()
    named = [parameter for parameter in parameters if parameter.kind in kinds]
    if parameters and not named and isinstance(make, type):
        return _named_parameters(make.__mro__[1])
    return named
