"""Choosing how the weights' gradients are all-reduced."""

from runners.comm.topology import Topology
from runners.models.base import Model
from runners.step.buckets import gradient_buckets
from runners.step.sync.base import GradientSync
from runners.step.sync.in_order import InOrder
from runners.step.sync.in_threads import InThreads

_LEAST_SECONDS_TO_HIDE = 0.01  # More buckets' threads and messages cost about this much.


def gradient_sync(
    model: Model,
    layers: range,
    ranks: range,
    topology: Topology,
    wire: str | None,
    link_bits_per_second: float | None = None,
) -> GradientSync:
    """Return what sums the gradients of `layers` over `ranks`. Collective over all ranks.

    On CPUs, gradients that cross a measured link in a moment travel in one bucket.
    """
    num_servers = len(set(topology.server_of[ranks]))
    buckets = gradient_buckets(model, layers, num_servers)
    wire = wire if num_servers > 1 else None
    has_gpu = any(topology.all_gather(topology.device.type != "cpu"))
    num_bytes = sum(bucket.nbytes for bucket in buckets)
    is_quick = num_bytes < (link_bits_per_second or 0) / 8 * _LEAST_SECONDS_TO_HIDE
    if is_quick and not (has_gpu or wire):
        buckets = gradient_buckets(model, layers, num_servers=1)
    if has_gpu or len(buckets) == 1:
        # A user's model may not use its weights in the same order on every rank.
        return InOrder(buckets, ranks, topology, wire, overlaps=model.is_layered)
    return InThreads(buckets, ranks, topology, wire, overlaps=True)
