"""Which weights' gradients travel together, and their size between servers."""

import math
from dataclasses import dataclass, field

from torch import nn

from runners.comm.wire import row_bytes
from runners.models.base import Model, trained_parameters

_MIN_BUCKET_BYTES, _NUM_BUCKETS = 16 << 10, 4
_INT8_BLOCK = 128  # Numbers with one scale.


def block_size(wire: str | None) -> int:
    """Return how many numbers are rounded together. A bucket is padded to whole blocks."""
    return _INT8_BLOCK if wire == "int8" else 1


@dataclass
class Bucket:
    """Weights whose gradients travel together."""

    parameters: list[nn.Parameter] = field(default_factory=list)
    lowest_layer: int = 0

    @property
    def nbytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.parameters)

    def num_blocks(self, wire: str | None) -> int:
        size = sum(parameter.numel() for parameter in self.parameters)
        return math.ceil(size / block_size(wire))

    def bytes_on(self, wire: str | None) -> int:
        """Return the bytes of one copy of the gradients, rounded to `wire` if that is given."""
        return self.num_blocks(wire) * row_bytes(wire, block_size(wire)) if wire else self.nbytes


def layer_bytes(model: Model) -> list[int]:
    """Return the size of each layer's weights."""
    return [sum(p.nbytes for p in model.parameters_of(layer)) for layer in range(model.num_layers)]


def gradient_buckets(model: Model, layers: range, num_servers: int) -> list[Bucket]:
    """Return the buckets of `layers`, in backward's order. A large weight starts one, so none
    waits for it. More servers cut a bucket into more messages, so they get larger buckets."""
    weights: list[tuple[int, nn.Parameter]] = []
    if model.is_layered:
        for layer in reversed(layers):
            weights += [(layer, parameter) for parameter in model.parameters_of(layer)]
    else:  # Most models make their weights in the order in which they use them.
        weights = [(0, parameter) for parameter in reversed(trained_parameters(model))]
    remaining = sum(parameter.nbytes for _, parameter in weights)
    enough = remaining / _NUM_BUCKETS
    least = _MIN_BUCKET_BYTES * max((num_servers - 1) / 4, 1) if num_servers > 1 else remaining
    buckets = [Bucket()]
    for layer, parameter in weights:
        size = buckets[-1].nbytes
        if max(size, parameter.nbytes) >= enough and min(size, remaining) >= least:
            buckets.append(Bucket())
        buckets[-1].parameters.append(parameter)
        buckets[-1].lowest_layer = layer
        remaining -= parameter.nbytes
    return buckets
