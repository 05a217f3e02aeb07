"""Building a user's module, and wrapping it in the way that its `forward` asks for."""

import inspect

from torch import nn

from runners.base.errors import UserError
from runners.models.plain.model import PlainModel
from runners.models.trial_graph import NUM_VERTICES
from runners.models.user.arguments import bound_arguments, stored_arguments
from runners.models.user.model import UserModel
from runners.models.user.on_blocks import BlockModel
from runners.settings.spec import RunSpec
from runners.user_code.importing import import_reference, user_errors

_SEE_DOCS = "docs/models.md shows what a model is given and must return."
_WAS_TRIED = f"It was tried on a graph of {NUM_VERTICES} vertices. {_SEE_DOCS}"


def load_user_model(spec: RunSpec, num_features: int, num_classes: int) -> UserModel:
    assert spec.model_source is not None
    what, is_stored = f"--model {spec.model}", spec.model_interface == 1
    with user_errors(what, _SEE_DOCS):
        make = import_reference(spec.model, spec.model_source, "model")
        if is_stored:
            arguments = stored_arguments(make, spec)
            net = make(num_features, num_classes, **arguments)
        else:
            arguments = bound_arguments(make, spec, num_features, num_classes)
            net = make(**arguments)
        if not isinstance(net, nn.Module):
            raise UserError("it must be a subclass of torch.nn.Module.")
    if has_decoder(net, spec) and hasattr(
        net, "encode"
    ):  # As in PyG's examples, and its autoencoders.
        vars(net)["forward"] = net.encode
    model = _wrapped(spec, num_features, num_classes, net)
    if not is_stored:
        listed = ", ".join(f"{name}={value}" for name, value in arguments.items())
        model.notes.append(f"The model is {spec.model.rpartition(':')[2]}({listed}).")
    return model


def has_decoder(net: nn.Module, spec: RunSpec) -> bool:
    return bool(spec.decoder) and spec.model_interface != 1 and hasattr(net, "decode")


def refuse_lazy_weights(model: UserModel, spec: RunSpec) -> None:
    """Call it once the module and its decoder have run."""
    for name, weight in model.net.named_parameters():
        if nn.parameter.is_lazy(weight):
            raise UserError(
                f"--model {spec.model}: {name} is lazy and never used, so it has no size. "
                "Remove it."
            )


def _wrapped(spec: RunSpec, num_features: int, num_classes: int, net: nn.Module) -> UserModel:
    what, names = f"--model {spec.model}", " ".join(inspect.signature(net.forward).parameters)
    if "edge_index" not in names:  # The blocks may have any name, and so may the edges.
        try:
            with user_errors(what, _SEE_DOCS):
                return BlockModel(spec, num_features, num_classes, net)
        except UserError:
            if "block" in names:
                raise
    with user_errors(what, _WAS_TRIED):
        return PlainModel(spec, num_features, num_classes, net.train())
