"""The losses of link prediction in a step on the whole graph.

The worker that has the row of a pair's first end scores it. Negatives end in the epoch's *pool* of
targets, which all workers share: drawn from the whole graph, they would make nearly every row
cross the network.

A negative that is a visible edge, or a self-loop, counts for nothing. One that is held out counts
like any other: sparing it would tell the model which pairs are held out.
"""

from dataclasses import dataclass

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
from runners.tasks.links.pools import Pools
from runners.tasks.links.softmax import Softmax

_NUMBERS_PER_PAIR = 26  # Indices, hashes, scores and slopes of an edge and its negative.


def count_rows(links: Links, grid: Grid, outputs: OutputRanks, width: int, pool: Ids) -> ExtraRows:
    """Count the rows that `LocalPairs` fetches with a `pool`."""
    holders, counts = outputs.holders, grid.no_counts()
    first, second = links.train
    scorers = holders[first]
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


@dataclass
class LocalPairs:
    """The training pairs that start at this worker's vertices, and the fetching of the rows that
    they and a pool need. Making it is collective over the ranks that have outputs."""

    links: Links
    vertices: Ids
    """All the vertices whose outputs this worker has, in their order."""
    outputs: OutputRanks
    topology: Topology

    def __post_init__(self) -> None:
        pairs, local, (holders, ranks) = self.links.train, self.vertices, self.outputs
        self._rows = rows = np.full(len(holders), -1, np.int32)
        rows[local] = np.arange(len(local))
        edges = np.flatnonzero(rows[pairs[0]] >= 0)
        first, second = pairs[:, edges[np.argsort(rows[pairs[0, edges]], kind="stable")]]
        wanted = np.unique(second[rows[second] < 0])
        self._exchange, halo = plan_exchange(self.topology, local, wanted, holders[wanted], ranks)
        rows[halo] = len(local) + np.arange(len(halo))
        self.first, self.second = rows[first], rows[second]
        """The ends' places among the rows that `fetch` returns."""

    def known(self) -> Array:
        """Return row·N + vertex for each local row's neighbours and itself."""
        edges, local, codes = self.links.visible(), self.vertices, []
        for first, second in (edges, edges[::-1], (local, local)):
            rows = self._rows[first]
            is_local = (rows >= 0) & (rows < len(local))
            codes.append(rows[is_local] * np.int64(len(self._rows)) + second[is_local])
        return np.concatenate(codes)

    def fetch(self, outputs: Tensor, pool: Ids) -> tuple[Tensor, Tensor]:
        """Return this worker's rows and then others', and the places of the `pool` among them."""
        num_local = len(self.vertices)
        local = outputs if len(outputs) == num_local else outputs[:num_local]
        pooling, pool_rows = self._fetching(pool)
        fetched = [plan.gather(local) for plan in (self._exchange, pooling) if not plan.is_empty]
        return torch.cat([local, *fetched]) if fetched else local, pool_rows

    def _fetching(self, pool: Ids) -> tuple[ExchangePlan, Tensor]:
        topology, holders, num_local = self.topology, self.outputs.holders[pool], len(self.vertices)
        peers = [rank for rank in self.outputs.ranks if rank != topology.rank]
        rows, end = self._rows[pool].astype(np.int64), num_local + self._exchange.num_halo_rows
        lent, counts = as_ids(rows[holders == topology.rank]), {}
        for peer in peers:
            slots = where(holders == peer)
            rows[slots], counts[peer] = end + np.arange(len(slots)), len(slots)
            end += len(slots)
        plan = ExchangePlan(topology, num_local, dict.fromkeys(peers, lent), counts)
        return plan, upload(rows, topology.device)


def cross_entropy(positive: Tensor, negative: Tensor, is_edge: Tensor) -> Tensor:
    """Return the sum over the logits of edges and of negatives, but for those that are edges."""
    of_negatives = functional.logsigmoid(-negative).masked_fill(is_edge, 0)
    return -(functional.logsigmoid(positive).sum() + of_negatives.sum())


class PairObjective(Objective):
    """Binary cross-entropy over the training edges and as many negatives, whose first ends are
    spread evenly over the sources."""

    def __init__(self, pairs: LocalPairs, decoder: PairDecoder, pools: Pools, seed: int) -> None:
        self._pairs, self._decoder, self._pools, self._seed = pairs, decoder, pools, seed
        self.vertices, self._num_pairs = pairs.vertices, pairs.links.train.shape[1]
        numbers, negative_rows = self._local_negatives(pairs.links.sources, pairs.vertices)
        sizes, device = (len(pairs.vertices), len(pairs.outputs.holders)), pairs.topology.device
        self._known = KnownEdges(pairs.known(), *sizes, device)
        self._numbers, self._first, self._second = (
            upload(values.astype(np.int64), device)
            for values in (numbers, np.r_[pairs.first, negative_rows], pairs.second)
        )

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        pool = self._pools.of_pairs(epoch)
        rows, pool_rows = self._pairs.fetch(outputs, pool)
        slots = keyed_hash(self._numbers, make_key(self._seed, "negatives", epoch)) % len(pool)
        second = torch.cat([self._second, pool_rows.index_select(0, slots)])
        logits = self._decoder(rows, self._first, second)
        positive, negative = logits.split([len(self._second), len(slots)])
        drawn = upload(pool.astype(np.int64), slots.device).index_select(0, slots)
        is_edge = self._known.contain(self._first[len(self._second) :], drawn)
        return cross_entropy(positive, negative, is_edge) / int(2 * self._num_pairs)

    def _local_negatives(self, sources: Ids, local: Ids) -> tuple[Array, Array]:
        """Return the numbers of the negatives that start at `local`, and the row of each.

        Of E negatives and S sources, negative i starts at source i·S // E. So source s has those
        from ceil(s·E / S) on.
        """
        places = np.searchsorted(sources, local), np.searchsorted(sources, local, "right")
        starts, stops = (-(-place * self._num_pairs // len(sources)) for place in places)
        rows = np.repeat(np.arange(len(local)), stops - starts)
        return np.arange(len(rows)) + (stops - np.cumsum(stops - starts))[rows], rows


class RankingObjective(Objective):
    """The sampled softmax of all training edges."""

    def __init__(self, pairs: LocalPairs, decoder: PairDecoder, pools: Pools) -> None:
        self._pairs, self._decoder, self._pools = pairs, decoder, pools
        self.vertices, device = pairs.vertices, pairs.topology.device
        sources, numbers = np.unique(pairs.first, return_inverse=True)
        rows, vertices = np.divmod(np.sort(pairs.known()), len(pairs.outputs.holders))
        is_used = np.isin(rows, sources)
        known = as_ids(np.searchsorted(sources, rows[is_used])), as_ids(vertices[is_used])
        self._softmax = Softmax(numbers, known, device, decoder.numbers_at_once)
        self._sources, self._first, self._second = (
            upload(rows.astype(np.int64), device) for rows in (sources, pairs.first, pairs.second)
        )

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        pool, log_weights = self._pools.of_softmax(epoch)
        rows, pool_rows = self._pairs.fetch(outputs, pool)
        scores = self._decoder(rows, self._first, self._second)
        picked = rows.index_select(0, torch.cat([self._sources, pool_rows])).to(scores.dtype)
        of_sources, of_pool = picked.split([len(self._sources), len(pool)])
        total = self._softmax.total(scores, of_sources, of_pool, pool, log_weights)
        return total / int(self._pairs.links.train.shape[1])
