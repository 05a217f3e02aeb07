"""How fast workers can talk, inside a server and between servers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import torch

from runners.comm.topology import Topology

_NUM_PINGS = 12
_FIRST_BYTES, _ENOUGH_SECONDS = 1 << 17, 0.02
_MOST_BYTES, _MOST_BYTES_ON_GPU = 1 << 25, 1 << 27


@dataclass(frozen=True)
class NetworkSpeeds:
    """Rates are bytes per second in one direction, with the other direction as busy."""

    across_rate: float
    """The rate of a server's link."""
    inside_rate: float
    """The rate of one worker inside a server, while all workers send."""
    across_round: float
    """Seconds for every worker to swap a word with every other."""
    inside_round: float

    @classmethod
    def described(cls, bits_per_second: float, workers: Sequence[int]) -> "NetworkSpeeds":
        """Assume all but the link's rate: 2 GB/s inside a server, and 40 µs per message."""
        return cls(bits_per_second / 8, 2e9, 40e-6 * (sum(workers) + 2), 40e-6 * max(workers))


def measure_network(topology: Topology) -> NetworkSpeeds:
    """Measure rates and latencies, in a few tenths of a second. Collective."""
    return NetworkSpeeds(
        across_rate=_rate(topology, topology.leaders),
        inside_rate=_rate(topology, topology.server_ranks),
        across_round=_round(topology, topology.ranks),
        inside_round=_round(topology, topology.server_ranks),
    )


def _round(topology: Topology, ranks: Sequence[int]) -> float:
    peers = [peer for peer in ranks if peer != topology.rank]
    return _seconds(topology, peers, peers, 8, _NUM_PINGS)


def _rate(topology: Topology, ring: Sequence[int]) -> float:
    """Return bytes per second around `ring`, with messages just large enough to time."""
    is_in = topology.rank in ring and len(ring) > 1
    if not any(topology.all_gather(is_in)):
        return float("inf")
    place = ring.index(topology.rank) if is_in else 0
    following, previous = [ring[(place + 1) % len(ring)]] * is_in, [ring[place - 1]] * is_in
    size, most = _FIRST_BYTES, _MOST_BYTES_ON_GPU if topology.backend == "nccl" else _MOST_BYTES
    while size < most and _seconds(topology, following, previous, size, 2) < _ENOUGH_SECONDS / 4:
        size *= 4
    return size / median(_seconds(topology, following, previous, size, 3) for _ in range(3))


def _seconds(topology: Topology, to: list[int], from_: list[int], size: int, repeats: int) -> float:
    """Return the seconds per transfer on the slowest rank."""
    word = torch.zeros(size, dtype=torch.uint8, device=topology.device)
    sends, receives = dict.fromkeys(to, word), {peer: word.clone() for peer in from_}
    if topology.backend == "nccl":  # It connects two ranks at their first transfer.
        topology.transfer(sends, receives)
    topology.meter.collect()  # Waits for the device.
    topology.all_gather(None)
    started = time.perf_counter()
    for _ in range(repeats):
        topology.transfer(sends, receives)
    topology.meter.collect()
    return float(max(topology.all_gather(time.perf_counter() - started))) / repeats
