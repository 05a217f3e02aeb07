"""How fast workers can talk, inside a server and between servers."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from runners.comm.exchange import ExchangePlan
from runners.comm.topology import Topology
from runners.kernels.base.backward import backward_from

_FIRST_BYTES, _ENOUGH_SECONDS = 1 << 17, 0.005
_MOST_BYTES, _MOST_BYTES_ON_GPU = 1 << 25, 1 << 27
_LEAST_CROWDING_BYTES = 1 << 19  # Fewer do not queue at a link.
_ROW_WIDTH = 64


@dataclass(frozen=True)
class NetworkSpeeds:
    """Rates are bytes per second in one direction, with the other direction as busy."""

    across_rate: float
    """The rate of a server's link."""
    crowded_rate: float
    """The same while every server sends to every other, so that messages queue on the way."""
    inside_rate: float
    """The rate of one worker inside a server, while all workers send."""
    across_round: float
    """Seconds for a halo exchange in which every worker lends a row to every other."""
    inside_round: float

    @classmethod
    def described(cls, bits_per_second: float, workers: Sequence[int]) -> "NetworkSpeeds":
        """Assume all but the link's rate: 2 GB/s inside a server, and 40 µs per message."""
        rate = bits_per_second / 8
        return cls(rate, rate, 2e9, 40e-6 * (sum(workers) + 2), 40e-6 * max(workers))


def measure_network(topology: Topology, dtype: torch.dtype) -> NetworkSpeeds:
    """Measure rates and latencies, in a few tenths of a second. Collective."""
    across_rate, size = _across_rate(topology)
    has_neighbours = max(topology.workers) > 1
    return NetworkSpeeds(
        across_rate=across_rate,
        crowded_rate=_crowded_rate(topology, across_rate, max(size, _LEAST_CROWDING_BYTES)),
        inside_rate=_inside_rate(topology),
        across_round=_round(topology, topology.ranks, dtype),
        inside_round=_round(topology, topology.server_ranks, dtype) if has_neighbours else 0,
    )


def measure_rates(topology: Topology) -> tuple[float, float]:
    """Measure only `inside_rate` and `across_rate`, which takes no kernel. Collective."""
    return _inside_rate(topology), _across_rate(topology)[0]


def _inside_rate(topology: Topology) -> float:
    return _ring_rate(topology, topology.server_ranks)[0] if max(topology.workers) > 1 else math.inf


def _across_rate(topology: Topology) -> tuple[float, int]:
    return _ring_rate(topology, topology.leaders) if len(topology.workers) > 1 else (math.inf, 0)


def _round(topology: Topology, ranks: Sequence[int], dtype: torch.dtype) -> float:
    """Time a real exchange, forward and backward, which takes twice as long as its messages."""
    peers = _peers(topology, ranks)
    lent_rows = dict.fromkeys(peers, np.zeros(1, np.int32))
    exchange = ExchangePlan(topology, 1, lent_rows, dict.fromkeys(peers, 1))
    row = torch.zeros(1, _ROW_WIDTH, dtype=dtype, device=topology.device, requires_grad=True)

    def there_and_back() -> None:
        rows = exchange.extended(row)
        backward_from(rows, rows.detach())

    there_and_back()  # Loads the kernels, so that both timings count.
    return _seconds(topology, there_and_back) / 2


def _ring_rate(topology: Topology, ring: Sequence[int]) -> tuple[float, int]:
    """Return bytes per second around `ring`, and the size of a message large enough to time."""
    is_in, size = topology.rank in ring and len(ring) > 1, _FIRST_BYTES
    place = ring.index(topology.rank) if is_in else 0
    following, previous = [ring[(place + 1) % len(ring)]] * is_in, [ring[place - 1]] * is_in
    most = _MOST_BYTES_ON_GPU if topology.backend == "nccl" else _MOST_BYTES
    while True:
        seconds = _seconds(topology, _transfer(topology, following, previous, size), repeats=2)
        if seconds >= _ENOUGH_SECONDS or size >= most:
            return size / seconds, size
        size *= 4


def _crowded_rate(topology: Topology, across_rate: float, size: int) -> float:
    """Return bytes per second, latency apart, while each server spreads `size` over the others."""
    num_others = len(topology.leaders) - 1
    if num_others < 2:
        return across_rate
    peers = _peers(topology, topology.leaders)
    latency, seconds = (
        _seconds(topology, _transfer(topology, peers, peers, each))
        for each in (1, size // num_others)
    )
    return size / max(seconds - latency, size / across_rate)


def _peers(topology: Topology, ranks: Sequence[int]) -> list[int]:
    return [peer for peer in ranks if peer != topology.rank] if topology.rank in ranks else []


def _transfer(topology: Topology, to: list[int], from_: list[int], size: int) -> Callable[[], None]:
    message = torch.zeros(size, dtype=torch.uint8, device=topology.device)
    receives = {peer: message.clone() for peer in from_}
    return partial(topology.transfer, dict.fromkeys(to, message), receives)


def _seconds(topology: Topology, run: Callable[[], None], repeats: int = 1) -> float:
    """Return the seconds per run on the slowest rank, in the faster of two timings.

    Other work only ever slows a timing, and so does NCCL when it first connects two ranks.
    """
    topology.meter.collect()  # Waits for the device.
    topology.all_gather(None)
    timings = []
    for _ in range(2):
        started = time.perf_counter()
        for _ in range(repeats):
            run()
        topology.meter.collect()
        timings.append(max(topology.all_gather(time.perf_counter() - started)))
    return float(min(timings)) / repeats
