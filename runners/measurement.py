"""Turning every rank's counts for an epoch into the record's figures."""

import os
from pathlib import Path
from statistics import fmean

import numpy as np

from runners.comm.topology import INTER_SERVER, INTRA_SERVER, Topology, share
from runners.records import RunRecord

EPOCH, GRADIENT_SYNC = "epoch", "gradient_sync"
_RECORDED_BY_NAME = {EPOCH, GRADIENT_SYNC, INTRA_SERVER, INTER_SERVER}

LINK_VARIABLE = "HALOGRAPH_SANDBOX_INTERFACE"


class EpochMeasurement:
    """Create one before an epoch and `finish` it afterwards. Both wait for every rank, outside
    the timed span, so that no rank's evaluation or lag is counted in another's epoch."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        topology.meter.collect()
        self._link_bytes_before = self._link_bytes()
        share(None)

    def finish(self, loss_share: float, record: RunRecord) -> None:
        topology = self._topology
        seconds, sent = topology.meter.collect()
        reports = share([loss_share, seconds, [sent.get(peer, 0) for peer in topology.ranks]])
        losses, spans, pair_bytes = zip(*reports, strict=True)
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
        if LINK_VARIABLE in os.environ:
            left = sum(share(self._link_bytes() - self._link_bytes_before))
            record.link_bytes = [*(record.link_bytes or []), left]

    def _link_bytes(self) -> int:
        """What the kernel has sent through this sandbox server's link; read by one rank of each."""
        interface = os.environ.get(LINK_VARIABLE)
        if interface and self._topology.rank == self._topology.leader:
            for line in Path("/proc/self/net/dev").read_text().splitlines():
                name, _, counters = line.partition(":")
                if name.strip() == interface:
                    return int(counters.split()[8])
        return 0
