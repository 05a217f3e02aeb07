"""Building a worker's blocks on its device, for a batch that stays within the server.

The blocks are those of `runners.blocks.layout`. Each worker draws the whole server's sample, so it
knows what its peers need of it without asking them. That takes two phases, since the host must
know the sizes of what it allocates and sends: `draw` starts their download, and `build` uses them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.blocks.block import Block, HaloBlock, Rows
from runners.comm.exchange import Exchange
from runners.comm.route import Route
from runners.comm.topology import Topology
from runners.graph.csr import Ids
from runners.kernels.base.host import start_download, upload
from runners.kernels.device_sparse import DeviceMatrix
from runners.sampling.device_layers import LayerSample, LayerSampler
from runners.sampling.server_graph import ServerGraph


@dataclass(frozen=True)
class _Layer:
    sampler: LayerSampler
    sample: LayerSample
    added: Tensor
    """The mask of the server's input vertices that are no outputs."""


@dataclass(frozen=True)
class Draw:
    layers: list[_Layer]
    """From the output layer inward."""
    sizes: Callable[[], Tensor]
    """Waits for a row per layer, of the numbers that `DeviceLayout._sizes` counts."""


class DeviceLayout:
    def __init__(self, graph: ServerGraph, topology: Topology) -> None:
        self._graph, self._topology = graph, topology
        self._worker = topology.rank - topology.leader
        self._held = slice(*graph.bounds[self._worker : self._worker + 2])
        self._bounds = upload(np.array(graph.bounds), graph.device)
        is_held = np.zeros(graph.spare, bool)
        is_held[self._held] = True
        self._is_held, self._is_foreign = graph.per_vertex(is_held), graph.per_vertex(~is_held)
        self._is_peer = upload(np.arange(graph.num_workers)[:, None] != self._worker, graph.device)
        self._latest: tuple[Ids, Tensor, Tensor] | None = None

    def draw(self, is_target: Tensor, most_targets: int, samplers: Sequence[LayerSampler]) -> Draw:
        """Sample for the server's targets, with a sampler per layer, the input layer's first."""
        outputs, most_outputs, layers, sizes = is_target, most_targets, [], []
        for sampler in reversed(samplers):
            sample = sampler(outputs, most_outputs)
            inputs = sample.reads.any(0)
            layers.append(_Layer(sampler, sample, inputs & ~outputs))
            sizes.append(self._sizes(layers[-1], outputs))
            outputs = inputs
            most_outputs = min(most_outputs * sample.longest_row, self._graph.spare)
        return Draw(layers, start_download(torch.stack(sizes)))

    def build(self, draw: Draw, targets: Ids) -> list[Block]:
        """Return a block per layer, the input layer's first, for this worker's `targets`."""
        sizes, (vertices, positions) = draw.sizes().tolist(), self._numbered(targets)
        rows = Rows(self._graph.ids[vertices], len(targets), self._topology)

        blocks: list[Block] = []
        settled_sampler = None
        for layer, (num_added_in_server, *layer_sizes) in zip(draw.layers, sizes, strict=True):
            if layer.sampler is settled_sampler:  # The layer above added no row: this is the same.
                blocks.append(blocks[-1])
                continue
            block, vertices, positions = self._block(layer, layer_sizes, rows, vertices, positions)
            blocks.append(block)
            rows = block.inputs
            settled_sampler = None if num_added_in_server else layer.sampler
        return blocks[::-1]

    def _numbered(self, targets: Ids) -> tuple[Tensor, Tensor]:
        """Return the targets' numbers, and each one's row by its number. Often they stay."""
        if self._latest is None or self._latest[0] is not targets:
            positions = np.zeros(self._graph.spare, np.int64)
            positions[self._graph.numbers[targets]] = np.arange(len(targets))
            self._latest = (
                targets,
                self._graph.numbers_of(targets),
                self._graph.per_vertex(positions),
            )
        return self._latest[1:]

    def _sizes(self, layer: _Layer, outputs: Tensor) -> Tensor:
        """Count the server's added rows, and what `_block` unpacks."""
        sample, held = layer.sample, self._held
        is_row = outputs[held]
        totals = [
            layer.added[:-1].sum(),
            layer.added[held].sum(),
            (sample.lengths[held] * is_row).sum(),
            (sample.visits[held] * is_row).sum(),
        ]
        read_before = functional.pad(sample.reads[self._worker].cumsum(0), (1, 0))
        borrowed, lent = read_before[self._bounds].diff(), sample.reads[:, held].sum(1)
        return torch.cat([torch.stack(totals), borrowed, lent])

    def _block(
        self, layer: _Layer, sizes: list[int], outputs: Rows, vertices: Tensor, positions: Tensor
    ) -> tuple[Block, Tensor, Tensor]:
        """Return the block whose outputs are `vertices`, its input vertices, and their positions.

        `positions` has the row of each vertex that this worker has a row for.
        """
        graph, topology, sample = self._graph, self._topology, layer.sample
        num_added, num_entries, num_visits, *counts = sizes
        borrowed, lent = (
            dict(zip(topology.server_ranks, part, strict=True))
            for part in (counts[: graph.num_workers], counts[graph.num_workers :])
        )
        del borrowed[topology.rank], lent[topology.rank]

        is_added = layer.added & self._is_held
        inputs = torch.cat([vertices, _listed(is_added, num_added)])
        positions = _appended(positions, is_added, len(vertices))
        is_halo = sample.reads[self._worker] & self._is_foreign
        columns = _appended(positions, is_halo, len(inputs))

        edges = sample.edges(vertices, num_entries, num_visits)
        adjacency = DeviceMatrix(
            functional.pad(sample.lengths[vertices].cumsum(0), (1, 0)),
            columns[graph.matrix.indices[edges]],
            None if graph.weights is None else graph.weights[edges],
            len(inputs) + sum(borrowed.values()),
            sample.longest_row,
        )
        selection = self._selection(sample, positions, sum(lent.values()), len(inputs))
        block = HaloBlock(
            inputs=Rows(graph.ids[inputs], outputs.num_targets, topology),
            outputs=outputs,
            adjacency=adjacency,
            exchange=Exchange(Route(topology, lent, borrowed), selection),
            degrees=graph.weighted_degrees[inputs],
            num_kept=adjacency.row_sums(),
        )
        return block, inputs, positions

    def _selection(
        self, sample: LayerSample, positions: Tensor, num_lent: int, num_rows: int
    ) -> DeviceMatrix:
        """Return the matrix that picks the rows for the peers, in the order of their halos."""
        is_lent = sample.reads[:, self._held] & self._is_peer
        rows = positions[self._held][torch.nonzero_static(is_lent, size=num_lent)[:, 1]]
        indptr = torch.arange(num_lent + 1, device=rows.device)
        return DeviceMatrix(indptr, rows, None, num_rows, 1, self._graph.num_workers)


def _listed(mask: Tensor, count: int) -> Tensor:
    return torch.nonzero_static(mask, size=count).squeeze(1)


def _appended(positions: Tensor, mask: Tensor, first: int) -> Tensor:
    """Return `positions` in which the vertices of `mask` are numbered from `first` on."""
    return torch.where(mask, mask.cumsum(0) + (first - 1), positions)
