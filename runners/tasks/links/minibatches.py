"""Link prediction in minibatches. An example is a training pair, which its batch's blocks lack."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from runners.base.keys import keyed_hash, make_key
from runners.datasets.links.stored import Links
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.kernels.base.host import upload
from runners.models.base import Model
from runners.tasks.base import Array, Examples, Objective, OutputRanks, Task
from runners.tasks.links.decoder import PairDecoder, decoder_of
from runners.tasks.links.objective import cross_entropy
from runners.tasks.links.pools import Pools
from runners.tasks.links.softmax import Softmax
from runners.tasks.pairs import EndRows


class PairExamples(Examples):
    """For binary cross-entropy: each pair has a negative, from any source to any target."""

    are_vertices, hides_edges = False, True

    def __init__(self, task: Task, links: Links, pools: Pools) -> None:
        super().__init__(task, as_ids(np.arange(links.train.shape[1])))
        self._links, self._pools = links, pools

    def anchors(self, ids: Ids) -> Ids:
        return as_ids(self._links.train[0, ids])

    def vertices(self, ids: Ids, draw: int) -> Ids:
        return np.unique(np.c_[self.hidden(ids), self._negatives(ids, draw)])

    def reach(self, ids: Ids) -> Ids:
        return np.union1d(self._links.sources, self._links.targets)

    def hidden(self, ids: Ids) -> Ids:
        return self._links.train[:, ids]

    def objective(
        self, model: Model, ids: Ids, draw: int, num_in_step: int, held: Ids, outputs: OutputRanks
    ) -> Objective:
        topology, negatives = self._task.context.topology, self._negatives(ids, draw)
        ends = EndRows(topology, held, np.c_[self.hidden(ids), negatives], outputs)
        numbers, vertices = self._known(negatives[0])
        is_edge = np.zeros(len(ids), bool)
        is_edge[numbers[vertices == negatives[1, numbers]]] = True
        on_device = upload(is_edge, topology.device)
        return _PairsObjective(held, ends, decoder_of(model), on_device, num_in_step)

    def _negatives(self, ids: Ids, draw: int) -> Ids:
        numbers, sources = ids.astype(np.int64), self._links.sources
        first = sources[keyed_hash(numbers, make_key(draw, "sources")) % len(sources)]
        return np.stack([first, self._pools.negatives(numbers, make_key(draw, "targets"))])

    def _known(self, sources: Ids) -> tuple[Array, Ids]:
        """Return the place among `sources` and the other end of their visible edges and loops."""
        edges = self._visible.neighbours(as_ids(sources))
        return np.repeat(np.arange(len(sources)), np.diff(edges.indptr)), edges.sources

    @cached_property
    def _visible(self) -> CsrGraph:
        first, second = self._links.visible()
        return CsrGraph.from_edges(first, second, len(self._task.context.dataset.split))


class RankingExamples(PairExamples):
    """For the sampled softmax: each minibatch has a pool."""

    def vertices(self, ids: Ids, draw: int) -> Ids:
        return np.union1d(self.hidden(ids), self._pools.of_softmax(draw)[0])

    def objective(
        self, model: Model, ids: Ids, draw: int, num_in_step: int, held: Ids, outputs: OutputRanks
    ) -> Objective:
        topology, pairs = self._task.context.topology, self.hidden(ids)
        pool, log_weights = self._pools.of_softmax(draw)
        sources, numbers = np.unique(pairs[0], return_inverse=True)
        ends = EndRows(topology, held, np.concatenate([*pairs, sources, pool]), outputs)
        decoder = decoder_of(model)
        softmax = Softmax(numbers, self._known(sources), topology.device, decoder.numbers_at_once)
        return _RankingObjective(
            held, ends, decoder, len(ids), softmax, pool, log_weights, num_in_step
        )


@dataclass(frozen=True)
class _PairsObjective(Objective):
    vertices: Ids
    ends: EndRows
    """Of the edges, and then of their negatives."""
    decoder: PairDecoder
    is_edge: Tensor
    num_in_step: int

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        logits = self.decoder(self.ends.fetch(outputs), *self.ends.places)
        positive, negative = logits.tensor_split(2)
        return cross_entropy(positive, negative, self.is_edge) / (2 * self.num_in_step)


@dataclass(frozen=True)
class _RankingObjective(Objective):
    vertices: Ids
    ends: EndRows
    """The edges' sources, their targets, the distinct sources, and the pool."""
    decoder: PairDecoder
    num_edges: int
    softmax: Softmax
    pool: Ids
    log_weights: Array
    num_in_step: int

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        rows, count = self.ends.fetch(outputs), self.num_edges
        first, second, others = self.ends.places.tensor_split([count, 2 * count])
        of_sources, of_pool = rows.index_select(0, others).tensor_split([-len(self.pool)])
        scores = self.decoder(rows, first, second)
        total = self.softmax.total(scores, of_sources, of_pool, self.pool, self.log_weights)
        return total / self.num_in_step
