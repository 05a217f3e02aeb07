"""A hierarchical all-reduce, which crosses the slow link once per server."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

import torch
from torch import Tensor

from runners.comm.topology import Tensors, Topology, Wait
from runners.comm.wire import Wire, row_bytes
from runners.kernels.base.backward import linear_map

_MIN_SHARE_BYTES = 64 << 10  # Per peer. Below this, more messages cost more than sharing saves.


def sum_over(ranks: range, values: Tensor, topology: Topology) -> None:
    """Replace flat `values` with their sum over `ranks`, the same bits on each."""
    AllReduce(ranks, values.unsqueeze(1), topology).complete()


def num_shares(num_bytes: int, workers: list[int]) -> int:
    """Return how many of each server's `workers` carry a share of an all-reduce."""
    num_peers = max(len(workers), max(workers)) - 1
    return max(min(*workers, num_bytes // (_MIN_SHARE_BYTES * max(num_peers, 1))), 1)


class AllReduce:
    """Replaces `values` [rows, width] with their sum over `ranks`, the same bits on each.

    The rows are split into shares, one per worker of a server if they are large enough. A worker
    sums its share inside its server, then with the workers that have that share on the other
    servers, and hands the result to its own server. Between S servers that is a reduce-scatter and
    an all-gather, so each sends 2(S-1)/S times the size. Two send as much by one swap.

    With a `wire`, what crosses servers is rounded, and `errors` gets what this rank rounded off.

    With `listens`, all receives are posted at once, so a peer can send without waiting for this
    rank. That needs gloo and a tag of its own. `values` are not read before the first `advance`.
    """

    def __init__(
        self,
        ranks: range,
        values: Tensor,
        topology: Topology,
        wire: Wire | None = None,
        listens: bool = False,
    ) -> None:
        self._topology, self._wire, self._listens = topology, wire, listens
        self.errors = values[:0] if wire is None else torch.zeros_like(values)
        self._phases = self._run(ranks, values)
        self.advance()

    def advance(self) -> None:
        """Start the next phase between servers (reduce-scatter, then all-gather), and return
        without waiting for it. Collective."""
        next(self._phases, None)

    def complete(self) -> None:
        for _ in self._phases:
            pass

    def _run(self, ranks: range, values: Tensor) -> Iterator[None]:
        """Yield three times: when set up, and when each phase between servers has started."""
        topology, rank = self._topology, self._topology.rank
        servers = [list(group) for _, group in groupby(ranks, topology.server_of.item)]
        (local_ranks,) = (server for server in servers if rank in server)
        local_peers = [peer for peer in local_ranks if peer != rank]
        count = num_shares(values.nbytes, [len(server) for server in servers])
        place = local_ranks.index(rank)
        peers_shares = dict(zip(local_ranks, values.tensor_split(count), strict=False))
        share = peers_shares.pop(rank, values[:0])
        errors = self.errors.tensor_split(count)[min(place, count - 1)]
        # The ranks that have this share, one on each server.
        carriers = [server[place] for server in servers] if place < count else [rank]

        # Receives are expected in the order of their phases, in which gloo will match them.
        parts = {peer: torch.empty_like(share) for peer in local_peers}
        collect = self._expect(parts)
        if len(carriers) == 1:
            across = _no_phases()
        elif len(carriers) == 2:
            across = self._swap(carriers, share, errors)
        else:
            across = self._scatter_and_gather(carriers, share, errors)
        spread = self._expect(peers_shares)
        yield

        wait = collect(peers_shares)
        wait()
        _add(share, parts.values())
        yield from across
        wait = spread(dict.fromkeys(local_peers, share))
        wait()

    def _swap(self, carriers: list[int], share: Tensor, errors: Tensor) -> Iterator[None]:
        """Expect the other server's share now, and return the phases that exchange the two."""
        (peer,) = set(carriers) - {self._topology.rank}
        theirs = torch.empty_like(share)
        swap = self._expect_across({peer: theirs})

        def phases() -> Iterator[None]:
            wait = swap({peer: self._round(share, errors)})
            yield
            yield  # The swap does the work of both phases.
            wait()
            share.add_(theirs)

        return phases()

    def _scatter_and_gather(
        self, carriers: list[int], share: Tensor, errors: Tensor
    ) -> Iterator[None]:
        """Expect the other servers' pieces now, and return the reduce-scatter and all-gather."""
        rank = self._topology.rank
        pieces = dict(zip(carriers, share.tensor_split(len(carriers)), strict=True))
        lost = dict(zip(carriers, errors.tensor_split(len(carriers)), strict=True))
        local_piece = pieces.pop(rank)
        parts = {peer: torch.empty_like(local_piece) for peer in pieces}
        scatter = self._expect_across(parts)
        gather = self._expect_across(pieces)

        def phases() -> Iterator[None]:
            wait = scatter({peer: self._round(piece, lost[peer]) for peer, piece in pieces.items()})
            yield
            wait()
            _add(local_piece, parts.values())
            wait = gather(dict.fromkeys(pieces, self._round(local_piece, lost[rank])))
            yield
            wait()

        return phases()

    def _round(self, rows: Tensor, errors: Tensor) -> Tensor:
        """Return `rows` as they travel, and make them what their receivers will read."""
        if self._wire is None or not len(rows):
            return rows
        packed = self._wire.encode(rows)
        errors.copy_(rows)
        self._wire.decode(packed, rows)
        errors.sub_(rows)
        return packed

    def _expect(self, receives: Tensors) -> Callable[[Tensors], Wait]:
        """Return a function that begins the sends which go with `receives`."""
        begin = self._topology.begin
        if not self._listens:
            return lambda sends: begin(sends, receives)
        arrival = begin({}, receives)

        def send(sends: Tensors) -> Wait:
            departure = begin(sends, {})

            def wait() -> None:
                arrival()
                departure()

            return wait

        return send

    def _expect_across(self, receives: Tensors) -> Callable[[Tensors], Wait]:
        """Return `_expect(receives)` for rows that arrive in the wire's type."""
        if (wire := self._wire) is None:
            return self._expect(receives)
        packed = {
            peer: rows.new_empty(len(rows), row_bytes(wire.kind, rows.shape[1]), dtype=torch.uint8)
            for peer, rows in receives.items()
            if len(rows)
        }
        begin = self._expect(packed)

        def send(sends: Tensors) -> Wait:
            transfer = begin(sends)

            def wait() -> None:
                transfer()
                for peer, message in packed.items():
                    wire.decode(message, receives[peer])

            return wait

        return send


def _no_phases() -> Iterator[None]:
    """Pause as often as the ranks that send between servers, so that all stay in step."""
    yield
    yield


def _add(total: Tensor, parts: Iterable[Tensor]) -> None:
    if len(total):
        for part in parts:
            total.add_(part)


def differentiable_sum(values: Tensor, topology: Topology) -> Tensor:
    """Return the sum of `values` over all ranks. Backward sums the gradients in the same way."""

    def summed(local: Tensor) -> Tensor:
        total = local.detach().clone(memory_format=torch.contiguous_format)
        sum_over(topology.ranks, total.view(-1), topology)
        return total

    return linear_map(values, summed, summed)
