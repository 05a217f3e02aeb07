"""The gradient sync that gives its buckets threads, on CPUs."""

import math
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread

import torch
from torch import Tensor

from runners.comm.meter import Meter
from runners.comm.reduce import AllReduce
from runners.comm.topology import INTER_SERVER, Topology
from runners.step.buckets import Bucket
from runners.step.sync.base import GradientSync

_Tasks = SimpleQueue[tuple[Callable[[], None], Future[None]] | None]


class InThreads(GradientSync):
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
        self._threads = [_DaemonExecutor() for _ in buckets[:-1]]
        meters = [*(Meter(topology.device) for _ in self._threads), topology.meter]
        self._channels = [topology.tagged(tag, meter) for tag, meter in enumerate(meters, 1)]
        self._running: dict[int, Future[None]] = {}
        self._sent_early: dict[int, list[Tensor]] = {}

    def _start(self, index: int) -> None:
        gradients = self._buffers[index].gradients()
        self._sent_early[index] = [gradient.clone() for gradient in gradients]
        self._submit(index)

    def _listen(self) -> None:
        """Post the receives of all buckets. gloo announces a receive to its sender, and a later
        announcement would queue on the link behind the data of earlier buckets."""
        self._sums = [
            AllReduce(self._ranks, buffer.blocks, channel, self._wire, listens=True)
            for buffer, channel in zip(self._buffers, self._channels, strict=True)
        ]

    def _submit(self, index: int) -> None:
        if not self._sums:
            self._listen()
        self._buffers[index].pack()
        self._running[index] = self._threads[index].submit(self._sums[index].complete)

    def _complete(self) -> None:
        """Sum the rest, and all again if a gradient changed on any rank after it was sent.

        That rank says so by a NaN in the last bucket, which survives every sum and rounding.
        """
        is_outdated = False
        for index, sent in self._sent_early.items():
            buffer = self._buffers[index]
            if not all(map(torch.equal, sent, buffer.gradients())):
                buffer.num_expected = math.inf  # It never starts early again.
                is_outdated = True
        self._sent_early = {}
        self._sum_rest(is_outdated)
        if math.isnan(self._buffers[-1].values[0]):
            self._sums = []
            self._sum_rest(is_outdated=False)

    def _sum_rest(self, is_outdated: bool) -> None:
        last, meter = self._buffers[-1], self._topology.meter
        for index in range(len(self._threads)):
            if index not in self._running:
                self._submit(index)
        last.pack()
        if is_outdated:
            last.values[0] = math.nan
        self._sums[-1].complete()
        with meter.span(INTER_SERVER):
            for index, running in self._running.items():
                running.result()
                for peer, num_bytes in self._channels[index].meter.collect().sent.items():
                    meter.count(peer, num_bytes)
        self._running = {}


class _DaemonExecutor:
    """A thread that runs tasks in turn. Unlike a `ThreadPoolExecutor`, it does not hold up the exit
    of a worker that fails while the thread waits for a peer."""

    def __init__(self) -> None:
        self._tasks: _Tasks = SimpleQueue()
        Thread(target=_serve, args=(self._tasks,), daemon=True).start()
        weakref.finalize(self, self._tasks.put, None).atexit = False

    def submit(self, task: Callable[[], None]) -> Future[None]:
        future = Future[None]()
        self._tasks.put((task, future))
        return future


def _serve(tasks: _Tasks) -> None:
    for task, future in iter(tasks.get, None):
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
