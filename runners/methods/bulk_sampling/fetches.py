"""What the 1.5D mode fetches and holds, forecast by rehearsing a few bulks without any rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runners.graph.csr import Ids, where
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.methods.bulk_sampling.packing import message_bytes
from runners.methods.bulk_sampling.row_cache import RowCache, cache_capacity
from runners.methods.bulk_sampling.targets import TargetSplitter
from runners.methods.workload import Workload
from runners.sampling.bulk import BulkSampler, SampledLayer
from runners.settings.spec import RunSpec
from runners.step.inputs import InputStore

_ID_BYTES = 4
_MAX_REHEARSING_RANKS = 8
_MAX_PROBED_BYTES = 4 << 20


@dataclass(frozen=True)
class Fetches:
    """Each array has an entry per worker."""

    num_bytes: NDArray[np.float64]
    """Requests to other servers and their answers, in the run's mean epoch. The first epoch, in
    which the cache is still empty, counts too."""
    num_held_rows: NDArray[np.float64]
    """Feature rows in the block, the cache, the bulk that trains and the one that is fetched."""


def rehearsing_rows(spec: RunSpec, work: Workload) -> list[list[GridCell]]:
    """Return the cells of some evenly spaced grid rows, which stand for the others."""
    assert spec.replication
    copies, workers = spec.replication, work.grid.workers
    num_blocks = len(work.grid) // copies
    count = min(num_blocks, max(1, _MAX_REHEARSING_RANKS // copies))
    block_of = work.owners_under(spec) if num_blocks > 1 else np.zeros_like(work.owners)
    rows = []
    for index in range(count):
        ranks = range(index * num_blocks // count, sum(workers), num_blocks)
        rows.append([GridCell(rank, workers, copies, block_of) for rank in ranks])
    return rows


def forecast_fetches(spec: RunSpec, work: Workload) -> Fetches:
    """Forecast a run with more than one block."""
    rows, message_row_bytes = rehearsing_rows(spec, work), _message_row_bytes(work)
    found = np.array([_Rehearsal(spec, work, row, message_row_bytes).run() for row in rows])
    cell = rows[0][0]
    # [blocks, 2, grid columns]. A grid row that did not rehearse gets the mean of those that did.
    table = np.tile(found.mean(0), (cell.num_blocks, 1, 1))
    table[[row[0].block for row in rows]] = found
    num_bytes = table[:, 0]
    num_held_rows = table[:, 1] + cell.block_sizes[:, None]
    return Fetches(num_bytes.T.ravel(), num_held_rows.T.ravel())


class _Rehearsal:
    """The ranks of one grid row sample as they will in the run, and count what they would fetch."""

    def __init__(
        self, spec: RunSpec, work: Workload, cells: list[GridCell], message_row_bytes: float
    ) -> None:
        assert spec.sampler
        graph, context = work.graph, work.context
        self._spec, self._work, self._cells = spec, work, cells
        self._message_row_bytes = message_row_bytes
        self._sampler = BulkSampler(lambda ids: (graph, ids), graph, spec.sampler, spec.fanouts())
        row_bytes = context.dataset.features.width * context.dtype.itemsize
        self._capacities = np.array([cache_capacity(spec, cell, row_bytes) for cell in cells])
        self._caches = [RowCache(capacity, graph) for capacity in self._capacities]
        self._last_bulks: list[Ids] = []
        self._most_rows = np.zeros(len(cells))

    def run(self) -> NDArray[np.float64]:
        """Return [2, cells]: bytes per epoch, and rows held outside the block."""
        num_epochs = max(self._spec.n_epochs, 1)
        total = self._epoch(0)
        if num_epochs > 1:
            total += (num_epochs - 1) * self._epoch(1)
        return np.array([total / num_epochs, self._capacities + self._most_rows])

    def _epoch(self, epoch: int) -> NDArray[np.float64]:
        """Rehearse the first bulk, the second, which stands for all in the middle, and the last."""
        examples = self._work.minibatch_examples
        bulks = [TargetSplitter(self._spec, cell, examples).bulks(epoch) for cell in self._cells]
        self._last_bulks = [examples.ids[:0]] * len(self._cells)
        total, last = np.zeros(len(self._cells)), len(bulks[0]) - 1
        for index in sorted({0, min(1, last), last}):
            sampled = [of_rank[index].sample(self._sampler) for of_rank in bulks]
            num_bytes = np.array([self._feature_bytes(i, steps) for i, steps in enumerate(sampled)])
            if not self._spec.replicate_graph:
                num_bytes += self._graph_bytes(sampled)
            num_alike = last - 1 if 0 < index < last else 1
            total += num_alike * num_bytes
        return total

    def _feature_bytes(self, index: int, steps: list[list[SampledLayer]]) -> float:
        cell, cache, last = self._cells[index], self._caches[index], self._last_bulks[index]
        inputs = np.concatenate([layers[0].ids for layers in steps])
        wanted, reads = np.unique(inputs, return_counts=True)
        holders = cell.holders(wanted)
        is_far = cell.is_far[holders]
        is_missing = (holders != cell.rank) & ~np.isin(wanted, np.concatenate([cache.ids, last]))
        cache.admit(wanted[is_far], reads[is_far])
        self._last_bulks[index] = wanted
        # A rank lends about as many rows as it borrows, and both have a copy while they travel.
        num_rows = len(last) + len(wanted) + 2 * is_missing.sum()
        self._most_rows[index] = max(self._most_rows[index], num_rows)
        return float((is_missing & is_far).sum() * (_ID_BYTES + self._message_row_bytes))

    def _graph_bytes(self, sampled: list[list[list[SampledLayer]]]) -> NDArray[np.float64]:
        """Return the bytes of each cell's requests for edges, in its grid row and its column."""
        cells, graph, total = self._cells, self._work.graph, np.zeros(len(self._cells))
        known = [self._work.training[:0]] * len(cells)

        def crossing(cell: GridCell, vertices: Ids, providers: Ids) -> int:
            far = vertices[cell.is_far[providers]]
            return _ID_BYTES * int((graph.degrees(far) + 1).sum())

        for layer in reversed(range(self._spec.num_convs)):
            frontiers = [
                np.unique(np.concatenate([layers[layer].row_ids for layers in steps]))
                for steps in sampled
            ]
            new = [np.setdiff1d(now, before) for now, before in zip(frontiers, known, strict=True)]
            relays = [cell.relays(ids) for cell, ids in zip(cells, new, strict=True)]
            for index, cell in enumerate(cells):
                relayed = np.unique(np.concatenate(new)[np.concatenate(relays) == cell.rank])
                total[index] += crossing(cell, new[index], relays[index])
                total[index] += crossing(cell, relayed, cell.holders(relayed))
            known = frontiers
        return total


def _message_row_bytes(work: Workload) -> float:
    """Return a feature row's mean size in a message, going by some rows that this rank has."""
    context = work.context
    rank = context.topology.rank
    row_bytes = context.dataset.features.width * context.dtype.itemsize
    parts = context.spec.rules.input_parts(range(rank, rank + 1), len(work.grid))
    held = where(np.isin(work.owners, parts))
    probed = held[:: 1 + len(held) * row_bytes // _MAX_PROBED_BYTES]
    if not len(probed):
        return row_bytes
    return message_bytes(InputStore(context).on_host(probed).to_dense()) / len(probed)
