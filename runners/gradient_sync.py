"""Summing the gradients of the upper layers while backward is still at work on the lower ones."""

from collections.abc import Iterator

from torch import Tensor

from runners.comm.reduce import summing
from runners.comm.topology import Topology
from runners.models.base import Model
from runners.optimizer import trained_parameters

_MIN_BUCKET_BYTES, _MAX_BUCKETS = 64 << 10, 4


def layer_bytes(model: Model) -> list[int]:
    """Of each layer's weights."""
    return [
        sum(p.nbytes for module in model.modules_of(layer) for p in trained_parameters(module))
        for layer in range(model.num_layers)
    ]


def gradient_buckets(model: Model) -> list[range]:
    """Runs of layers whose gradients travel together, in the order of backward."""
    sizes = layer_bytes(model)
    enough, buckets, stop = max(_MIN_BUCKET_BYTES, sum(sizes) / _MAX_BUCKETS), [], len(sizes)
    for layer in reversed(range(len(sizes))):
        # The bucket with layer 0 cannot overlap anything, so it holds as little else as it can.
        if layer == 0 or sum(sizes[layer:stop]) >= (_MIN_BUCKET_BYTES if layer == 1 else enough):
            buckets.append(range(layer, stop))
            stop = layer
    return buckets


class OverlappedSync:
    """Every sum in flight moves on by one phase each time that backward passes a layer.

    No thread is involved, so all ranks begin their transfers in the same order, as NCCL demands.
    """

    def __init__(self, model: Model, topology: Topology) -> None:
        self._topology = topology
        self._positions = {
            bucket.start: model.flat_positions(bucket).to(topology.device)
            for bucket in gradient_buckets(model)
        }
        self._in_flight: list[Iterator[bool]] = []

    def passed(self, layer: int, gradients: Tensor) -> None:
        """The flat `gradients` are now complete for `layer` and those above it."""
        if layer in self._positions:
            self._in_flight.append(self._sum(self._positions[layer], gradients))
        self._advance()

    def finish(self, gradients: Tensor) -> None:
        self.passed(0, gradients)
        while self._in_flight:
            self._advance()

    def _advance(self) -> None:
        self._in_flight = [phases for phases in self._in_flight if next(phases, False)]

    def _sum(self, positions: Tensor, gradients: Tensor) -> Iterator[bool]:
        values = gradients.index_select(0, positions)
        yield from summing(self._topology.ranks, values, self._topology)
        gradients.index_copy_(0, positions, values)
