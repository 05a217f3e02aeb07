"""The loss of link prediction: binary cross-entropy over the training edges and as many negatives.

The worker that has the row of a pair's first end scores it. The negatives' first ends are spread
evenly over the sources. Their second ends are drawn from the epoch's *pool* of targets, which all
workers share: drawn from the whole graph, they would make nearly every row cross the network.

A negative that is a visible edge, or a self-loop, counts for nothing. One that is held out counts
like any other: sparing it would tell the model which pairs are held out.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.base.keys import keyed_hash, make_key
from runners.blocks import counts as c
from runners.blocks.counts import Grid
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.topology import Topology
from runners.datasets.links.stored import Links
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.base.host import upload
from runners.tasks.base import Array, ExtraRows, Objective, OutputRanks
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.known_edges import KnownEdges

SMALLEST_POOL, _VERTICES_PER_POOL_ROW = 2048, 32
_NUMBERS_PER_PAIR = 26  # Indices, hashes, scores and slopes of an edge and its negative.


def pool_of(targets: Ids, seed: int, epoch: int) -> Ids:
    """Return the vertices from which an epoch's negatives are drawn: all `targets`, if few."""
    if len(targets) <= SMALLEST_POOL:
        return targets
    slots = np.arange(max(SMALLEST_POOL, len(targets) // _VERTICES_PER_POOL_ROW))
    return as_ids(targets[keyed_hash(slots, make_key(seed, "pool", epoch)) % len(targets)])


def count_rows(links: Links, grid: Grid, outputs: OutputRanks, width: int, seed: int) -> ExtraRows:
    """Count the rows that `PairObjective` fetches, with the first epoch's pool."""
    holders, counts = outputs.holders, grid.no_counts()
    first, second = links.train
    scorers, pool = holders[first], pool_of(links.targets, seed, 0)
    for rank in outputs.ranks:
        is_read = np.zeros(len(holders), bool)
        is_read[second[scorers == rank]] = True
        grid.add_rows(counts, rank, holders[is_read])
        grid.add_rows(counts, rank, holders[pool])
    num_pairs = np.bincount(scorers, minlength=len(grid))
    num_fetched = counts[:, c.BORROWED] + counts[:, c.RECEIVED]
    num_rows = np.bincount(holders, minlength=len(grid)) + num_fetched
    held = 2 * num_rows * width + _NUMBERS_PER_PAIR * num_pairs
    return ExtraRows(width, counts[:, c.SENT], counts[:, c.RECEIVED], held, 4 * num_pairs)


class PairObjective(Objective):
    """Making it is collective over the ranks that have outputs."""

    def __init__(
        self,
        links: Links,
        decoder: PairDecoder,
        local: Ids,
        outputs: OutputRanks,
        topology: Topology,
        seed: int,
    ) -> None:
        """`local` are all the vertices whose outputs this worker has, in their order."""
        self.vertices, self._decoder, (holders, ranks) = local, decoder, outputs
        self._holders, self._ranks, self._topology, self._seed = holders, ranks, topology, seed
        pairs, self._targets = links.train, links.targets
        self._num_local, self._num_pairs = len(local), pairs.shape[1]
        self._rows = rows = np.full(len(holders), -1, np.int32)
        rows[local] = np.arange(len(local))
        edges = np.flatnonzero(rows[pairs[0]] >= 0)
        first, second = pairs[:, edges[np.argsort(rows[pairs[0, edges]], kind="stable")]]
        numbers, negative_rows = self._local_negatives(links.sources, local)
        codes = self._edge_codes(links.visible(), local)
        self._known = KnownEdges(codes, len(local), len(holders), topology.device)
        wanted = np.unique(second[rows[second] < 0])
        self._exchange, halo = plan_exchange(topology, local, wanted, holders[wanted], ranks)
        rows[halo] = len(local) + np.arange(len(halo))
        self._numbers, self._first, self._second = (
            upload(values.astype(np.int64), topology.device)
            for values in (numbers, np.r_[rows[first], negative_rows], rows[second])
        )

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        local = outputs if len(outputs) == self._num_local else outputs[: self._num_local]
        pool = pool_of(self._targets, self._seed, epoch)
        pooling, pool_rows = self._fetching(pool)
        fetched = [plan.gather(local) for plan in (self._exchange, pooling) if not plan.is_empty]
        rows = torch.cat([local, *fetched]) if fetched else local
        slots = keyed_hash(self._numbers, make_key(self._seed, "negatives", epoch)) % len(pool)
        second = torch.cat([self._second, pool_rows.index_select(0, slots)])
        logits = self._decoder(rows, self._first, second)
        positive, negative = logits.split([len(self._second), len(slots)])
        drawn = upload(pool.astype(np.int64), self._topology.device).index_select(0, slots)
        is_edge = self._known.contain(self._first[len(self._second) :], drawn)
        of_negatives = functional.logsigmoid(-negative).masked_fill(is_edge, 0)
        total = functional.logsigmoid(positive).sum() + of_negatives.sum()
        return torch.div(total, -2 * self._num_pairs)

    def _local_negatives(self, sources: Ids, local: Ids) -> tuple[Array, Array]:
        """Return the numbers of the negatives that start at `local`, and the row of each.

        Of E negatives and S sources, negative i starts at source i·S // E. So source s has those
        from ceil(s·E / S) on.
        """
        places = np.searchsorted(sources, local), np.searchsorted(sources, local, "right")
        starts, stops = (-(-place * self._num_pairs // len(sources)) for place in places)
        rows = np.repeat(np.arange(len(local)), stops - starts)
        return np.arange(len(rows)) + (stops - np.cumsum(stops - starts))[rows], rows

    def _edge_codes(self, edges: Ids, local: Ids) -> Array:
        """Return row·N + vertex for each local row's neighbours and itself."""
        size, codes = np.int64(len(self._holders)), []
        for first, second in (edges, edges[::-1], (local, local)):
            rows = self._rows[first]
            codes.append(rows[rows >= 0] * size + second[rows >= 0])
        return np.concatenate(codes)

    def _fetching(self, pool: Ids) -> tuple[ExchangePlan, Tensor]:
        """Return the exchange of the pool's rows, and where each is among this worker's rows."""
        topology, holders = self._topology, self._holders[pool]
        peers = [rank for rank in self._ranks if rank != topology.rank]
        rows, end = (
            self._rows[pool].astype(np.int64),
            self._num_local + self._exchange.num_halo_rows,
        )
        lent, counts = as_ids(rows[holders == topology.rank]), {}
        for peer in peers:
            slots = where(holders == peer)
            rows[slots], counts[peer] = end + np.arange(len(slots)), len(slots)
            end += len(slots)
        plan = ExchangePlan(topology, self._num_local, dict.fromkeys(peers, lent), counts)
        return plan, upload(rows, topology.device)
