"""The grid of servers and workers. Every send goes through it, and is counted and timed."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from runners.comm import nccl
from runners.comm.meter import Meter
from runners.comm.threads import polite_threads
from runners.comm.wire import Wire
from runners.graph.csr import Ids
from runners.kernels.base.host import upload_into

Tensors = Mapping[int, Tensor]
Wait = Callable[[], None]
"""Waits for a transfer. Call it once, before the tensors are read or changed."""

INTRA_SERVER, INTER_SERVER = "intra_server", "inter_server"

_SLOT_BYTES, _SLOT_BYTES_PER_RANK = 640, 12  # Room for a rank's times and bytes of an epoch.
_LENGTH_DIGITS = 12


class Topology:
    """Ranks are numbered server by server.

    `gloo_group` carries host data, and is None for a rank that works alone. GPU tensors go through
    NCCL after `use_nccl`, and else through the host.
    """

    def __init__(
        self,
        rank: int,
        workers: Sequence[int],
        device: torch.device,
        timeout: timedelta = timedelta(),
        gloo_group: Any = None,
    ) -> None:
        self.rank, self.workers, self.device = rank, tuple(workers), device
        self._timeout, self._gloo_group = timeout, gloo_group
        self._nccl_groups: list[Any] = []
        self._tag = 0
        self._background: Topology | None = None
        self.meter = Meter(device)
        self.processors: Sequence[str] = [""] * sum(workers)
        """Per rank, a name for its GPU, or else for the machine whose cores it uses."""
        self.wire: Wire | None = None
        """Set during a training step that rounds its rows. Evaluation is always exact."""
        self.server_of = np.repeat(np.arange(len(workers), dtype=np.int32), workers)
        self.server = int(self.server_of[rank])
        self.ranks = range(sum(workers))
        self.leaders = [sum(workers[:server]) for server in range(len(workers))]
        self.leader = self.leaders[self.server]
        self.server_ranks = range(self.leader, self.leader + workers[self.server])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Topology":
        """A copy of a model shares the connections that its batch norms use."""
        return self

    @property
    def backend(self) -> str:
        return "nccl" if self._nccl_groups else "gloo"

    def use_nccl(self) -> None:
        """Send GPU tensors through NCCL from now on. Collective."""
        self._nccl_groups = [nccl.new_group(self.device, self._timeout)]

    def open_lanes(self, count: int) -> None:
        """Make lanes 1 to `count` available to `begin`. Collective.

        NCCL runs a lane's transfers in order, so a receive that is begun ahead of time holds up
        all later ones in its lane. gloo orders only those between two ranks, and needs no lanes.
        """
        while self._nccl_groups and len(self._nccl_groups) <= count:
            self._nccl_groups.append(nccl.new_group(self.device, self._timeout))

    def background(self) -> "Topology":
        """Return a topology with its own sockets and meter, for a second thread. Collective."""
        if self._background is None:
            many = len(self.ranks) > 1
            with polite_threads():
                group = dist.new_group(backend="gloo", timeout=self._timeout) if many else None
            host = torch.device("cpu")
            self._background = Topology(self.rank, self.workers, host, self._timeout, group)
        return self._background

    def on_host(self) -> "Topology":
        """Return this topology with the host as its device."""
        return self if self.device.type == "cpu" else _OnHost(self)

    def tagged(self, tag: int, meter: Meter) -> "Topology":
        """Return a topology on the same gloo sockets, whose transfers match only those with its
        positive `tag`. With a `meter` of its own, another thread may use it."""
        tagged = copy.copy(self)
        tagged._tag, tagged.meter = tag, meter
        return tagged

    def transfer(self, sends: Tensors, receives: Tensors) -> None:
        wait = self.begin(sends, receives)
        wait()

    def begin(self, sends: Tensors, receives: Tensors, lane: int = 0) -> Wait:
        """Start to send to and receive from several peers at once.

        Tensors are contiguous, and both ends know their sizes. Empty ones are skipped. Transfers
        between two ranks match in the order in which they were begun. Both use the same `lane`.
        """
        sends = {peer: tensor for peer, tensor in sends.items() if tensor.numel()}
        receives = {peer: tensor for peer, tensor in receives.items() if tensor.numel()}
        if not sends and not receives:
            return lambda: None
        for peer, tensor in sends.items():
            self.meter.count(peer, tensor.nbytes)
        tensors = [*sends.values(), *receives.values()]
        if self._nccl_groups and not any(tensor.is_cpu for tensor in tensors):
            return self._begin_nccl(sends, receives, lane)
        return self._begin_gloo(sends, receives)

    def _begin_gloo(self, sends: Tensors, receives: Tensors) -> Wait:
        landing = {
            peer: tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu")
            for peer, tensor in receives.items()
        }
        outgoing = {peer: tensor.cpu() for peer, tensor in sends.items()}
        # gloo sends only once the peer has announced its receive. With sends posted first, the
        # announcement queues behind the data, and the link carries one direction at a time.
        group, tag = self._gloo_group, self._tag
        pending: list[tuple[int, Any]] = []
        with self.meter.span(self._kind({*sends, *receives})):
            for peer, tensor in landing.items():
                pending.append((peer, group.recv([_bytes(tensor)], peer, tag)))
            for peer, tensor in outgoing.items():
                pending.append((peer, group.send([_bytes(tensor)], peer, tag)))

        def wait() -> None:
            near_first = sorted(pending, key=lambda item: item[0] not in self.server_ranks)
            for peer, work in near_first:
                with self.meter.span(self._kind({peer})):
                    work.wait()
            for peer, tensor in receives.items():
                if landing[peer] is not tensor:
                    upload_into(tensor, landing[peer])

        return wait

    def _begin_nccl(self, sends: Tensors, receives: Tensors, lane: int) -> Wait:
        pending = nccl.begin(sends, receives, self._nccl_groups[lane])

        def wait() -> None:
            with self.meter.span(self._kind({*sends, *receives})):
                for work in pending:
                    work.wait()

        return wait

    def _kind(self, peers: set[int]) -> str:
        return INTRA_SERVER if all(peer in self.server_ranks for peer in peers) else INTER_SERVER

    def swap_ids(self, outgoing: Mapping[int, Ids], ranks: Sequence[int]) -> dict[int, Ids]:
        """Give each other rank in `ranks` its array, of any length, and return theirs."""
        peers = [peer for peer in ranks if peer != self.rank]
        sizes = {peer: torch.zeros(1, dtype=torch.int64) for peer in peers}
        self.transfer({peer: torch.tensor([len(outgoing[peer])]) for peer in peers}, sizes)
        incoming = {peer: torch.empty(int(sizes[peer]), dtype=torch.int32) for peer in peers}
        self.transfer({peer: torch.from_numpy(outgoing[peer]) for peer in peers}, incoming)
        return {peer: ids.numpy() for peer, ids in incoming.items()}

    def any(self, flag: bool, ranks: Sequence[int]) -> bool:
        """Whether any rank in `ranks` passed True."""
        flags = {peer: torch.tensor([False]) for peer in ranks if peer != self.rank}
        self.transfer(dict.fromkeys(flags, torch.tensor([flag])), flags)
        return flag or any(bool(other) for other in flags.values())

    def all_gather(self, value: Any) -> list[Any]:
        """Return every rank's `value`, which must be JSON data. Its bytes are not counted."""
        return all_gather_json(value, self._gloo_group)

    def broadcast_bytes(self, data: bytes) -> bytes:
        """Return rank 0's `data` on every rank."""
        buffer = torch.empty(self.all_gather(len(data))[0], dtype=torch.uint8)
        if self.rank != 0:
            self.transfer({}, {0: buffer})
            return buffer.numpy().tobytes()
        buffer.numpy()[:] = np.frombuffer(data, dtype=np.uint8)
        self.transfer(dict.fromkeys(self.ranks[1:], buffer), {})
        return data


