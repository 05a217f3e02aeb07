"""Minibatch training with matrix-based bulk sampling (Tripathy et al., MLSys 2024)."""

from collections.abc import Iterator

import numpy as np

from runners.base.keys import make_key, shuffled
from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.methods.base import Batch, Method
from runners.methods.bulk_sampling.fetches import forecast_fetches, rehearsing_rows
from runners.methods.bulk_sampling.minibatches import (
    DeviceMinibatches,
    HostMinibatches,
    fits_on_device,
    local_cell,
)
from runners.methods.bulk_sampling.targets import Bulk, TargetSplitter
from runners.methods.workload import Schedule, Workload
from runners.models.input_widths import learned_width
from runners.sampling.bulk import BulkSampler
from runners.settings.spec import RunSpec
from runners.step.embeddings import table_owners
from runners.tasks.base import OutputRanks


class BulkSampling(Method):
    """Each step trains on a minibatch per worker, and a worker samples `--bulk` steps at once."""

    minibatches: HostMinibatches | DeviceMinibatches

    def set_up(self) -> None:
        context, ranks = self.context, self.context.topology.ranks
        examples = self.task.minibatch_examples
        on_device = fits_on_device(context, context.spec, len(ranks)) and not examples.hides_edges
        on_host = context.topology.any(not on_device, ranks)
        self.minibatches = (HostMinibatches if on_host else DeviceMinibatches)(context, self.store)
        self._splitter = TargetSplitter(context.spec, local_cell(context), examples)
        self.details["graph_bytes"] = self.minibatches.graph_bytes
        self.details["feature_bytes"] = self.minibatches.feature_bytes
        self.details["row_cache_bytes"] = self.minibatches.row_cache_bytes

    def batches(self, epoch: int) -> Iterator[Batch]:
        spec, topology = self.context.spec, self.context.topology
        assert spec.batch_size
        examples, bulks = self.task.minibatch_examples, self._splitter.bulks(epoch)
        steps = (
            step
            for bulk in bulks
            for step in zip(bulk.examples, bulk.draws, bulk.targets, strict=True)
        )
        per_step = spec.batch_size * len(topology.ranks)
        holders = np.broadcast_to(np.int32(topology.rank), len(self.context.dataset.split))
        alone = OutputRanks(holders, range(topology.rank, topology.rank + 1))
        for step, (blocks, features) in enumerate(self.minibatches.of(bulks)):
            num_in_step = min(per_step, len(examples.ids) - step * per_step)
            local, draw, targets = next(steps)
            objective = examples.objective(self.model, local, draw, num_in_step, targets, alone)
            inputs = self.store.rows(blocks[0].inputs.ids, features)
            yield Batch(blocks, inputs, objective)

    # What it tells the planner.

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        """Count a step of mean size on some workers. Each other worker is given their mean."""
        assert spec.sampler
        graph, examples = work.graph, work.minibatch_examples
        size = len(examples.ids) // (_num_steps(spec, work) * len(work.grid))
        sampler = BulkSampler(lambda ids: (graph, ids), graph, spec.sampler, spec.fanouts())
        order, found = shuffled(examples.ids, make_key("plan")), {}
        for cell, *_ in rehearsing_rows(spec, work):
            share = TargetSplitter(spec, cell, examples).share(order, 0, max(size, 1))
            (layers,) = Bulk([share], examples, seed=0, epoch=0).sample(sampler)
            found[cell.block] = [(len(a.ids), len(a.row_ids), len(a.columns)) for a in layers]
        mean = np.mean(list(found.values()), axis=0)
        blocks = (rank % cell.num_blocks for rank in range(len(work.grid)))
        sizes = [np.asarray(found.get(block, mean)) for block in blocks]
        counts = np.array([work.grid.no_counts()] * spec.num_convs)
        counts[:, :, [c.ROWS_IN, c.ROWS_OUT, c.EDGES]] = np.stack(sizes, axis=1)
        if not learned_width(spec, work.context.dataset.schema):
            return list(counts)
        # As if a minibatch's vertices were spread evenly over their owners.
        schema = work.context.dataset.schema
        owners = table_owners(spec, schema, work.owners_under(spec), len(work.grid))
        owned = np.bincount(owners[owners >= 0], minlength=len(work.grid))
        is_foreign = work.grid.server_of[:, None] != work.grid.server_of
        copies = counts[0, :, c.ROWS_IN, None] * is_foreign * owned / max(owned.sum(), 1)
        counts[0, :, c.FOREIGN], counts[0, :, c.LENT] = copies.sum(1), copies.sum(0)
        return list(counts)

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        assert spec.replication
        context, num_workers = work.context, len(work.grid)
        on_gpu = fits_on_device(context, spec, num_workers)
        on_gpu &= not work.minibatch_examples.hides_edges
        is_stored = on_gpu or context.topology.device.type == "cpu"  # Else in the host's memory.
        fetches = forecast_fetches(spec, work) if spec.replication < num_workers else None
        return Schedule(
            num_steps=_num_steps(spec, work),
            samplings_per_step=1,
            has_dense_inputs=fetches is not None,
            num_stored_rows=is_stored * (fetches.num_held_rows if fetches else len(work.owners)),
            stored_bytes=on_gpu * work.graph.indices.nbytes,
            fetched_bytes=fetches.num_bytes if fetches else None,
        )


def _num_steps(spec: RunSpec, work: Workload) -> int:
    assert spec.batch_size
    return -(-len(work.minibatch_examples.ids) // (spec.batch_size * len(work.grid)))
