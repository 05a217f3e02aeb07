"""Learned embeddings: a trained row per vertex, which only the vertex's owner holds.

In a typed graph, only the types without features have rows, unless `--learned-embeddings` is given.
"""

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
from runners.formats.schema import Schema
from runners.graph.csr import Ids, Mask, as_ids, places, where
from runners.graph.partition import NO_OWNER
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.backward import linear_map
from runners.kernels.base.host import new_rows, stacked, upload
from runners.kernels.sparse_rows import Inputs, ModelInput
from runners.models.input_widths import learned_width, type_widths
from runners.settings.spec import RunSpec
from runners.settings.tasks import EDGES

_LARGEST_INITIAL, _NUMBERS_AT_ONCE = 0.1, 1 << 18

Join = Callable[[Inputs, Tensor], ModelInput]
"""Makes the model's input of features and learned rows."""
Lookup = Callable[[Inputs], ModelInput]
"""Turns some vertices' features into the model's input. Collective."""


def initial_rows(spec: RunSpec, vertices: Ids, width: int) -> Tensor:
    """Return float32 rows that depend on the seed and the vertex alone."""
    keys = keyed_hash(np.arange(width), make_key(spec.seed, "embeddings"))
    rows, step = np.empty((len(vertices), width), np.float32), max(_NUMBERS_AT_ONCE // width, 1)
    for start in range(0, len(vertices), step):
        hashes = keyed_hash(vertices[start : start + step, None].astype(np.int64), keys)
        rows[start : start + step] = (hashes / 2**31 - 1) * _LARGEST_INITIAL
    return torch.from_numpy(rows)


def has_learned_row(spec: RunSpec, schema: Schema) -> Mask:
    """Return for each vertex of a typed graph whether it has one."""
    of_types = [bool(widths.learned) for widths in type_widths(spec, schema)]
    return np.repeat(of_types, np.diff(schema.starts))


def table_owners(spec: RunSpec, schema: Schema | None, parts: Ids, num_workers: int) -> Ids:
    """Return the rank that holds each vertex's row, if any. A part's replicas share its rows."""
    owners, count = parts, spec.rules.num_replicas()
    if count > 1:
        replicas = keyed_hash(np.arange(len(parts)), make_key("replica")) % count
        owners = as_ids(parts + replicas * (num_workers // count))
    if schema is None:
        return owners
    # A vertex that training does not see keeps its initial row, for evaluation.
    owners = np.where(parts == NO_OWNER, np.arange(len(parts)) % num_workers, owners)
    return as_ids(np.where(has_learned_row(spec, schema), owners, NO_OWNER))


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
    """Return a view whose `owners` are those of the learned rows, in the order of the vertices."""
    owners = _owners(context)
    return replace(context.dataset.train, owners=owners[owners != NO_OWNER])


def _owners(context: Context) -> Ids:
    view, num_workers = context.dataset.train, len(context.topology.ranks)
    return table_owners(context.spec, view.schema, view.owners, num_workers)


def new_embeddings(context: Context) -> "Embeddings | None":
    """Return this worker's share of the untrained embeddings, if the run has any."""
    return Embeddings(context) if learned_width(context.spec, context.dataset.schema) else None


class Embeddings(nn.Module):
    """This worker's share of the table. Its gradients come back to it, and need no all-reduce."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        spec, topology, schema = context.spec, context.layout_topology, context.dataset.schema
        self._owners, self._topology = _owners(context), topology
        self.vertices = where(self._owners == topology.rank)
        rows = initial_rows(spec, self.vertices, learned_width(spec, schema))
        self.table = nn.Parameter(rows.to(topology.device, context.weight_type))
        self.is_lazy = spec.task_rules.labels == EDGES and spec.rules.has_minibatches()
        """Whether a step touches only the rows in use, so that its cost is its batch's."""
        self.in_use = torch.empty(0, dtype=torch.int64, device=topology.device)
        """If so, the rows to which the latest backward pass added gradients."""

    def lookup(self, vertices: Ids, topology: Topology, join: Join) -> Lookup:
        """Plan how the rows of `vertices` are fetched to the device of `topology`. A vertex that
        has none gets zeros. Collective."""
        owners = self._owners
        has_row = owners[vertices] != NO_OWNER
        indptr, vertices = np.append(0, has_row.cumsum()), vertices[has_row]
        wanted = np.unique(vertices[owners[vertices] != topology.rank])
        held, used = self.vertices, None
        if self.is_lazy:
            asking = {rank: vertices[owners[vertices] == rank] for rank in topology.ranks}
            asked = topology.swap_ids(asking, topology.ranks).values()
            held = np.unique(np.concatenate([asking[topology.rank], *asked]))
            used = upload(np.searchsorted(self.vertices, held), self.table.device)
        exchange, halo = plan_exchange(topology, held, wanted, owners[wanted], topology.ranks)
        at_hand = np.concatenate([held, halo])
        selection = Adjacency(indptr, places(at_hand, vertices), len(at_hand), topology.device)

        def inputs(features: Inputs) -> ModelInput:
            local = self.table if used is None else self._rows_in_use(used)
            rows = exchange.extended(local.to(topology.device, features.dtype))
            return join(features, selection @ rows)

        return inputs

    def _rows_in_use(self, used: Tensor) -> Tensor:
        """Return a copy of these rows, whose gradient is added to theirs alone."""

        def add_gradient(rows: Tensor) -> None:
            assert self.table.grad is not None and rows.grad is not None
            self.table.grad.index_add_(0, used, rows.grad)
            self.in_use = used

        rows = self.table.detach().index_select(0, used).requires_grad_()
        rows.register_post_accumulate_grad_hook(add_gradient)
        return rows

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
