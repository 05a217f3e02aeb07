"""The halo exchange. Gather and sum-to-owner are each other's backward pass."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial

import numpy as np
from torch import Tensor

from runners.comm.route import Route
from runners.comm.topology import Topology
from runners.graph.csr import Ids, places
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import stacked
from runners.kernels.base.matrix import Matrix

GiveBack = Callable[..., Tensor]
"""Takes the arguments of `Exchange.give_back`."""


class Exchange:
    """A worker lends some of its rows to each peer, and borrows its halo from them.

    `selection` picks the lent rows, peer by peer as `route` sends them. The halo's rows are grouped
    as `route` receives them. With a `phase`, the transfers' time is recorded under that name too.
    """

    def __init__(self, route: Route, selection: Matrix, phase: str | None = None) -> None:
        self.route, self.selection, self._phase = route, selection, phase
        self.num_halo_rows = sum(route.received.values())
        self.partners = {peer for peer in route.sent if route.sent[peer] or route.received[peer]}
        self.is_empty = not self.partners

    def gather(self, rows: Tensor) -> Tensor:
        """Send peers their part of `rows` [num_rows, width], and return [num_halo_rows, width]."""
        return linear_map(rows, self.borrow, self._way_back())

    def extended(self, rows: Tensor) -> Tensor:
        """Return `rows`, followed by `gather(rows)`."""
        if self.is_empty:
            return rows
        return linear_map(rows, self._extend, partial(self._fold, self._way_back()))

    def folded(self, rows: Tensor) -> Tensor:
        """Return this worker's part of `rows`, plus `sum_to_owner` of the halo that follows it."""
        if self.is_empty:
            return rows
        return linear_map(rows, partial(self._fold, self.give_back), self._extend)

    def sum_to_owner(self, halo: Tensor) -> Tensor:
        """Send `halo` to its owners, and return the sum of what arrives, as [num_rows, width]."""
        return linear_map(halo, self.give_back, self.borrow)

    def borrow(self, rows: Tensor) -> Tensor:
        """Compute `gather` outside autograd."""
        return self.swap(self.selection.multiply(rows))

    def swap(self, lent: Tensor) -> Tensor:
        """Send `lent`, the selected rows, and return the halo, outside autograd."""
        return self._move(lent, self.route)

    def give_back(self, halo: Tensor, total: Tensor | None = None) -> Tensor:
        """Compute `sum_to_owner` outside autograd, adding to `total` if it is given."""
        return self._summed(self._move(halo, self.route.reversed), total)

    def _way_back(self) -> GiveBack:
        """Return the `give_back` for the gradients of the halo that is borrowed next."""
        return self.give_back

    def _summed(self, returned: Tensor, total: Tensor | None) -> Tensor:
        summing = self.selection.transposed
        return summing.multiply(returned) if total is None else summing.add_product(returned, total)

    def _extend(self, rows: Tensor) -> Tensor:
        return stacked(rows, self.borrow(rows))

    def _fold(self, give_back: GiveBack, rows: Tensor) -> Tensor:
        local, halo = rows.tensor_split([len(rows) - self.num_halo_rows])
        return give_back(halo, stacked(local))

    def _move(self, rows: Tensor, route: Route) -> Tensor:
        if self.is_empty:
            return rows
        with route.topology.meter.span(self._phase) if self._phase else nullcontext():
            return route.begin(rows)()


class ExchangePlan(Exchange):
    """An exchange that the host has laid out, for a worker that holds `num_rows` rows."""

    def __init__(
        self,
        topology: Topology,
        num_rows: int,
        lent_rows: Mapping[int, Ids],
        halo_counts: Mapping[int, int],
        phase: str | None = None,
    ) -> None:
        lent_counts = {peer: len(rows) for peer, rows in lent_rows.items()}
        rows = np.concatenate([np.empty(0, dtype=np.int32), *lent_rows.values()])
        selection = Adjacency(np.arange(len(rows) + 1), rows, num_rows, topology.device)
        super().__init__(Route(topology, lent_counts, dict(halo_counts)), selection, phase)
        self.lent_rows: Ids = rows
        """The indices of the rows that go to peers, in the order in which they are sent."""


def plan_exchange(
    topology: Topology, held: Ids, wanted: Ids, holders: Ids, ranks: range, phase: str | None = None
) -> tuple[ExchangePlan, Ids]:
    """Return a plan that fetches the `wanted` vertices from their `holders`, and the halo's ids.

    `held` lists the vertex ids of this worker's rows. Collective over `ranks`.
    """
    borrowed = {peer: wanted[holders == peer] for peer in ranks if peer != topology.rank}
    asked = topology.swap_ids(borrowed, ranks)
    lent = {peer: places(held, ids) for peer, ids in asked.items()}
    counts = {peer: len(ids) for peer, ids in borrowed.items()}
    halo = np.concatenate([wanted[:0], *borrowed.values()])
    return ExchangePlan(topology, len(held), lent, counts, phase), halo
