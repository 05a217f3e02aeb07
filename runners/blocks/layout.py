"""Building a worker's blocks, from the targets inward.

Each layer's input rows are its output rows followed by whatever else this worker must compute
for itself or for a peer. Rows are therefore ordered by hop distance from the targets, every
layer's rows are a prefix of the layer below, and a row that no target needs is neither computed
nor sent. This is one-hop graph masking.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runners.base.mapped import release_pages
from runners.blocks.block import Block, HaloBlock, Rows
from runners.blocks.typed_edges import TypedEdges
from runners.comm.exchange import ExchangePlan
from runners.comm.topology import Topology
from runners.compiling.jit import IDS, OUTPUT_IDS, compiled
from runners.datasets.loaded import View
from runners.graph.csr import Ids, Neighbours
from runners.graph.ordering import clustered
from runners.kernels.adjacency import Adjacency

_ABSENT = -1
_MIN_CLUSTERED = 4096  # Fewer rows fit in a processor's cache in any order.


@dataclass(frozen=True)
class LayerRule:
    """How one convolution finds its inputs. Consecutive equal rules may share a block."""

    neighbours: Neighbours
    within_server: bool
    """Whether the server computes other servers' rows itself, instead of fetching them."""
    sends_raw_rows: bool = False


@dataclass(frozen=True)
class Layout:
    blocks: Sequence[Block]
    """One block per layer, the input layer first."""
    input_ids: Ids


def arranged(view: View, vertices: Ids) -> Ids:
    """Return the distinct `vertices` in the order in which their rows should lie in memory."""
    vertices = np.sort(vertices)
    if len(vertices) < _MIN_CLUSTERED:
        return vertices
    order = view.derived("order", vertices, None, lambda: clustered(view.graph, vertices))
    release_pages(view.graph.indices)
    return order


def holders_among(vertices: Ids, owners: Ids, ranks: range) -> Ids:
    """Return each vertex's holder: its owner if that is among `ranks`, else one chosen by id."""
    is_foreign = (owners < ranks.start) | (owners >= ranks.stop)
    return np.where(is_foreign, ranks.start + vertices % len(ranks), owners)


class LayoutBuilder:
    def __init__(self, view: View, topology: Topology, messenger: Topology | None = None) -> None:
        """The blocks exchange rows over `topology`. A background thread that builds them passes its
        own topology as `messenger`, over which the ranks agree on those rows."""
        self._view, self._topology, self._messenger = view, topology, messenger or topology
        self._column_of = np.full(view.graph.num_vertices, _ABSENT, dtype=np.int32)

    def holders(self, vertices: Ids, within_server: bool) -> Ids:
        """Return the rank that holds each vertex's row."""
        owners = self._view.owners[vertices]
        if not within_server:
            return owners
        return holders_among(vertices, owners, self._topology.server_ranks)

    def build(
        self, targets: Ids, rules: Sequence[LayerRule], num_counted: int | None = None
    ) -> Layout:
        """Build the blocks that compute this worker's `targets`, one per rule, input layer first.

        Batch norm counts the first `num_counted` of them, by default all.
        Collective: over the server when all rules stay within it, else over the cluster.
        """
        topology = self._topology
        num_counted = len(targets) if num_counted is None else num_counted
        ids = targets
        rows = Rows.of(targets, num_counted, topology)
        blocks: list[Block] = []
        settled_rule = None
        for rule in reversed(rules):
            if rule == settled_rule:  # The layer above added no row, so this one is the same.
                blocks.append(blocks[-1])
                continue
            ranks = topology.server_ranks if rule.within_server else topology.ranks
            ids, block = self._block(ids, rows, rule, ranks)
            repeats = rules.count(rule) > 1
            if repeats and not self._messenger.any(len(ids) > len(rows), ranks):
                settled_rule = rule
            rows = block.inputs
            blocks.append(block)
        return Layout(blocks[::-1], ids)

    def _block(
        self, output_ids: Ids, outputs: Rows, rule: LayerRule, ranks: range
    ) -> tuple[Ids, Block]:
        topology, graph, column_of = self._topology, self._view.graph, self._column_of
        edges = rule.neighbours(output_ids)
        positions = edges.positions()
        weights = graph.weights_at(positions)
        column_of[output_ids] = 0
        wanted = np.sort(_claim_new(edges.sources, column_of))
        holders = self.holders(wanted, rule.within_server)
        borrowed = {peer: wanted[holders == peer] for peer in ranks}
        local = borrowed.pop(topology.rank)
        lent = self._messenger.swap_ids(borrowed, ranks)
        only_lent = [_claim_new(ids, column_of) for ids in lent.values()]
        added = np.concatenate([local, *only_lent])
        if rule.neighbours == graph.neighbours:
            added = arranged(self._view, added)
            release_pages(graph.indices)
        else:  # A sample is soon replaced, and its edges are not the graph's.
            added = np.sort(added)
        input_ids = np.concatenate([output_ids, added])

        columns = np.concatenate([input_ids, *borrowed.values()])
        column_of[columns] = np.arange(len(columns), dtype=np.int32)
        _renumber(edges.sources, column_of)
        adjacency = Adjacency(edges.indptr, edges.sources, len(columns), topology.device, weights)
        lent_rows = {peer: column_of[ids] for peer, ids in lent.items()}
        column_of[columns] = _ABSENT

        halo_counts = {peer: len(ids) for peer, ids in borrowed.items()}
        return input_ids, HaloBlock(
            inputs=Rows.of(input_ids, outputs.num_targets, topology),
            outputs=outputs,
            adjacency=adjacency,
            exchange=ExchangePlan(topology, len(input_ids), lent_rows, halo_counts),
            degrees=graph.weighted_degrees(input_ids),
            num_kept=adjacency.row_sums(),
            sends_raw_rows=rule.sends_raw_rows,
            typed_edges=TypedEdges.of(self._view, output_ids, adjacency, positions),
        )


@compiled((IDS, OUTPUT_IDS))
def _claim_new(vertices: Ids, column_of: Ids) -> Ids:
    """Return the distinct vertices that have no column yet, and give them a provisional one."""
    new = np.empty(min(len(vertices), len(column_of)), np.int32)
    count = 0
    for vertex in vertices:
        if column_of[vertex] == _ABSENT:
            column_of[vertex] = 0
            new[count] = vertex
            count += 1
    return new[:count]


@compiled((OUTPUT_IDS, IDS))
def _renumber(vertices: Ids, column_of: Ids) -> None:
    """Replace each vertex by its column. numpy would copy the edges twice, once as int64."""
    for index in range(len(vertices)):
        vertices[index] = column_of[vertices[index]]
