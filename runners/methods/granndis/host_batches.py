"""Cooperative batches that the host samples and lays out."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from runners.base.keys import shuffled
from runners.blocks.block import HaloBlock
from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.graph.csr import Ids
from runners.kernels.sparse_rows import Inputs, select_rows
from runners.methods.granndis.batches import Batches, Place, Sampled, ServerShare
from runners.methods.granndis.samplers import make_samplers


class HostBatches(Batches):
    """Each worker samples for the rows that it holds, and asks its peers for the rest."""

    def __init__(self, share: ServerShare) -> None:
        """Collective."""
        self._share, context = share, share.context
        spec, topology = context.spec, context.topology
        # A GPU leaves the cores idle, so there a second thread samples while a batch is trained.
        has_gpu = any(topology.all_gather(topology.device.type != "cpu"))
        self._background = topology.background() if has_gpu and spec.resample_every else None
        self._builder = LayoutBuilder(context.dataset.train, topology, self._background)
        # Sparse rows are quicker to pick from the cache than dense ones from a preloaded matrix.
        is_preloaded = spec.resample_every != 0 and not context.has_sparse_inputs
        self._inputs = self._preload() if is_preloaded else None
        self._order = lru_cache(maxsize=1)(self._shuffle)
        self._prepared: dict[Place, Sampled] = {}

    def sample(self, place: Place) -> Sampled:
        return self._prepared.pop(place) if place in self._prepared else self._sample(place)

    @contextmanager
    def preparing(self, place: Place) -> Iterator[None]:
        """Draw the batch in a second thread during the step, and wait for it afterwards."""
        background, topology = self._background, self._share.context.topology
        if background is None:
            yield
            return

        def draw() -> Sampled:
            # The current device is per thread.
            torch.get_device_module(topology.device).set_device(topology.device)
            sampled = self._sample(place)
            for block in sampled.blocks:
                assert isinstance(block, HaloBlock)
                block.prepare_backward()
            return sampled

        with ThreadPoolExecutor(1) as thread:
            drawn = thread.submit(draw)
            yield
            with topology.meter.span("waiting"):
                self._prepared = {place: drawn.result()}
        topology.meter.absorb(background.meter, ())

    def _shuffle(self, round_: int) -> Ids:
        return shuffled(self._share.training, self._share.order_key(round_))

    def _sample(self, place: Place) -> Sampled:
        share, context = self._share, self._share.context
        view, server_targets = context.dataset.train, share.training
        if share.num_steps > 1:
            server_targets = np.sort(self._order(place.round)[place.step :: share.num_steps])
        local_targets = server_targets[view.owners[server_targets] == context.topology.rank]
        targets, in_loss = share.every_row or (local_targets, local_targets)
        key = share.sample_key(place)
        samplers = make_samplers(context.spec, view.graph, share.inside, server_targets, key)
        rules = [LayerRule(sampler, within_server=True) for sampler in samplers]
        layout = self._builder.build(targets, rules)
        return Sampled(layout.blocks, self._features(layout.input_ids), context.labels(in_loss))

    def _preload(self) -> tuple[Ids, Tensor]:
        """Load every input row that a batch could need here, onto the device if they fit."""
        context, held = self._share.context, self._share.input_vertices()
        fits = self._share.feature_bytes(held) <= context.spare_memory
        return held, context.features(held, None if fits else torch.device("cpu"))

    def _features(self, vertices: Ids) -> Inputs:
        context = self._share.context
        if self._inputs is None:
            return context.inputs(vertices)
        held, rows = self._inputs
        return select_rows(rows, np.searchsorted(held, vertices), context.topology.device)
