"""A rank's block of the features, and the rows of other blocks that its bulks read."""

import numpy as np
import torch
from torch import Tensor

from runners.comm.topology import Topology
from runners.context import Context
from runners.graph.csr import Ids, as_ids
from runners.kernels.sparse_rows import Inputs
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.methods.bulk_sampling.packing import as_bytes, pack, unpack
from runners.methods.bulk_sampling.row_cache import RowCache, cache_capacity
from runners.step.inputs import InputStore


class FeatureRows:
    """A bulk fetches a row only if it is in neither the block, the cache nor the bulk before."""

    def __init__(
        self, context: Context, store: InputStore, topology: Topology, cell: GridCell
    ) -> None:
        self._topology, self._cell, self._held = topology, cell, cell.held()
        self.block = store.on_host(self._held, dense=cell.num_blocks > 1)
        width, capacity = (
            context.dataset.features.width,
            cache_capacity(context.spec, cell, store.row_bytes),
        )
        self._cache = RowCache(capacity, context.dataset.train.graph)
        self.cached = torch.empty(capacity, width, dtype=context.dtype)
        self._last_bulk: list[tuple[Ids, Tensor]] = []

    def fetch(self, vertices: Ids) -> tuple[Inputs, Ids]:
        """Return a matrix with the features of `vertices`, and each one's row in it. Collective."""
        cell = self._cell
        if cell.num_blocks == 1:
            return self.block, as_ids(np.searchsorted(self._held, vertices))
        wanted, rows, reads = np.unique(vertices, return_inverse=True, return_counts=True)
        features = self.cached.new_empty(len(wanted), self.cached.shape[1])
        missing, local = np.arange(len(wanted)), (self._held, self.block.to_dense())
        for ids, source in (local, (self._cache.ids, self.cached), *self._last_bulk):
            _, found, places = np.intersect1d(
                wanted[missing], ids, assume_unique=True, return_indices=True
            )
            _put(features, missing[found], _take(source, places))
            missing = np.delete(missing, found)
        self._fetch_into(features, missing, wanted[missing])
        far = np.flatnonzero(cell.is_far[cell.holders(wanted)])
        slots, admitted = self._cache.admit(wanted[far], reads[far])
        _put(self.cached, slots, _take(features, far[admitted]))
        # These rows stay in memory anyway, for training, while the next bulk is fetched.
        self._last_bulk = [(wanted, features)]
        return features, as_ids(rows)

    def end_epoch(self) -> None:
        """Let go of the last bulk's rows. Only the block and the cache outlast an epoch."""
        self._last_bulk = []

    def _fetch_into(self, features: Tensor, rows: np.ndarray, vertices: Ids) -> None:
        """Fill `rows` of `features` from the holders of `vertices`, and answer their requests."""
        cell, topology, block = self._cell, self._topology, self.block.to_dense()
        holders = cell.holders(vertices)
        requests = {peer: vertices[holders == peer] for peer in cell.column}
        answers = {}
        for peer, ids in topology.swap_ids(requests, cell.column).items():
            lent = _take(block, np.searchsorted(self._held, ids))
            answers[peer] = pack(lent) if cell.is_far[peer] else as_bytes(lent)
        sizes = {peer: torch.zeros(1, dtype=torch.int64) for peer in answers}
        topology.transfer(
            {peer: torch.tensor([len(answer)]) for peer, answer in answers.items()}, sizes
        )
        messages = {peer: torch.empty(int(size), dtype=torch.uint8) for peer, size in sizes.items()}
        topology.transfer(answers, messages)
        for peer, message in messages.items():
            _put(features, rows[holders == peer], unpack(message, len(requests[peer]), block))


def _take(matrix: Tensor, rows: np.ndarray) -> Tensor:
    return matrix.index_select(0, torch.from_numpy(rows))


def _put(matrix: Tensor, rows: np.ndarray, values: Tensor) -> None:
    matrix.index_copy_(0, torch.from_numpy(rows), values)
