"""Cooperative batching (Song et al., PACT 2024): a server's workers share one batch."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.base.keys import make_key, shuffled
from runners.blocks.block import HaloBlock
from runners.blocks.counts import Counts
from runners.blocks.layout import LayerRule, LayoutBuilder, Neighbours
from runners.datasets.base.raw import TRAIN
from runners.graph.csr import Ids, where
from runners.kernels.sparse_rows import Inputs, select_rows
from runners.methods.base import Batch, Method
from runners.methods.granndis.samplers import make_samplers
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec

_Place = tuple[int, int]
"""A batch's round of sampling, and its step."""


def _batches_per_epoch(spec: RunSpec, most_targets: int) -> int:
    """Return the steps of an epoch. The server with the most training vertices decides for all."""
    return spec.epoch_iter or -(-most_targets // (spec.batch_size or most_targets))


class CooperativeBatching(Method):
    """Each server splits its training vertices into batches, and samples for each.

    Every worker samples for the rows that it holds, so no row is sampled or computed twice in a
    server. Only weight gradients cross between servers.
    """

    def set_up(self) -> None:
        context = self.context
        spec, view, topology = context.spec, context.dataset.train, context.topology
        self.inside = np.isin(view.owners, topology.server_ranks)
        training = where(context.dataset.split == TRAIN)
        self._training = training[self.inside[training]]
        servers = topology.server_of[view.owners[training]]
        self._counts = np.bincount(servers, minlength=len(topology.workers))
        most = int(self._counts.max())
        self._num_steps = _batches_per_epoch(spec, most)
        if self._num_steps > most:
            raise UserError(
                f"--epoch-iter {self._num_steps} would leave empty batches: no server has more "
                f"than {most} training vertices. Choose from 1 to {most}."
            )
        if spec.norm == "batch" and self._num_steps > 1:
            raise UserError("--norm batch needs all rows in every step: use one batch per epoch.")
        # A GPU leaves the cores idle, so there a second thread samples while a batch is trained.
        has_gpu = any(topology.all_gather(topology.device.type != "cpu"))
        self._background = topology.background() if has_gpu and spec.resample_every else None
        self._builder = LayoutBuilder(view, topology, self._background)
        # Sparse rows are quicker to pick from the cache than dense ones from a preloaded matrix.
        is_preloaded = spec.resample_every != 0 and not context.has_sparse_inputs
        self._inputs = self._preload() if is_preloaded else None
        self._order = lru_cache(maxsize=1)(self._shuffle)
        self._drawn: dict[_Place, Batch] = {}
        if spec.resample_every == 0:
            self._drawn = {(0, step): self._sample(0, step) for step in range(self._num_steps)}

    def steps(self, epoch: int) -> Iterator[Tensor]:
        round_, next_round = self._round(epoch), self._round(epoch + 1)
        places = [*((round_, step) for step in range(self._num_steps)), (next_round, 0)]
        for place, following in pairwise(places):
            if place not in self._drawn:
                with self.context.topology.meter.detail("sampling"):
                    self._drawn[place] = self._sample(*place)
            with self._sampling_ahead(following):
                yield self.backward(self._drawn[place], epoch, place[1])
                if next_round != round_:
                    del self._drawn[place]

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        servers, num_steps = work.grid.server_of[work.owners], cls.schedule(spec, work).num_steps

        def first_batch(server: int) -> tuple[list[Neighbours], Ids]:
            inside = (servers == server) & (work.owners >= 0)
            order = shuffled(work.training[inside[work.training]], make_key("plan"))
            targets = np.sort(order[::num_steps])
            samplers = make_samplers(spec, work.graph, inside, targets, make_key("plan"))
            return samplers[::-1], where(inside) if spec.norm == "batch" else targets

        return work.inside_servers(first_batch)[::-1]

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        servers, every = work.grid.server_of[work.owners[work.training]], spec.resample_every
        num_steps = _batches_per_epoch(spec, int(np.bincount(servers).max()))
        draws_ahead = work.context.topology.device.type != "cpu" and bool(every)
        return Schedule(
            num_steps=num_steps,
            samplings_per_step=1 / every if every else 0,
            num_held_batches=(1 if every == 1 else num_steps) + draws_ahead,
        )

    @contextmanager
    def _sampling_ahead(self, place: _Place) -> Iterator[None]:
        """Draw a batch in a second thread during a step, and wait for it afterwards.

        An epoch thus draws the next one's first batch, and no sampling falls between two epochs,
        where it would not be timed.
        """
        background, topology = self._background, self.context.topology
        if background is None or place in self._drawn:
            yield
            return

        def draw() -> Batch:
            # The current device is per thread.
            torch.get_device_module(topology.device).set_device(topology.device)
            batch = self._sample(*place)
            for block in batch.blocks:
                assert isinstance(block, HaloBlock)
                block.prepare_backward()
            return batch

        with ThreadPoolExecutor(1) as thread:
            drawn = thread.submit(draw)
            yield
            with topology.meter.span("waiting"):
                self._drawn[place] = drawn.result()
        topology.meter.absorb(background.meter, ())

    def _round(self, epoch: int) -> int:
        every = self.context.spec.resample_every
        return epoch // every if every else 0

    def _shuffle(self, round_: int) -> Ids:
        return shuffled(self._training, make_key(self.context.spec.seed, "batches", round_))

    def _sample(self, round_: int, step: int) -> Batch:
        context, num_steps, view = self.context, self._num_steps, self.context.dataset.train
        server_targets = np.sort(self._order(round_)[step::num_steps])
        if context.spec.norm == "batch" or context.dataset.links:  # One batch has all rows.
            targets, in_loss = self.targets(every_row=True)
        else:
            targets = in_loss = server_targets[view.owners[server_targets] == context.topology.rank]
        key = make_key(context.spec.seed, "sample", round_, step)
        samplers = make_samplers(context.spec, view.graph, self.inside, server_targets, key)
        rules = [LayerRule(sampler, within_server=True) for sampler in samplers]
        layout = self._builder.build(targets, rules)
        self.details["rows_per_layer"] = [len(block.inputs) for block in layout.blocks]
        num_in_loss = sum(len(range(step, count, num_steps)) for count in self._counts)
        features = self._features(layout.input_ids)
        return Batch(layout.blocks, features, context.labels(in_loss), num_in_loss)

    def _preload(self) -> tuple[Ids, Tensor]:
        """Load every input row that a batch could need here, onto the device if they fit."""
        context = self.context
        spec, graph = context.spec, context.dataset.train.graph
        roots = self._training if spec.sampler != "eas" else where(self.inside)
        reachable = graph.closure(roots, spec.rules.reach())
        held = reachable[self._builder.holders(reachable, True) == context.topology.rank]
        size = len(held) * context.dataset.features.width * context.dtype.itemsize
        fits = size < context.memory_budget // 2
        return held, context.features(held, None if fits else torch.device("cpu"))

    def _features(self, vertices: Ids) -> Inputs:
        if self._inputs is None:
            return self.context.inputs(vertices)
        held, rows = self._inputs
        return select_rows(rows, np.searchsorted(held, vertices), self.context.topology.device)
