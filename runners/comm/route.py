"""Sending a matrix's rows to peers, and receiving another's from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from runners.comm.topology import Topology
from runners.comm.wire import row_bytes
from runners.kernels.base.host import new_rows


@dataclass(frozen=True)
class Route:
    """How many rows go to and come from each peer, in the order of the rows in the matrices."""

    topology: Topology
    sent: Mapping[int, int]
    received: Mapping[int, int]
    lane: int = 0

    @property
    def reversed(self) -> "Route":
        return Route(self.topology, self.received, self.sent, self.lane)

    def begin(self, rows: Tensor) -> Callable[[], Tensor]:
        """Start to send `rows`. Call the result, once, to wait for those that arrive.

        Rows that cross servers travel in the type of the topology's wire, if it has one.
        """
        topology, wire, width = self.topology, self.topology.wire, rows.shape[1]
        arrived = new_rows(rows, sum(self.received.values()), width)
        sends = _by_peer(rows.detach().contiguous(), self.sent)
        pieces, packed = _by_peer(arrived, self.received), {}
        if wire is not None:
            size = row_bytes(wire.kind, width)
            for peer in sorted(sends.keys() - set(topology.server_ranks)):
                sends[peer] = wire.encode(sends[peer])
            for peer in pieces.keys() - set(topology.server_ranks):
                packed[peer] = rows.new_empty(len(pieces[peer]), size, dtype=torch.uint8)
        wait_for_transfer = topology.begin(sends, pieces | packed, self.lane)

        def wait() -> Tensor:
            wait_for_transfer()
            for peer, piece in packed.items():
                assert wire is not None
                wire.decode(piece, pieces[peer])
            return arrived

        return wait


def _by_peer(rows: Tensor, counts: Mapping[int, int]) -> dict[int, Tensor]:
    counts = {peer: count for peer, count in counts.items() if count}
    return dict(zip(counts, rows.split(list(counts.values())), strict=True)) if counts else {}
