"""Building a model only if its weights can fit."""

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from runners.base.errors import UserError
from runners.base.units import format_bytes
from runners.formats.schema import Schema
from runners.models import DecoderFor, build_model
from runners.models.base import Model
from runners.models.input_widths import input_width
from runners.settings.spec import RunSpec

COPIES_OF_WEIGHTS = 6
"""Training holds the weights, gradients, Adam's two moments, best weights and a copy in transit."""

_FEW_WEIGHTS = 1 << 24  # These are built in a moment, and the planner's refusal says more.


def build_model_within(
    spec: RunSpec,
    num_features: int,
    num_classes: int,
    decoder_for: DecoderFor,
    weight_bytes: int,
    memory: int,
    schema: Schema | None = None,
) -> Model:
    """Call `build_model`, but raise if training the weights would take more than `memory` bytes.

    A built-in model is counted without being allocated. A user's is stopped at the first weight
    that exceeds the limit, before that is initialised.
    """
    most = max(memory // (COPIES_OF_WEIGHTS * weight_bytes), _FEW_WEIGHTS)
    seen: set[nn.Parameter] = set()
    total = 0

    def require_room(count: int) -> None:
        if count > most:
            need = format_bytes(COPIES_OF_WEIGHTS * weight_bytes * count)
            raise UserError(
                f"The model has at least {count:,} weights. With their gradients and the "
                f"optimizer's state they need {need} of memory on every worker, but this one has "
                f"{format_bytes(memory)}. Lower --n-hidden or --n-layers; to try anyway, give a "
                "larger --device-memory."
            )

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal total
        if weight not in seen and weight.requires_grad and not nn.parameter.is_lazy(weight):
            seen.add(weight)
            total += weight.numel()
            require_room(total)

    width = spec.n_hidden
    num_copies = 2 if schema is None else 2 + len(schema.types) + len(schema.relations)
    upper_bound = (
        num_copies
        * (width + 1)
        * (input_width(spec, num_features, schema) + spec.n_layers * (width + 2) + num_classes)
    )
    if not spec.model_source and upper_bound > most:
        with torch.device("meta"):
            outline = build_model(spec, num_features, num_classes, decoder_for, schema)
        require_room(sum(weight.numel() for weight in outline.parameters()))
    with register_module_parameter_registration_hook(count):
        return build_model(spec, num_features, num_classes, decoder_for, schema)
