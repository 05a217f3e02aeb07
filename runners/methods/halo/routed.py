"""The `Halo` and the `Worker` that a `HaloMethod` is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.base.keys import keyed_hash, make_key
from runners.comm.reduce import sum_over
from runners.comm.route import Route
from runners.kernels.base.host import upload
from runners.methods.halo.calls import Calls
from runners.methods.halo.interface import Halo


@dataclass(frozen=True)
class _Side:
    """The rows at one end of a halo's transfers."""

    ids: Tensor
    kept: Tensor | None = None
    """The indices of the rows that travel; None for all."""

    def narrowed(
        self, keep: Callable[[Tensor, Tensor], Tensor], counts: Mapping[int, int], route: Route
    ) -> tuple["_Side", dict[int, int]]:
        """Return the side with only the rows to `keep`, and their number for each peer."""
        sizes, device = list(counts.values()), self.ids.device
        rows = torch.arange(len(self.ids), device=device) if self.kept is None else self.kept
        is_far = [peer not in route.topology.server_ranks for peer in counts]
        repeats = torch.tensor(sizes, dtype=torch.int64)
        crosses = torch.tensor(is_far, dtype=torch.bool).repeat_interleave(repeats)
        mask = keep(self.ids[rows], upload(crosses, device))
        if not isinstance(mask, Tensor) or (mask.dtype, mask.shape) != (torch.bool, rows.shape):
            raise UserError("only() needs a function that returns a boolean tensor, one per id.")
        mask = mask.cpu()  # The host needs the size of each transfer.
        kept_sizes = [int(part.sum()) for part in mask.split(sizes)] if sizes else []
        kept = rows[upload(mask.nonzero()[:, 0], device)]
        return replace(self, kept=kept), dict(zip(counts, kept_sizes, strict=True))


@dataclass(frozen=True)
class RoutedHalo:
    _route: Route
    _outgoing: _Side
    _incoming: _Side
    _calls: Calls

    @classmethod
    def of(cls, route: Route, outgoing_ids: Tensor, calls: Calls) -> "RoutedHalo":
        """Collective."""
        incoming_ids = route.begin(outgoing_ids[:, None])()[:, 0]
        return cls(route, _Side(outgoing_ids), _Side(incoming_ids), calls)

    @property
    def outgoing_ids(self) -> Tensor:
        return self._outgoing.ids

    @property
    def incoming_ids(self) -> Tensor:
        return self._incoming.ids

    def send(self, rows: Tensor) -> Callable[[], Tensor]:
        return self._start(rows, self._route, self._outgoing, self._incoming)

    def send_back(self, rows: Tensor) -> Callable[[], Tensor]:
        return self._start(rows, self._route.reversed, self._incoming, self._outgoing)

    def only(self, keep: Callable[[Tensor, Tensor], Tensor]) -> "RoutedHalo":
        route = self._route
        outgoing, sent = self._outgoing.narrowed(keep, route.sent, route)
        incoming, received = self._incoming.narrowed(keep, route.received, route)
        narrow = Route(route.topology, sent, received)
        if self._calls.is_user_method:
            self._check_agreement(narrow, outgoing, incoming)
        return RoutedHalo(narrow, outgoing, incoming, self._calls)

    def _check_agreement(self, narrow: Route, outgoing: _Side, incoming: _Side) -> None:
        """Compare the rows that both ends kept. If they differed, rows would be mixed up."""

        def digests(side: _Side, counts: Mapping[int, int]) -> dict[int, int]:
            hashes = keyed_hash(side.ids[side.kept].cpu(), 1) + 1
            parts = hashes.split(list(counts.values())) if counts else ()
            return {peer: int(part.sum()) for peer, part in zip(counts, parts, strict=True)}

        ours, expected = digests(outgoing, narrow.sent), digests(incoming, narrow.received)
        theirs = {peer: torch.zeros(1, dtype=torch.int64) for peer in expected}
        sends = {peer: torch.tensor([digest]) for peer, digest in ours.items()}
        with self._calls.waiting():
            narrow.topology.transfer(sends, theirs)
        if any(int(theirs[peer]) != expected[peer] for peer in expected):
            raise UserError(
                "the function given to only() kept other rows at the sender than at the receiver. "
                "Let it depend on its arguments alone, and draw with worker.random()."
            )

    def _start(
        self, rows: Tensor, route: Route, source: _Side, target: _Side
    ) -> Callable[[], Tensor]:
        if not isinstance(rows, Tensor) or rows.dim() != 2 or len(rows) != len(source.ids):
            raise UserError(
                f"a transfer takes a matrix of {len(source.ids)} rows here, not "
                f"{tuple(getattr(rows, 'shape', ()))}. send() takes a row per outgoing id, and "
                "send_back() one per incoming id. Send a number per row as values[:, None]."
            )
        with self._calls.waiting():
            wait = route.begin(rows if source.kept is None else rows[source.kept])
        self._calls.num_open_transfers += 1
        results: list[Tensor] = []

        def finish() -> Tensor:
            if not results:
                with self._calls.waiting():
                    arrived = wait()
                self._calls.num_open_transfers -= 1
                if target.kept is not None:
                    whole = arrived.new_zeros(len(target.ids), arrived.shape[1])
                    arrived = whole.index_copy_(0, target.kept, arrived)
                results.append(arrived)
            return results[0]

        return finish


class RoutedWorker:
    def __init__(self, halo: RoutedHalo, seed: int) -> None:
        self._topology, self._calls, self._seed = halo._route.topology, halo._calls, seed
        self.rank, self.num_workers = self._topology.rank, len(self._topology.ranks)
        self.server, self.num_servers = self._topology.server, len(self._topology.workers)
        self.halo: Halo = halo

    def random(self, ids: Tensor, *keys: int | str) -> Tensor:
        hashes: Tensor = keyed_hash(ids.long(), make_key(self._seed, "method", *keys))
        return hashes.double() / 2**32

    def all_reduce(self, values: Tensor) -> None:
        flat = values.view(-1)
        with self._calls.waiting():
            sum_over(self._topology.ranks, flat, self._topology)

    def all_gather(self, values: Tensor) -> list[Tensor]:
        local, topology = values.detach().contiguous(), self._topology
        others = {peer: torch.empty_like(local) for peer in topology.ranks if peer != self.rank}
        with self._calls.waiting():
            topology.transfer(dict.fromkeys(others, local), others)
        return [others[peer] if peer in others else local.clone() for peer in topology.ranks]
