"""Building a user's module, and wrapping it in the way that its `forward` asks for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from runners.base.errors import UserError
from runners.formats.schema import Schema
from runners.models.plain.edges import is_pygs
from runners.models.plain.model import PlainModel
from runners.models.plain.relations import refuse_other_relations, takes_dicts
from runners.models.trial_graph import NUM_VERTICES
from runners.models.user.arguments import (
    bound_arguments,
    names_types,
    stored_arguments,
    widths_by_type,
)
from runners.models.user.model import UserModel
from runners.models.user.on_blocks import BlockModel
from runners.settings.spec import RunSpec
from runners.user_code.importing import import_reference, user_errors

_SEE_DOCS = "docs/models.md shows what a model is given and must return."
_WAS_TRIED = f"It was tried on a graph of {NUM_VERTICES} vertices. {_SEE_DOCS}"
_WAS_TRIED_WITH_TYPES = f"It was tried on a small graph with the same types. {_SEE_DOCS}"


def load_user_model(
    spec: RunSpec, num_features: int, num_classes: int, schema: Schema | None = None
) -> UserModel:
    assert spec.model_source is not None
    with user_errors(f"--model {spec.model}", _SEE_DOCS):
        make = import_reference(spec.model, spec.model_source, "model")
        is_by_type = schema is not None and (names_types(make) or takes_dicts(make))
    if not (schema and is_by_type):
        return _built(make, spec, num_features, num_features, num_classes, schema, False)
    # PyG's layers take one input width for all types, which may be -1, or a dict of them.
    widths, state = widths_by_type(spec, schema), torch.get_rng_state()
    common = max(widths.values()) if len(set(widths.values())) == 1 else -1
    try:
        return _built(make, spec, common, num_features, num_classes, schema, True)
    except UserError as error:
        torch.set_rng_state(state)
        with suppress(UserError):
            return _built(make, spec, widths, num_features, num_classes, schema, True)
        raise error


def _built(
    make: Callable[..., Any],
    spec: RunSpec,
    in_channels: int | dict[str, int],
    num_features: int,
    num_classes: int,
    schema: Schema | None,
    is_by_type: bool,
) -> UserModel:
    what, is_stored = f"--model {spec.model}", spec.model_interface == 1
    with user_errors(what, _SEE_DOCS):
        if is_stored:
            arguments = stored_arguments(make, spec)
            net = make(num_features, num_classes, **arguments)
        else:
            arguments = bound_arguments(make, spec, in_channels, num_classes, schema)
            net = make(**arguments)
        if not isinstance(net, nn.Module):
            raise UserError("it must be a subclass of torch.nn.Module.")
    if has_decoder(net, spec) and hasattr(net, "encode"):  # As in PyG's autoencoders.
        vars(net)["forward"] = net.encode
    model = _wrapped(spec, num_features, num_classes, net, schema, is_by_type)
    if not is_stored:
        listed = ", ".join(f"{name}={_shown(value)}" for name, value in arguments.items())
        model.notes.append(f"The model is {spec.model.rpartition(':')[2]}({listed}).")
    return model


def has_decoder(net: nn.Module, spec: RunSpec) -> bool:
    return bool(spec.decoder) and spec.model_interface != 1 and hasattr(net, "decode")


def refuse_lazy_weights(model: UserModel, spec: RunSpec) -> None:
    """Call it once the module and its decoder have run."""
    for layer in model.net.modules() if model.is_by_type else ():
        # `to_hetero` copies a layer for edges' features also for the relations that have none.
        if is_pygs(type(layer), "Linear") and any(map(nn.parameter.is_lazy, layer.parameters())):
            with torch.no_grad():
                layer(torch.zeros(1, 1))
    for name, weight in model.net.named_parameters():
        if nn.parameter.is_lazy(weight):
            raise UserError(
                f"--model {spec.model}: {name} is lazy and never used, so it has no size. "
                "Remove it."
            )


def _shown(value: Any) -> Any:
    return "..." if isinstance(value, tuple | list) else value


def _wrapped(
    spec: RunSpec,
    num_features: int,
    num_classes: int,
    net: nn.Module,
    schema: Schema | None,
    is_by_type: bool,
) -> UserModel:
    what, names = f"--model {spec.model}", " ".join(inspect.signature(net.forward).parameters)
    is_by_type = is_by_type or takes_dicts(net)
    if "edge_index" not in names and not is_by_type:  # Blocks and edges may have any name.
        try:
            with user_errors(what, _SEE_DOCS):
                return BlockModel(spec, num_features, num_classes, net, schema)
        except UserError:
            if "block" in names:
                raise
    with user_errors(what):
        refuse_other_relations(net, schema, is_by_type)
    with user_errors(what, _WAS_TRIED_WITH_TYPES if schema else _WAS_TRIED):
        return PlainModel(spec, num_features, num_classes, net.train(), schema, is_by_type)
