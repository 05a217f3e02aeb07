"""Cooperative batching (Song et al., PACT 2024): a server's workers share one batch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from runners.base.errors import UserError
from runners.base.keys import make_key, shuffled
from runners.blocks.counts import Counts
from runners.graph.csr import Ids, Neighbours, as_ids, where
from runners.methods.base import Batch, Method
from runners.methods.granndis.batches import Batches, BatchId, ServerShare
from runners.methods.granndis.device_batches import DeviceBatches, bytes_on_device
from runners.methods.granndis.host_batches import HostBatches
from runners.methods.granndis.samplers import make_samplers
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec
from runners.tasks.base import Examples, Objective, OutputRanks


def _batches_per_epoch(spec: RunSpec, most_targets: int) -> int:
    """Return the steps of an epoch. The server with the most training vertices decides for all."""
    return spec.epoch_iter or -(-most_targets // (spec.batch_size or most_targets))


class CooperativeBatching(Method):
    """Each server splits its training vertices into batches, and samples for each.

    No row is computed twice in a server. Only weight gradients cross between servers.
    """

    def set_up(self) -> None:
        context = self.context
        spec, view, topology = context.spec, context.dataset.train, context.topology
        examples = self.task.minibatch_examples
        servers = topology.server_of[view.owners[examples.anchors(examples.ids)]]
        self._counts = np.bincount(servers, minlength=len(topology.workers))
        most = int(self._counts.max())
        self._num_steps = _batches_per_epoch(spec, most)
        if self._num_steps > most:
            raise UserError(
                f"--epoch-iter {self._num_steps} would leave empty batches: no server has more "
                f"than {most} training {self.task.examples_name}. Choose from 1 to {most}."
            )
        if spec.norm == "batch" and self._num_steps > 1:
            raise UserError("--norm batch needs all rows in every step: use one batch per epoch.")
        self.share = self._server_share()
        self.sampler = self._choose_sampler()
        self._deal = lru_cache(maxsize=2)(self._deal_examples)
        self._drawn: dict[BatchId, Batch] = {}
        if spec.resample_every == 0:
            batch_ids = (BatchId(0, step) for step in range(self._num_steps))
            self._drawn = {batch_id: self._sample(batch_id) for batch_id in batch_ids}
        else:
            self._objective_of(
                BatchId(0, 0)
            )  # It may take long to plan, and is often the only one.

    def batches(self, epoch: int) -> Iterator[Batch]:
        """An epoch prepares the next one's first batch, so no sampling falls between two epochs,
        where it would not be timed."""
        round_, next_round = self._round(epoch), self._round(epoch + 1)
        batch_ids = [
            *(BatchId(round_, step) for step in range(self._num_steps)),
            BatchId(next_round, 0),
        ]
        for batch_id, following in pairwise(batch_ids):
            if batch_id not in self._drawn:
                with self.context.topology.meter.detail("sampling"):
                    self._drawn[batch_id] = self._sample(batch_id)
            with self._preparing(following):
                yield self._drawn[batch_id]
                if next_round != round_:
                    del self._drawn[batch_id]

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        servers, num_steps = work.grid.server_of[work.owners], cls.schedule(spec, work).num_steps
        examples = work.minibatch_examples

        def first_batch(server: int) -> tuple[list[Neighbours], Ids]:
            inside = (servers == server) & (work.owners >= 0)
            targets = work.training[inside[work.training]]
            if num_steps > 1:
                local = examples.ids[inside[examples.anchors(examples.ids)]]
                batch = shuffled(local, make_key("plan"))[::num_steps]
                targets = examples.vertices(np.sort(batch), 0)
                inside[examples.reach(local)] = True
            samplers = make_samplers(spec, work.graph, inside, targets, make_key("plan"))
            return samplers[::-1], where(inside) if spec.norm == "batch" else targets

        return work.inside_servers(first_batch)[::-1]

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        examples, every = work.minibatch_examples, spec.resample_every
        servers = work.grid.server_of[work.owners[examples.anchors(examples.ids)]]
        num_steps = _batches_per_epoch(spec, int(np.bincount(servers).max()))
        draws_ahead = work.context.topology.device.type != "cpu" and bool(every)
        return Schedule(
            num_steps=num_steps,
            samplings_per_step=1 / every if every else 0,
            num_held_batches=(1 if every == 1 else num_steps) + draws_ahead,
        )

    def _server_share(self) -> ServerShare:
        """With one batch, the examples hang on their vertices, as under a whole-graph method."""
        context, task, is_whole = self.context, self.task, self._num_steps == 1
        examples = Examples(task, task.examples) if is_whole else task.minibatch_examples
        inside = np.isin(context.dataset.train.owners, context.topology.server_ranks)
        local = examples.ids[inside[examples.anchors(examples.ids)]]
        inside[examples.reach(local)] = True
        has_every_row = is_whole and (context.spec.norm == "batch" or task.needs_all_vertices)
        return ServerShare(
            context, self.store, inside, examples, local, self._num_steps, has_every_row
        )

    def _choose_sampler(self) -> Batches:
        """Sample on the devices if batches are drawn anew, and every server's share fits there."""
        context, topology = self.context, self.context.topology
        has_use = topology.device.type != "cpu" and context.spec.resample_every != 0
        has_use &= not self.share.of_task.hides_edges  # Only the host's samplers can.
        has_use &= context.dataset.schema is None  # Nor do the device's know relations.
        fits = has_use and bytes_on_device(self.share) <= context.spare_memory
        on_device = all(topology.all_gather(fits))
        self.details["samples_on_device"] = on_device
        return DeviceBatches(self.share) if on_device else HostBatches(self.share)

    def _round(self, epoch: int) -> int:
        every = self.context.spec.resample_every
        return epoch // every if every else 0

    def _preparing(self, batch_id: BatchId) -> AbstractContextManager[None]:
        if batch_id in self._drawn:
            return nullcontext()
        return self.sampler.preparing(batch_id, self._objective_of(batch_id)[1])

    def _sample(self, batch_id: BatchId) -> Batch:
        objective, targets = self._objective_of(batch_id)
        blocks, features = self.sampler.sample(batch_id, targets)
        self.details["rows_per_layer"] = [len(block.inputs) for block in blocks]
        return Batch(blocks, self.store.rows(blocks[0].inputs.ids, features), objective)

    def _objective_of(self, batch_id: BatchId) -> tuple[Objective, Ids]:
        """Return this worker's objective in a batch, and the vertices that it computes for it."""
        return self._deal(batch_id if self._num_steps > 1 else BatchId(0, 0))

    def _deal_examples(self, batch_id: BatchId) -> tuple[Objective, Ids]:
        if self.share.has_every_row:
            return self.whole_objective, self.targets(every_row=True)
        share, rank = self.share, self.context.topology.rank
        examples, roots = share.examples_of(batch_id), share.roots_of(batch_id)
        local = examples[share.holders(share.of_task.anchors(examples)) == rank]
        held = roots[share.holders(roots) == rank]
        num_in_step = sum(
            len(range(batch_id.step, count, self._num_steps)) for count in self._counts
        )
        objective = share.of_task.objective(
            self.model,
            local,
            share.sample_key(batch_id),
            num_in_step,
            held,
            self._outputs_in_server,
        )
        return objective, objective.vertices

    @cached_property
    def _outputs_in_server(self) -> OutputRanks:
        everyone = as_ids(np.arange(len(self.share.inside)))
        return OutputRanks(self.share.holders(everyone), self.context.topology.server_ranks)
