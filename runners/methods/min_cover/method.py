"""Exact training that sends the fewest rows between servers."""

import numpy as np

from runners.blocks import counts as c
from runners.blocks.block import Block, Rows
from runners.blocks.counts import Counts, halo_layer
from runners.blocks.layout import LayerRule, Layout, LayoutBuilder, arranged
from runners.blocks.needs import Needs
from runners.datasets.loaded import Dataset
from runners.graph.cover import Crossings
from runners.graph.csr import Ids
from runners.methods.base import Method
from runners.methods.min_cover.cover_block import cover_block
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec


class MinCover(Method):
    """The first `--flexible-hop` convolutions are preloaded. The later ones send, between any
    two servers, a minimum vertex cover of the edges that join them: rows, and partial sums. With
    `--fetch-cost`, a server computes some of those rows itself."""

    def set_up(self) -> None:
        context, num_layers = self.context, self.model.num_layers
        spec, view, topology = context.spec, context.dataset.train, context.layout_topology
        assert spec.flexible_hop is not None
        is_alone = len(topology.workers) == 1
        depth = num_layers if is_alone else spec.flexible_hop
        targets = self.targets(every_row=spec.norm == "batch")
        upper = self._cover_layout(targets, num_layers - depth)
        rules = [LayerRule(view.graph.neighbours, within_server=True)] * depth
        lower = LayoutBuilder(view, topology).build(upper.input_ids, rules, len(targets))
        layout = Layout([*lower.blocks, *upper.blocks], lower.input_ids)
        self.batch = self.whole_batch(layout)

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        assert spec.flexible_hop is not None
        num_upper, grid = spec.num_convs - spec.flexible_hop, work.grid
        if not (spec.fetch_cost and num_upper):
            return work.preloading(spec, _count_cover)
        needs = _needs(spec, work.context.dataset, grid.server_of, num_upper)
        upper = [_count_with_copies(work, needs, hop) for hop in range(num_upper)]
        samplers = [work.graph.neighbours] * spec.flexible_hop
        lower = work.inside_servers(lambda server: (samplers, needs.computed(num_upper, server)))
        return [*upper, *lower][::-1]

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        has_covers = len(work.grid.workers) > 1
        return Schedule(overlaps=has_covers, layout_bytes_per_edge=24 * has_covers)

    def _cover_layout(self, ids: Ids, num_layers: int) -> Layout:
        """Build the top layers, with rows in order of distance from the training vertices."""
        if num_layers == 0:
            return Layout([], ids)
        context = self.context
        view, topology = context.dataset.train, context.layout_topology
        local = context.owned(view)
        needs = _needs(context.spec, context.dataset, topology.server_of, num_layers)
        rows, blocks, counts = Rows.of(ids, len(ids), topology), list[Block](), []
        for hop in range(num_layers):
            if hop <= needs.last_hop:
                above, below = (
                    needs.copies(distance, topology.server) for distance in (hop, hop + 1)
                )
                copies = np.setdiff1d(below, above)
                copies = copies[needs.holders(hop, topology.server)[copies] == topology.rank]
                added = np.concatenate([local[needs.distances[local] == hop + 1], copies])
                ids = np.concatenate([ids, arranged(view, added)])
                block = cover_block(view, topology, needs, hop, ids, rows)
                rows = block.inputs
            blocks.append(block)
            counts.append(sum(block.crossing.sent.values()))
        self.details["crossing_rows"] = counts[::-1]
        return Layout(blocks[::-1], ids)


def _needs(spec: RunSpec, dataset: Dataset, server_of: Ids, num_layers: int) -> Needs:
    return Needs(dataset, server_of, num_layers, spec.norm == "batch", spec.fetch_cost)


def _count_cover(work: Workload, hop: int) -> Counts:
    return _covered(work, work.layer(Workload.halo_exchange, hop).copy(), work.needs.crossings(hop))


def _count_with_copies(work: Workload, needs: Needs, hop: int) -> Counts:
    grid, counts, num_held = work.grid, work.grid.no_counts(), np.zeros(len(work.grid), np.int64)
    for server in range(len(grid.workers)):
        holders = needs.holders(hop, server)
        counts += halo_layer(grid, work.graph.neighbours, needs.computed(hop, server), holders)[0]
        num_held += np.bincount(holders[needs.computed(hop + 1, server)], minlength=len(grid))
    counts[:, c.ROWS_IN], counts[:, c.ROUNDS_ACROSS] = num_held, counts[:, c.SENT].any()
    return _covered(work, counts, needs.crossings(hop))


def _covered(work: Workload, counts: Counts, crossings: Crossings) -> Counts:
    """Turn a halo exchange's `counts` into a cover's.

    Rows that no longer cross servers are assumed to move inside them.
    """
    received = np.bincount(crossings.receivers, minlength=len(counts))
    has_peers = np.take(work.grid.workers, work.grid.server_of) > 1
    counts[:, c.BORROWED] += has_peers * np.maximum(counts[:, c.RECEIVED] - received, 0)
    counts[:, c.SENT] = np.bincount(crossings.senders, minlength=len(counts))
    counts[:, c.RECEIVED] = received
    counts[:, c.ROUNDS_INSIDE] = has_peers * (1 + counts[:, c.ROUNDS_ACROSS])
    return np.asarray(counts)
