"""Timing work on a device, and the floor that its cache and memory put under an epoch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from benchmarks.gpu.plan import Plan
from runners.kernels.adjacency import Adjacency

NUM_CONVS = 3

_NUMBER_BYTES, _CACHE_SHARE, _WIDTH = 4, 128, 64


def seconds_each(run: Callable[[], object], device: torch.device, plan: Plan) -> float:
    """Return the mean time of calls that are queued back to back, after some that warm up."""

    def timed(count: int) -> float:
        wait_for(device)
        started = time.perf_counter()
        for _ in range(count):
            run()
        wait_for(device)
        return (time.perf_counter() - started) / count

    once = timed(1)
    if plan.least_seconds:
        once = timed(2)
        once = timed(max(int(plan.least_seconds / once), 3))
    return once


def wait_for(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


@dataclass(frozen=True)
class Rates:
    """Bytes per second."""

    cache: float
    memory: float

    @classmethod
    def measured(cls, device: torch.device, plan: Plan) -> "Rates":
        """The cache's is the faster of torch's sum and our gather, over a matrix that fits it."""
        large = torch.ones(plan.memory_bytes // _NUMBER_BYTES // _WIDTH, _WIDTH, device=device)
        other, small = torch.empty_like(large), large[: len(large) // _CACHE_SHARE]
        repeated = small.view(1, -1).expand(_CACHE_SHARE, -1)
        sources = np.random.default_rng(0).integers(len(small), size=len(large), dtype=np.int32)
        gather = Adjacency(np.arange(0, len(large) + 1, _CACHE_SHARE), sources, len(small), device)
        reads = (lambda: repeated.sum(1), lambda: gather.multiply(small))
        fastest = min(seconds_each(read, device, plan) for read in reads)
        copying = seconds_each(lambda: other.copy_(large), device, plan)
        return cls(large.nbytes / fastest, 2 * large.nbytes / copying)

    def floor(
        self, model: str, num_vertices: int, num_edges: int, widths: list[int], num_classes: int
    ) -> float:
        """Return the seconds that an epoch's bytes take. `widths` are those of each layer's rows.

        A pass over the edges gathers a row and an index for each. Otherwise a layer reads its
        input, writes and reads the sums, and writes its output; its backward moves twice that.
        """
        gathered, streamed = 0, 3 * (widths[-1] + num_classes)
        for layer, (width_in, width_out) in enumerate(pairwise(widths)):
            if model == "gat":
                width, num_passes = width_out, 3
            else:  # Summed features need no gradient.
                width = min(width_in, width_out)
                num_passes = 1 if layer == 0 and width_in <= width_out else 2
            gathered += num_passes * (width + 1)
            streamed += (2 if layer == 0 else 3) * (width_in + 2 * width + width_out)
        on_edges = (num_edges + num_vertices) * gathered / self.cache
        return _NUMBER_BYTES * (on_edges + num_vertices * streamed / self.memory)
