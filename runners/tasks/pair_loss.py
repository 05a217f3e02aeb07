"""The loss of link prediction: binary cross-entropy over the training edges and as many negatives.

The worker that has the row of a pair's first end scores it. The negatives' first ends are spread
evenly over the vertices. Their second ends are drawn from the epoch's *pool*, which all workers
share: drawn from the whole graph, they would make nearly every row cross the network.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.base.keys import keyed_hash, make_key
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.topology import Topology
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.host import upload
from runners.models.decoder import PairDecoder

SMALLEST_POOL, _VERTICES_PER_POOL_ROW = 2048, 32


def pool_of(num_vertices: int, seed: int, epoch: int) -> Ids:
    """Return the vertices from which an epoch's negatives are drawn: all, of a small graph."""
    if num_vertices <= SMALLEST_POOL:
        return as_ids(np.arange(num_vertices))
    slots = np.arange(max(SMALLEST_POOL, num_vertices // _VERTICES_PER_POOL_ROW))
    return as_ids(keyed_hash(slots, make_key(seed, "pool", epoch)) % num_vertices)


class PairLoss:
    """Making and calling it are collective over `ranks`, among which `holders` has each row."""

    def __init__(
        self, pairs: Ids, own: Ids, holders: Ids, ranks: range, topology: Topology, seed: int
    ) -> None:
        """`own` are the vertices of this worker's output rows, in their order."""
        self._holders, self._ranks, self._topology, self._seed = holders, ranks, topology, seed
        self._num_own, self._num_pairs = len(own), pairs.shape[1]
        self._rows = rows = np.full(len(holders), -1, np.int32)
        rows[own] = np.arange(len(own))
        edges = np.flatnonzero(rows[pairs[0]] >= 0)
        first, second = pairs[:, edges[np.argsort(rows[pairs[0, edges]], kind="stable")]]
        # Negative i starts at vertex i·N // E, so vertex v has those from ceil(v·E / N) on.
        starts, stops = (-(-ends * self._num_pairs // len(holders)) for ends in own + np.c_[[0, 1]])
        of_negatives = np.repeat(np.arange(len(own)), stops - starts)
        numbers = np.arange(len(of_negatives)) + (stops - np.cumsum(stops - starts))[of_negatives]
        wanted = np.unique(second[rows[second] < 0])
        self._exchange, halo = plan_exchange(topology, own, wanted, holders[wanted], ranks)
        rows[halo] = len(own) + np.arange(len(halo))
        self._numbers, self._first, self._second = (
            upload(values.astype(np.int64), topology.device)
            for values in (numbers, np.r_[rows[first], of_negatives], rows[second])
        )

    def __call__(self, outputs: Tensor, decoder: PairDecoder, epoch: int) -> Tensor:
        """Return this worker's share of the mean loss."""
        own = outputs if len(outputs) == self._num_own else outputs[: self._num_own]
        pooling, pool_rows = self._pool(epoch)
        fetched = [plan.gather(own) for plan in (self._exchange, pooling) if not plan.is_empty]
        rows = torch.cat([own, *fetched]) if fetched else own
        slots = keyed_hash(self._numbers, make_key(self._seed, "negatives", epoch)) % len(pool_rows)
        second = torch.cat([self._second, pool_rows.index_select(0, slots)])
        positive, negative = decoder(rows, self._first, second).split(
            [len(self._second), len(slots)]
        )
        total = functional.logsigmoid(positive).sum() + functional.logsigmoid(-negative).sum()
        return torch.div(total, -2 * self._num_pairs)

    def _pool(self, epoch: int) -> tuple[ExchangePlan, Tensor]:
        """Return the exchange of the pool's rows, and where each is among this worker's rows."""
        topology, pool = self._topology, pool_of(len(self._holders), self._seed, epoch)
        holders, peers = self._holders[pool], [own for own in self._ranks if own != topology.rank]
        rows, end = self._rows[pool].astype(np.int64), self._num_own + self._exchange.num_halo_rows
        lent, counts = as_ids(rows[holders == topology.rank]), {}
        for peer in peers:
            slots = where(holders == peer)
            rows[slots], counts[peer] = end + np.arange(len(slots)), len(slots)
            end += len(slots)
        plan = ExchangePlan(topology, self._num_own, dict.fromkeys(peers, lent), counts)
        return plan, upload(rows, topology.device)
