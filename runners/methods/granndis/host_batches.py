"""Cooperative batches that the host samples and lays out."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from runners.blocks.block import HaloBlock
from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.graph.csr import Ids
from runners.methods.granndis.batches import Batches, BatchId, Sampled, ServerShare
from runners.methods.granndis.samplers import make_samplers
from runners.sampling.hidden import HiddenEdges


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
        self._store = share.store
        # Sparse rows are quicker to pick from the cache than dense ones from a preloaded matrix.
        if spec.resample_every != 0 and not share.store.is_sparse:
            held = share.input_vertices()
            fits = len(held) * share.store.row_bytes <= context.spare_memory
            self._store = share.store.keeping(held, on_device=fits)
        self._prepared: dict[BatchId, Sampled] = {}

    def sample(self, batch_id: BatchId, targets: Ids) -> Sampled:
        return self._prepared.pop(batch_id, None) or self._sample(batch_id, targets)

    @contextmanager
    def preparing(self, batch_id: BatchId, targets: Ids) -> Iterator[None]:
        """Draw the batch in a second thread during the step, and wait for it afterwards."""
        background, topology = self._background, self._share.context.topology
        if background is None:
            yield
            return

        def draw() -> Sampled:
            # The current device is per thread.
            torch.get_device_module(topology.device).set_device(topology.device)
            sampled = self._sample(batch_id, targets)
            for block in sampled.blocks:
                assert isinstance(block, HaloBlock)
                block.prepare_backward()
            return sampled

        with ThreadPoolExecutor(1) as thread:
            drawn = thread.submit(draw)
            yield
            with topology.meter.span("waiting"):
                self._prepared = {batch_id: drawn.result()}
        topology.meter.absorb(background.meter, ())

    def _sample(self, batch_id: BatchId, targets: Ids) -> Sampled:
        share, spec, graph = (
            self._share,
            self._share.context.spec,
            self._share.context.dataset.train.graph,
        )
        roots, key = share.roots_of(batch_id), share.sample_key(batch_id)
        samplers = make_samplers(spec, graph, share.inside, roots, key)
        if share.of_task.hides_edges:
            hidden = HiddenEdges(share.of_task.hidden(share.examples_of(batch_id)))
            samplers = [hidden.from_neighbours(sampler) for sampler in samplers]
        rules = [LayerRule(sampler, within_server=True) for sampler in samplers]
        layout = self._builder.build(targets, rules)
        return Sampled(layout.blocks, self._store.features(layout.input_ids))
