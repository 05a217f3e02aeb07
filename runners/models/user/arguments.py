"""Calling a user's class, with the arguments that its parameters' names ask for."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from runners.base.errors import UserError
from runners.settings.spec import RunSpec

_INPUTS, _OUTPUTS = "num_features", "num_classes"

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
}
_MEANINGS = {
    name: meaning for meaning, names in _USUAL_NAMES.items() for name in (meaning, *names.split())
}
_SET_BY_THE_RUN = (_INPUTS, _OUTPUTS, "n_blocks", "n_linear")
"""The data and the blocks have these sizes, whatever the class's defaults are."""


def bound_arguments(
    make: Callable[..., Any], spec: RunSpec, num_features: int, num_classes: int
) -> dict[str, Any]:
    """Return the arguments of `make` by name. A default stands unless its flag was given."""
    values = _settings(spec) | {"n_layers": spec.n_layers}
    values |= {_INPUTS: num_features, _OUTPUTS: num_classes}
    replaces_default = {*_SET_BY_THE_RUN, *(spec.model_settings or ())}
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
