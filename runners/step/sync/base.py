"""What every gradient sync needs: a buffer per bucket, and hooks that say when it is ready."""

from abc import ABC, abstractmethod
from functools import partial

import torch
from torch import Tensor

from runners.comm.meter import GRADIENT_SYNC
from runners.comm.reduce import AllReduce
from runners.comm.topology import Topology
from runners.comm.wire import Wire
from runners.step.buckets import Bucket, block_size


class BucketBuffer:
    """A flat copy of a bucket's gradients, and how far backward is with them."""

    def __init__(self, bucket: Bucket, wire: str | None) -> None:
        self._parameters = bucket.parameters
        sizes = [parameter.numel() for parameter in bucket.parameters]
        self.blocks = bucket.parameters[0].new_zeros(bucket.num_blocks(wire), block_size(wire))
        self.values = self.blocks.view(-1)[: sum(sizes)]
        self._views = self.values.split(sizes)
        self.errors = torch.zeros_like(self.values) if wire else None
        """What this rank rounded off in the last step."""
        self.num_added = 0
        """How many gradients backward has added to the bucket's weights in this step."""
        self.num_expected: float = 0
        """The most that it added in an earlier step. With several passes, that is several each."""

    @property
    def is_ready(self) -> bool:
        """Whether backward has finished this bucket, if this step is like the earlier ones."""
        return self.num_expected > 0 and self.num_added == self.num_expected

    def gradients(self) -> list[Tensor]:
        """Look the gradients up anew, since on a GPU they are replaced after backward."""
        return [weight.grad.view(-1) for weight in self._parameters if weight.grad is not None]

    def pack(self) -> None:
        torch._foreach_copy_(self._views, self.gradients())
        if self.errors is not None:
            self.values.add_(self.errors)
            self.blocks.view(-1)[len(self.values) :].zero_()

    def unpack(self, total: AllReduce) -> None:
        torch._foreach_copy_(self.gradients(), self._views)
        if self.errors is not None:
            self.errors = total.errors.view(-1)[: len(self.values)]


class GradientSync(ABC):
    """Sums buckets across ranks, starting each once backward has produced its gradients.

    The first step starts none early: it counts how often each bucket gets a gradient. With a
    `wire`, what is rounded off is added to the next step's gradients (error feedback, Seide et
    al., 2014).
    """

    def __init__(
        self,
        buckets: list[Bucket],
        ranks: range,
        topology: Topology,
        wire: str | None,
        overlaps: bool,
    ) -> None:
        self._ranks, self._topology = ranks, topology
        self._wire = Wire(wire, None) if wire else None
        shared = [bucket for bucket in buckets if bucket.parameters and len(ranks) > 1]
        self._buffers = [BucketBuffer(bucket, wire) for bucket in shared]
        self._sums: list[AllReduce] = []
        if overlaps:
            for index, bucket in enumerate(buckets[:-1]):
                for parameter in bucket.parameters:
                    parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, index))

    def finish(self) -> None:
        """Start the remaining buckets, and replace the gradients with their sums."""
        if self._buffers:
            self._complete()
        for buffer, total in zip(self._buffers, self._sums, strict=True):
            buffer.unpack(total)
            buffer.num_expected = max(buffer.num_expected, buffer.num_added)
            buffer.num_added = 0
        self._sums = []

    def state(self) -> list[Tensor]:
        """Return the rounding errors that this rank has yet to send, for a checkpoint."""
        errors = [buffer.errors for buffer in self._buffers if buffer.errors is not None]
        return [tensor.to("cpu", copy=True) for tensor in errors]

    def restore(self, state: list[Tensor]) -> None:
        rounded = self._buffers if self._wire else []
        for buffer, errors in zip(rounded, state, strict=True):
            buffer.errors = errors.to(buffer.values.device)

    def _on_gradient(self, index: int, _: Tensor) -> None:
        buffer = self._buffers[index]
        buffer.num_added += 1
        if buffer.is_ready:
            with self._topology.meter.span(GRADIENT_SYNC):
                self._start(index)

    @abstractmethod
    def _start(self, index: int) -> None:
        """Act on bucket `index`, which has just become ready."""

    @abstractmethod
    def _complete(self) -> None:
        """Leave each bucket's sum in its buffer, and its finished all-reduce in `_sums`."""
