"""Turning every rank's counts for an epoch into the record's figures."""

import os
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from statistics import fmean

import numpy as np
import psutil
import torch
from torch import Tensor

from runners.comm.meter import GRADIENT_SYNC, Reading
from runners.comm.topology import INTER_SERVER, INTRA_SERVER, Topology
from runners.formats.records import RunRecord

EPOCH = "epoch"
_RECORDED_BY_NAME = {EPOCH, GRADIENT_SYNC, INTRA_SERVER, INTER_SERVER}

LINK_VARIABLE = "HALOGRAPH_SANDBOX_INTERFACE"


class EpochMeasurement:
    """Call `start` before an epoch and `stop` after it, and `record` after one epoch or several.

    Only `record` waits for the device and for the other ranks, in one collective.
    """

    def __init__(self, topology: Topology) -> None:
        self._topology, self._link_total = topology, 0
        self._pending: list[tuple[Tensor, Callable[[], Reading]]] = []
        self.needs_barrier = True
        """Set it after other work, such as evaluation, so that one rank's lag does not count in
        another's epoch. Otherwise the last collective has lined the ranks up."""

    @property
    def num_pending(self) -> int:
        """The epochs that have run, and are not in the record yet."""
        return len(self._pending)

    def start(self) -> None:
        meter = self._topology.meter
        meter.cut()
        if self.needs_barrier:
            meter.wait_for_device()
            self._link_total = self._summed(self._topology.all_gather(link_counter()))
        self.needs_barrier = False

    def stop(self, loss_share: Tensor) -> None:
        self._pending.append((loss_share, self._topology.meter.cut()))

    def record(self, record: RunRecord) -> None:
        """Add the pending epochs to `record`, each with its own loss, times and bytes."""
        topology, pending, self._pending = self._topology, self._pending, []
        topology.meter.wait_for_device()
        losses, epochs = torch.stack([loss for loss, _ in pending]).tolist(), []
        for loss, (_, read) in zip(losses, pending, strict=True):
            seconds, sent = read()
            epochs.append([loss, seconds, [sent.get(peer, 0) for peer in topology.ranks]])
        of_ranks, counters = zip(*topology.all_gather([epochs, link_counter()]), strict=True)
        for epoch in zip(*of_ranks, strict=True):
            self._add_epoch(record, *zip(*epoch, strict=True))
        if LINK_VARIABLE in os.environ:
            before, self._link_total = self._link_total, self._summed(counters)
            counted = record.inter_server_bytes[-len(pending) :]
            shares = _in_proportion(self._link_total - before, counted)
            record.link_bytes = [*(record.link_bytes or []), *shares]

    def _add_epoch(
        self,
        record: RunRecord,
        losses: Sequence[float],
        spans: Sequence[dict[str, float]],
        pair_bytes: Sequence[list[int]],
    ) -> None:
        """Take each rank's share of the loss, seconds by name, and bytes by peer."""
        topology = self._topology
        crosses = topology.server_of[:, None] != topology.server_of
        inter_bytes = (np.array(pair_bytes) * crosses).sum(1).tolist()

        def mean(name: str) -> float:
            return fmean(span.get(name, 0.0) for span in spans)

        record.loss.append(sum(losses))
        record.epoch_seconds.append(max(span[EPOCH] for span in spans))
        record.comm_seconds.append(mean(INTRA_SERVER) + mean(INTER_SERVER))
        record.intra_server_comm_seconds.append(mean(INTRA_SERVER))
        record.inter_server_comm_seconds.append(mean(INTER_SERVER))
        record.gradient_sync_seconds.append(mean(GRADIENT_SYNC))
        record.intra_server_sync_seconds.append(mean(f"{GRADIENT_SYNC}/{INTRA_SERVER}"))
        record.inter_server_sync_seconds.append(mean(f"{GRADIENT_SYNC}/{INTER_SERVER}"))
        phases = {name for span in spans for name in span if "/" not in name} - _RECORDED_BY_NAME
        for name in sorted(phases):
            record.phase_seconds.setdefault(name, []).append(mean(name))
        record.intra_server_bytes.append(sum(map(sum, pair_bytes)) - sum(inter_bytes))
        record.pair_bytes = list(pair_bytes)
        record.inter_server_bytes.append(sum(inter_bytes))
        record.busiest_server_bytes.append(int(np.bincount(topology.server_of, inter_bytes).max()))

    def _summed(self, counters: Sequence[int]) -> int:
        """Sum the servers' link counters, taking each server's highest reading."""
        return int(np.maximum.reduceat(counters, self._topology.leaders).sum())


def _in_proportion(total: int, weights: list[int]) -> list[int]:
    """Split `total` into whole numbers by `weights`, or evenly if those are all 0."""
    ends = list(accumulate(weights if any(weights) else [1] * len(weights), initial=0))
    return [total * stop // ends[-1] - total * start // ends[-1] for start, stop in pairwise(ends)]


def link_counter() -> int:
    """Return the kernel's count of the bytes that arrived through this sandbox server's link."""
    interface = os.environ.get(LINK_VARIABLE)
    counters = psutil.net_io_counters(pernic=True).get(interface) if interface else None
    return int(counters.bytes_recv) if counters else 0
