"""Minibatch training with matrix-based bulk sampling (Tripathy et al., MLSys 2024)."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runners.block import Block, Rows, WholeRowBlock
from runners.datasets.raw import TRAIN
from runners.graph.csr import Ids, where
from runners.kernels.adjacency import Adjacency
from runners.keys import make_key, shuffled
from runners.layout import Layout
from runners.methods.base import Batch, Method
from runners.row_blocks import RowBlocks
from runners.sampling.bulk import BulkSampler, SampledLayer


@dataclass(frozen=True)
class SampledBlock(WholeRowBlock):
    """All of a minibatch is on one worker, so nothing is exchanged."""

    def gather(self, x: Tensor) -> Tensor:
        return x


@dataclass(frozen=True)
class Minibatch:
    step: int
    targets: Ids
    layers: list[SampledLayer]
    features: Tensor
    """Shared by the minibatches of a bulk."""
    feature_rows: Ids


class BulkSampling(Method):
    """Each worker trains on a minibatch of its own per step, and samples `--bulk` of them at once.

    A thread samples and fetches the next bulk while this one is trained. It never runs ahead into
    the next epoch, so all of its work is inside the epoch that is timed.
    """

    def set_up(self) -> None:
        context = self.context
        spec, graph = context.spec, context.dataset.train.graph
        assert spec.sampler and spec.batch_size and spec.bulk and spec.replication
        self._batch_size, self._bulk = spec.batch_size, spec.bulk
        self._background = context.topology.background()
        self._blocks = RowBlocks(context, self._background, spec.replication)
        if spec.replicate_graph:
            held, rows_of = graph, lambda vertices: (graph, vertices)
        else:
            held, rows_of = self._blocks.hold_adjacency(), self._blocks.select_rows
        self.sampler = BulkSampler(rows_of, graph, spec.sampler, spec.fanouts())
        self._training = where(context.dataset.split == TRAIN)
        self.details["graph_bytes"] = held.indptr.nbytes + held.indices.nbytes
        self.details["feature_bytes"] = self._blocks.features.nbytes

    def steps(self, epoch: int) -> Iterator[Tensor]:
        topology = self.context.topology
        order = shuffled(self._training, make_key(self.context.spec.seed, "minibatches", epoch))
        per_step = self._batch_size * len(topology.ranks)
        steps = range(-(-len(order) // per_step))
        bulks = [steps[first : first + self._bulk] for first in range(0, len(steps), self._bulk)]
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(self._prepare, order, epoch, bulks[0])
            for following in (*bulks[1:], None):
                with topology.meter.span("waiting"):
                    minibatches = ahead.result()
                if following is not None:
                    ahead = thread.submit(self._prepare, order, epoch, following)
                for minibatch in minibatches:
                    with topology.meter.span("training"):
                        num_in_loss = min(per_step, len(order) - minibatch.step * per_step)
                        yield self.backward(
                            self._batch(minibatch, num_in_loss), epoch, minibatch.step
                        )
        topology.meter.absorb(self._background.meter, ("sampling", "fetching"))

    def _prepare(self, order: Ids, epoch: int, steps: range) -> list[Minibatch]:
        """In step t, rank r takes minibatch t·P + r. It may be partial, or empty."""
        topology, size = self._background, self._batch_size
        numbers = [step * len(topology.ranks) + topology.rank for step in steps]
        targets = [order[number * size : (number + 1) * size] for number in numbers]
        keys = [make_key(self.context.spec.seed, "sample", epoch, number) for number in numbers]
        with topology.meter.span("sampling"):
            sampled = self.sampler.sample(targets, keys)
        with topology.meter.span("fetching"):
            inputs = [layers[0].ids for layers in sampled]
            features, rows = self._blocks.fetch_features(np.concatenate(inputs))
        own_rows = np.split(rows, np.cumsum([len(ids) for ids in inputs[:-1]], dtype=np.int64))
        return [
            Minibatch(step, own_targets, layers, features, feature_rows)
            for step, own_targets, layers, feature_rows in zip(
                steps, targets, sampled, own_rows, strict=True
            )
        ]

    def _batch(self, minibatch: Minibatch, num_in_loss: int) -> Batch:
        context = self.context
        blocks: list[Block] = [
            self._block(layer, len(minibatch.targets)) for layer in minibatch.layers
        ]
        features = minibatch.features.index_select(0, torch.from_numpy(minibatch.feature_rows))
        layout, labels = Layout(blocks, minibatch.layers[0].ids), context.labels(minibatch.targets)
        return Batch(layout, features.to(context.topology.device), labels, num_in_loss)

    def _block(self, layer: SampledLayer, num_targets: int) -> SampledBlock:
        topology = self.context.topology
        inputs = Rows.of(layer.ids, num_targets, topology)
        outputs = Rows(inputs.ids[: len(layer.indptr) - 1], num_targets, topology)
        graph = self.context.dataset.train.graph
        weights: np.ndarray | None = None
        if graph.weights is not None:
            sources = layer.ids[layer.columns]
            weights = graph.weights_of(layer.ids[: len(outputs)], layer.indptr, sources)
        if layer.weights is not None:
            weights = layer.weights[layer.columns] * (1 if weights is None else weights)
        adjacency = Adjacency(layer.indptr, layer.columns, len(layer.ids), topology.device, weights)
        return SampledBlock(
            inputs, outputs, graph.strengths(layer.ids), adjacency.row_sums(), adjacency
        )
