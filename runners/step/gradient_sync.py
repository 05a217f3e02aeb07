"""All-reducing the weights' gradients in buckets, while backward is still running."""

import math
from abc import ABC, abstractmethod
from concurrent.futures import Future
from functools import partial

import torch
from torch import Tensor

from runners.comm.meter import GRADIENT_SYNC, Meter
from runners.comm.reduce import AllReduce
from runners.comm.threads import Helper
from runners.comm.topology import INTER_SERVER, Topology
from runners.comm.wire import Wire
from runners.models.base import Model
from runners.step.buckets import Bucket, block_size, gradient_buckets

_LEAST_SECONDS_TO_HIDE = 0.01  # More buckets' threads and messages cost about this much.


def gradient_sync(
    model: Model,
    layers: range,
    ranks: range,
    topology: Topology,
    wire: str | None,
    link_bits_per_second: float | None = None,
) -> "GradientSync":
    """Return what sums the gradients of `layers` over `ranks`. Collective over all ranks.

    On CPUs, gradients that cross a measured link in a moment travel in one bucket.
    """
    num_servers = len(set(topology.server_of[ranks]))
    buckets = gradient_buckets(model, layers, num_servers)
    wire = wire if num_servers > 1 else None
    has_gpu = any(topology.all_gather(topology.device.type != "cpu"))
    in_a_moment = (link_bits_per_second or 0) / 8 * _LEAST_SECONDS_TO_HIDE
    if sum(own.nbytes for own in buckets) < in_a_moment and not (has_gpu or wire):
        buckets = gradient_buckets(model, layers, num_servers=1)
    if has_gpu or len(buckets) == 1:
        # A user's model may not use its weights in the same order on every rank.
        return _InOrder(buckets, ranks, topology, wire, overlaps=model.is_layered)
    return _InThreads(buckets, ranks, topology, wire, overlaps=True)


class _Parcel:
    """A bucket's buffers, and how far backward is with it."""

    def __init__(self, bucket: Bucket, wire: str | None) -> None:
        self._parameters = bucket.parameters
        self._sizes = [parameter.numel() for parameter in bucket.parameters]
        self.blocks = bucket.parameters[0].new_zeros(bucket.num_blocks(wire), block_size(wire))
        self.values = self.blocks.view(-1)[: sum(self._sizes)]
        self._views = self.values.split(self._sizes)
        self.errors = torch.zeros_like(self.values) if wire else None
        """What this rank rounded off in the last step."""
        self.num_added = 0
        """How many gradients backward has added to the bucket's weights in this step."""
        self.num_usual: float = 0
        """The most that it added in an earlier step. With several passes, that is several each."""

    def gradients(self) -> list[Tensor]:
        """Look the gradients up anew, since on a GPU they are replaced after backward."""
        return [own.grad.view(-1) for own in self._parameters if own.grad is not None]

    def pack(self, gradients: list[Tensor]) -> None:
        torch._foreach_copy_(self._views, gradients)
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
        self._parcels = [_Parcel(bucket, wire) for bucket in buckets if len(ranks) > 1]
        self._sums: list[AllReduce] = []
        for index, bucket in enumerate(buckets[:-1] if overlaps else ()):
            for parameter in bucket.parameters:
                parameter.register_post_accumulate_grad_hook(partial(self._note, index))

    def finish(self) -> None:
        """Start the remaining buckets, and replace the gradients with their sums."""
        if self._parcels:
            self._complete()
        for parcel, total in zip(self._parcels, self._sums, strict=True):
            parcel.unpack(total)
            parcel.num_usual, parcel.num_added = max(parcel.num_usual, parcel.num_added), 0
        self._sums = []

    def state(self) -> list[Tensor]:
        """Return the rounding errors that this rank still owes, for a checkpoint."""
        return [own.errors.to("cpu", copy=True) for own in self._parcels if own.errors is not None]

    def restore(self, state: list[Tensor]) -> None:
        for parcel, errors in zip(self._parcels if self._wire else (), state, strict=True):
            parcel.errors = errors.to(parcel.values.device)

    def _note(self, index: int, _: Tensor) -> None:
        parcel = self._parcels[index]
        parcel.num_added += 1
        if parcel.num_added == parcel.num_usual:
            with self._topology.meter.span(GRADIENT_SYNC):
                self._start(index)

    def _all_reduce(self, parcel: _Parcel, topology: Topology, listens: bool = False) -> AllReduce:
        return AllReduce(self._ranks, parcel.blocks, topology, self._wire, listens)

    @abstractmethod
    def _start(self, index: int) -> None:
        """Backward has finished bucket `index`, if this step is like the earlier ones."""

    @abstractmethod
    def _complete(self) -> None:
        """Leave each parcel's sum in it, and its finished all-reduce in `_sums`."""


