"""Learned embeddings: a trained row per vertex, which only the vertex's owner holds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from runners.base.keys import keyed_hash, make_key
from runners.comm.exchange import plan_exchange
from runners.comm.topology import Topology
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids, as_ids, places, where
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import new_rows, stacked
from runners.kernels.sparse_rows import Inputs
from runners.settings.spec import RunSpec

_LARGEST_INITIAL, _NUMBERS_AT_ONCE = 0.1, 1 << 18

Lookup = Callable[[Inputs], Inputs]
"""Turns some vertices' features into the model's input. Collective."""


def initial_rows(spec: RunSpec, vertices: Ids) -> Tensor:
    """Return float32 rows that depend on the seed and the vertex alone."""
    width = spec.learned_embeddings or 0
    keys = keyed_hash(np.arange(width), make_key(spec.seed, "embeddings"))
    rows, step = np.empty((len(vertices), width), np.float32), max(_NUMBERS_AT_ONCE // width, 1)
    for start in range(0, len(vertices), step):
        hashes = keyed_hash(vertices[start : start + step, None].astype(np.int64), keys)
        rows[start : start + step] = (hashes / 2**31 - 1) * _LARGEST_INITIAL
    return torch.from_numpy(rows)


def row_owners(spec: RunSpec, parts: Ids, num_workers: int) -> Ids:
    """Return the rank that holds each vertex's row. A part's replicas share its rows out."""
    if (count := spec.rules.num_replicas()) == 1:
        return parts
    replicas = keyed_hash(np.arange(len(parts)), make_key("replica")) % count
    return as_ids(parts + replicas * (num_workers // count))


def joined(spec: RunSpec, features: Inputs, rows: Tensor) -> Tensor:
    """Return the model's input: the `features`, unless they are ignored, and then `rows`."""
    if spec.ignore_features:
        return rows
    width = features.shape[1]

    def join(learned: Tensor) -> Tensor:
        both = new_rows(learned, len(learned), width + learned.shape[1])
        return torch.cat([features.to_dense(), learned.detach()], dim=1, out=both)

    return linear_map(rows, join, lambda gradient: stacked(gradient[:, width:]))


def table_view(context: Context) -> View:
    """Return the training graph, with the owners of the learned embeddings."""
    view, num_workers = context.dataset.train, len(context.topology.ranks)
    return replace(view, owners=row_owners(context.spec, view.owners, num_workers))


def new_embeddings(context: Context) -> "Embeddings | None":
    """Return this worker's share of the untrained embeddings, if the run has any."""
    if not context.spec.learned_embeddings:
        return None
    owners = table_view(context).owners
    return Embeddings(context.spec, owners, context.layout_topology, context.weight_type)


class Embeddings(nn.Module):
    """This worker's share of the table. Its gradients come back to it, and need no all-reduce."""

    def __init__(self, spec: RunSpec, owners: Ids, topology: Topology, dtype: torch.dtype) -> None:
        super().__init__()
        self._spec, self._owners, self._topology = spec, owners, topology
        self.vertices = where(owners == topology.rank)
        self.table = nn.Parameter(initial_rows(spec, self.vertices).to(topology.device, dtype))

    def lookup(self, vertices: Ids, topology: Topology) -> Lookup:
        """Plan how the rows of `vertices` are fetched to the device of `topology`. Collective."""
        owners = self._owners
        wanted = np.unique(vertices[owners[vertices] != topology.rank])
        exchange, halo = plan_exchange(
            topology, self.vertices, wanted, owners[wanted], topology.ranks
        )
        at_hand = np.concatenate([self.vertices, halo])
        selection = Adjacency(
            np.arange(len(vertices) + 1), places(at_hand, vertices), len(at_hand), topology.device
        )

        def inputs(features: Inputs) -> Tensor:
            rows = exchange.extended(self.table.to(topology.device, features.dtype))
            return joined(self._spec, features, selection @ rows)

        return inputs

    def fill(self, table: Tensor, read: Callable[[Ids], Tensor]) -> None:
        """Fill `table`, which has a row per vertex of this worker, a block at a time.

        Only rank 0 calls `read`, for the rows of some ascending vertices. Collective.
        """
        topology, width = self._topology, self.table.shape[1]
        size = max(_NUMBERS_AT_ONCE // width, 1)
        for rank in topology.ranks[1:] if topology.rank == 0 else ():
            vertices = where(self._owners == rank)
            for start in range(0, len(vertices), size):
                topology.transfer({rank: read(vertices[start : start + size]).to(table.dtype)}, {})
        rows = table.detach().view(self.table.shape)
        for start in range(0, len(rows), size):
            vertices = self.vertices[start : start + size]
            if topology.rank == 0:
                block = read(vertices)
            else:
                block = torch.empty(len(vertices), width, dtype=table.dtype)
                topology.transfer({}, {0: block})
            rows[start : start + size].copy_(block)