class _OnHost(Topology):
    """All but its device is looked up in the other topology, whose wire changes with the step."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self.device = topology, torch.device("cpu")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._topology, name)


def all_gather_json(value: Any, group: Any) -> list[Any]:
    """Return the `value` of every rank in `group`: by one all-gather, or two if a value is long."""
    text = json.dumps(value, separators=(",", ":")).encode()
    if group is None:
        return [json.loads(text)]
    message = b"%*d%b" % (_LENGTH_DIGITS, len(text), text)

    def gathered(size: int) -> list[bytes]:
        local = torch.frombuffer(bytearray(message[:size].ljust(size)), dtype=torch.uint8)
        parts = [torch.empty_like(local) for _ in range(group.size())]
        dist.all_gather(parts, local, group)
        return [part.numpy().tobytes() for part in parts]

    slot = _SLOT_BYTES + _SLOT_BYTES_PER_RANK * group.size()
    messages = gathered(slot)
    longest = _LENGTH_DIGITS + max(int(received[:_LENGTH_DIGITS]) for received in messages)
    if longest > slot:
        messages = gathered(longest)
    return [json.loads(received[_LENGTH_DIGITS:]) for received in messages]


def _bytes(tensor: Tensor) -> Tensor:
    """View a tensor as bytes, since gloo lacks some element types."""
    return tensor.view(-1).view(torch.uint8)
