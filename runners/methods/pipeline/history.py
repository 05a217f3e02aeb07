"""Aggregating one chunk at a time, with historical rows for the chunks that have not run yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Block, Rows
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.comm.topology import Topology
from runners.graph.csr import CsrGraph, Ids, as_ids, where
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.backward import linear_map
from runners.kernels.dense import linear
from runners.kernels.sparse_rows import Inputs


@dataclass(frozen=True)
class Chunk:
    """A worker's part of a chunk. Its slots in a buffer are its own rows, then its halo's."""

    ids: Ids
    slots: slice
    exchange: ExchangePlan
    reads: Adjacency
    """The edges from all slots to the chunk's own rows."""
    is_read_by: Adjacency
    """The reversed edges, from all slots to this chunk's slots, for backward."""

    @property
    def local_slots(self) -> slice:
        return slice(self.slots.start, self.slots.start + len(self.ids))


def build_chunks(
    graph: CsrGraph,
    local_ids: Sequence[Ids],
    holders: Ids,
    chunk_of: Ids,
    topology: Topology,
    peers: range,
) -> list[Chunk]:
    """Lay out this worker's `local_ids` of each chunk. Collective over `peers`, the stage."""
    row_ids = as_ids(np.concatenate(local_ids))
    edges = graph.neighbours(row_ids)
    is_read = graph.mask(edges.sources)
    halo = where(is_read & (holders != topology.rank))
    exchanges, slot_ids = [], []
    for index, ids in enumerate(local_ids):
        wanted = halo[chunk_of[halo] == index]
        exchange, wanted = plan_exchange(topology, ids, wanted, holders[wanted], peers)
        exchanges.append(exchange)
        slot_ids.append(np.concatenate([ids, wanted]))
    bounds = np.cumsum([0, *map(len, slot_ids)]).tolist()
    slots = np.empty(graph.num_vertices, dtype=np.int32)
    slots[np.concatenate(slot_ids)] = np.arange(bounds[-1])

    # One square matrix over the slots, in which the halo's rows are empty.
    counts = np.zeros(bounds[-1], dtype=np.int64)
    counts[slots[row_ids]] = np.diff(edges.indptr)
    weights = graph.weights_at(edges.positions())
    indptr = np.concatenate([[0], np.cumsum(counts)])
    matrix = Adjacency(indptr, slots[edges.sources], bounds[-1], topology.device, weights)
    chunks = []
    for index, (start, stop) in enumerate(pairwise(bounds)):
        ids = local_ids[index]
        reads = matrix.rows(start, start + len(ids))
        is_read_by = matrix.transposed.rows(start, stop)
        chunks.append(Chunk(ids, slice(start, stop), exchanges[index], reads, is_read_by))
    return chunks


class LayerHistory:
    """One layer's inputs by slot: a live buffer, and the snapshot that each epoch starts from.

    Backward needs no inputs, as the sum is linear. It reuses the live buffer for the gradients of
    the chunks that are done, from which each earlier chunk then pulls its own. A chunk that read
    history ran before its source and is done after it, so history gets no gradient.
    """

    def __init__(self, num_slots: int, gradient_factor: float, keeps_gradients: bool) -> None:
        self._num_slots, self._factor = num_slots, gradient_factor
        self._keeps_gradients = keeps_gradients
        self._live: Tensor | None = None
        self.state: dict[str, Tensor] = {}

    def start_forward(self) -> None:
        snapshot = self.state["snapshot"]
        self._live = snapshot.clone() if self._live is None else self._live.copy_(snapshot)

    def take_snapshot(self) -> None:
        assert self._live is not None
        self.state["snapshot"] = self._live.clone()

    def start_backward(self) -> None:
        """Clear the gradients, or keep last epoch's for the chunks that have not run yet."""
        assert self._live is not None
        if not self._keeps_gradients:
            self._live.zero_()
        elif "gradients" not in self.state:
            self.state["gradients"] = torch.zeros_like(self._live)

    def forward(self, chunk: Chunk, x: Tensor) -> Tensor:
        if self._live is None:
            self._live = x.new_zeros(self._num_slots, x.shape[1])
        self._live[chunk.local_slots] = x
        if not chunk.exchange.is_empty:
            self._live[chunk.local_slots.stop : chunk.slots.stop] = chunk.exchange.gather(x)
        return chunk.reads.multiply(self._live)

    def backward(self, chunk: Chunk, gradient: Tensor) -> Tensor:
        done = self.state["gradients"] if self._keeps_gradients else self._live
        assert done is not None
        done[chunk.local_slots] = gradient
        local, halo = chunk.is_read_by.multiply(done).tensor_split([len(chunk.ids)])
        if self._factor != 1:
            done[chunk.local_slots] *= self._factor
        return local if chunk.exchange.is_empty else local + chunk.exchange.sum_to_owner(halo)


@dataclass(frozen=True)
class ChunkBlock(Block):
    chunk: Chunk
    history: LayerHistory

    def sum_neighbours(self, x: Tensor) -> Tensor:
        history, chunk = self.history, self.chunk
        return linear_map(x, partial(history.forward, chunk), partial(history.backward, chunk))

    def sum_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        """History holds rows from before the weight, so that the weight is never stale."""
        return linear(self.sum_neighbours(x.to_dense()), weight)


def chunk_blocks(
    chunk: Chunk, histories: Sequence[LayerHistory], graph: CsrGraph, topology: Topology
) -> list[ChunkBlock]:
    rows = Rows.of(chunk.ids, len(chunk.ids), topology)
    degrees = graph.weighted_degrees(chunk.ids)
    return [ChunkBlock(rows, rows, degrees, degrees, chunk, history) for history in histories]