class _InOrder(GradientSync):
    """Uses no thread. A built-in model's backward runs in the same order on every rank, so all
    ranks begin their transfers in the same order, as NCCL demands."""

    def _start(self, index: int) -> None:
        while 0 < (own := self._parcels[len(self._sums)]).num_usual == own.num_added:
            self._start_next()

    def _start_next(self) -> None:
        parcel = self._parcels[len(self._sums)]
        parcel.pack(parcel.gradients())
        self._sums.append(self._all_reduce(parcel, self._topology))
        for total in self._sums[:-3:-1]:
            total.advance()

    def _complete(self) -> None:
        started = self._parcels[: len(self._sums)]
        assert all(own.num_added == own.num_usual for own in started), "A gradient came too late"
        while len(self._sums) < len(self._parcels):
            self._start_next()
        self._sums[-1].advance()
        for total in self._sums:
            total.complete()


class _InThreads(GradientSync):
    """Gives each bucket a gloo tag, and each but the last a thread. Backward never waits for a
    bucket, so ranks may start theirs in any order, and between any of their other transfers."""

    def __init__(
        self,
        buckets: list[Bucket],
        ranks: range,
        topology: Topology,
        wire: str | None,
        overlaps: bool,
    ) -> None:
        super().__init__(buckets, ranks, topology, wire, overlaps)
        self._helpers = [Helper() for _ in buckets[:-1]]
        meters = [*(Meter(topology.device) for _ in self._helpers), topology.meter]
        self._channels = [topology.tagged(tag, meter) for tag, meter in enumerate(meters, 1)]
        self._running: dict[int, Future[None]] = {}
        self._sent_early: dict[int, list[Tensor]] = {}

    def _start(self, index: int) -> None:
        self._sent_early[index] = [own.clone() for own in self._parcels[index].gradients()]
        self._submit(index)

    def _listen(self) -> None:
        """Post the receives of all buckets. gloo announces a receive to its sender, and a later
        announcement would queue on the link behind the data of earlier buckets."""
        pairs = zip(self._parcels, self._channels, strict=True)
        self._sums = self._sums or [self._all_reduce(*pair, listens=True) for pair in pairs]

    def _submit(self, index: int) -> None:
        self._listen()
        self._parcels[index].pack(self._parcels[index].gradients())
        self._running[index] = self._helpers[index].submit(self._sums[index].complete)

    def _complete(self) -> None:
        """Sum the rest, and all again if a gradient changed on any rank after it was sent.

        That rank says so by a NaN in the last bucket, which survives every sum and rounding.
        """
        is_outdated = False
        for index, sent in self._sent_early.items():
            if not all(map(torch.equal, sent, self._parcels[index].gradients())):
                self._parcels[index].num_usual, is_outdated = math.inf, True
        self._sent_early = {}
        self._sum_rest(is_outdated)
        if math.isnan(self._parcels[-1].values[0]):
            self._sums = []
            self._sum_rest(False)

    def _sum_rest(self, is_outdated: bool) -> None:
        last, meter = self._parcels[-1], self._topology.meter
        for index in range(len(self._helpers)):
            if index not in self._running:
                self._submit(index)
        last.pack(last.gradients())
        if is_outdated:
            last.values[0] = math.nan
        self._sums[-1].complete()
        with meter.span(INTER_SERVER):
            for index, running in self._running.items():
                running.result()
                for peer, num_bytes in self._channels[index].meter.collect()[1].items():
                    meter.count(peer, num_bytes)
        self._running = {}
