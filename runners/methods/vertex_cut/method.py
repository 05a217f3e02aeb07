"""Vertex cuts with masters and mirrors, from DeepGalois (Hoang et al., GNNSys 2021)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from runners.blocks import counts as c
from runners.blocks.block import Block, Rows
from runners.blocks.counts import Counts
from runners.blocks.layout import Layout
from runners.comm.exchange import ExchangePlan, plan_exchange
from runners.graph.csr import SELF_LOOP, Ids, as_ids
from runners.kernels.adjacency import Adjacency, from_entries
from runners.methods.base import Method
from runners.methods.vertex_cut.edge_policies import edge_blocks, local_edges, make_policy
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec


@dataclass(frozen=True)
class MirrorBlock(Block):
    """Rows are masters. Broadcast to the mirrors that are read, aggregate the local edges, and
    sum the partial results at the masters. Backward is the transpose of the same three steps."""

    adjacency: Adjacency
    """From masters and read mirrors to masters and written mirrors."""
    broadcast: ExchangePlan
    reduce: ExchangePlan

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return self.reduce.folded(self.adjacency @ self.broadcast.extended(x))


class VertexCut(Method):
    """Each edge lives on the one worker that its policy picks. Exact for every policy."""

    def set_up(self) -> None:
        context = self.context
        view, topology = context.dataset.train, context.layout_topology
        masters = self.targets(every_row=True)
        policy = make_policy(context.spec, view.graph)
        writers, readers, positions = local_edges(
            view.graph, view.owners, policy, topology.rank, len(topology.ranks)
        )
        self.details["num_edges"] = len(writers)
        self.details["num_masters"] = len(masters)
        self.details["num_proxies"] = len(np.unique(np.concatenate([masters, writers, readers])))

        # A self-loop lives with its master, under every policy.
        writers, readers = np.concatenate([masters, writers]), np.concatenate([masters, readers])
        if positions is not None:
            positions = np.concatenate([np.full(len(masters), SELF_LOOP), positions])
        reduce, rows = self._mirrors(masters, writers, "reduce")
        broadcast, columns = self._mirrors(masters, readers, "broadcast")
        shape = len(masters) + reduce.num_halo_rows, len(masters) + broadcast.num_halo_rows
        weights = view.graph.weights_at(positions)
        adjacency = from_entries(rows, columns, shape, topology.device, weights)
        master_rows = Rows.of(masters, len(masters), topology)
        degrees = view.graph.weighted_degrees(masters)
        block = MirrorBlock(
            master_rows, master_rows, degrees, degrees, adjacency, broadcast, reduce
        )
        self.details["num_partners"] = len(broadcast.partners | reduce.partners)
        self.batch = self.whole_batch(Layout([block] * self.model.num_layers, masters))

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        grid, masters, counts = work.grid, work.owners_under(spec), work.grid.no_counts()
        policy = make_policy(spec, work.graph)
        writes, reads = np.zeros((2, len(grid), len(masters)), dtype=bool)
        for s, d in edge_blocks(work.graph):
            owners = policy(s, d, masters, len(grid))
            writes[owners, s] = reads[owners, d] = True
            counts[:, c.EDGES] += np.bincount(owners, minlength=len(grid))
        for proxies, outward in ((reads, False), (writes, True)):
            before = counts[:, [c.SENT, c.BORROWED]].sum(0)
            for rank in range(len(grid)):
                grid.add_rows(counts, rank, masters[proxies[rank]], outward)
            crosses, moves = counts[:, [c.SENT, c.BORROWED]].sum(0) > before
            counts[:, c.ROUNDS_ACROSS if crosses else c.ROUNDS_INSIDE] += crosses or moves
        num_masters = np.bincount(masters[work.members], minlength=len(grid))
        counts[:, [c.ROWS_IN, c.ROWS_OUT, c.EDGES]] += num_masters[:, None]
        return [counts] * spec.num_convs

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        return Schedule(layout_bytes_per_edge=64)

    def _mirrors(self, masters: Ids, ends: Ids, phase: str) -> tuple[ExchangePlan, Ids]:
        """Return the exchange with the masters of foreign `ends`, and each end's local row."""
        owners, topology = self.context.dataset.train.owners, self.context.layout_topology
        mirrors = np.unique(ends[owners[ends] != topology.rank])
        plan, mirrors = plan_exchange(
            topology, masters, mirrors, owners[mirrors], topology.ranks, phase
        )
        self.details[f"{phase}_rows"] = len(mirrors)
        positions = np.empty(len(owners), dtype=np.int32)
        positions[np.concatenate([masters, mirrors])] = np.arange(len(masters) + len(mirrors))
        return plan, as_ids(positions[ends])
