"""The interface of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from runners.base.keys import make_key
from runners.blocks.block import Block
from runners.blocks.counts import Counts, halo_layer
from runners.blocks.layout import Layout, arranged
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import View
from runners.graph.csr import Ids, as_ids
from runners.kernels.sparse_rows import Inputs
from runners.methods.context import Context
from runners.methods.workload import Schedule, Workload
from runners.models.base import Model
from runners.settings.spec import RunSpec
from runners.step.embeddings import Lookup
from runners.step.gradient_sync import gradient_sync
from runners.step.passes import forward_and_backward
from runners.tasks.pair_loss import PairLoss


@dataclass(frozen=True)
class Batch:
    """One worker's share of one step."""

    blocks: Sequence[Block]
    features: Inputs
    labels: Tensor
    """The labels of the first output rows, which are the ones in the loss."""
    num_in_loss: int
    """How many vertices are in this step's loss, over the whole cluster."""

    def input_ids(self) -> Ids:
        return as_ids(self.blocks[0].inputs.ids.cpu().numpy())


class Method(ABC):
    """Every rank makes the same calls in the same order, whatever its share of the graph."""

    batch: Batch
    """The one batch of every epoch. `set_up` sets it, unless the method overrides `steps`."""

    def __init__(self, context: Context, model: Model, gradients: Tensor) -> None:
        """The model's gradients are views of the flat `gradients`."""
        self.context, self.model, self.gradients = context, model, gradients
        self.details: dict[str, Any] = {}
        """Anything about this worker's share that is worth recording."""
        self.embeddings = context.new_embeddings()
        self._latest: tuple[Batch, Lookup] | None = None
        self.set_up()
        self._pair_loss = self.plan_pairs() if context.dataset.links else None
        if self.embeddings and hasattr(self, "batch"):  # Now, so that no epoch pays for it.
            self._latest = self.batch, self.embeddings.lookup(self.batch.input_ids())
        wire = context.spec.rules.gradient_rounding()
        self.sync = gradient_sync(
            model, *self.shared_weights(), context.topology, wire, context.link_bits_per_second
        )

    @abstractmethod
    def set_up(self) -> None:
        """Build this worker's blocks and load its inputs, once before training."""

    def steps(self, epoch: int) -> Iterator[Tensor]:
        """Run forward and backward once per step, and yield this worker's share of the loss.

        The trainer sums the gradients and updates the weights before it asks for the next.
        """
        yield self.backward(self.batch, epoch)

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        """Count one step's rows and edges for the planner, per layer from the input layer up.

        Unless overridden, every layer computes all vertices and fetches its halo from the owners.
        """
        layer = halo_layer(work.grid, work.graph.neighbours, work.members, work.owners)[0]
        return [layer] * spec.num_convs

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        """Tell the planner how those layers are run."""
        return Schedule()

    def shared_weights(self) -> tuple[range, range]:
        """Return the layers that this worker trains, and the ranks that train them too."""
        return range(self.model.num_layers), self.context.topology.ranks

    def sum_gradients(self) -> None:
        """Sum the flat gradients over the workers that share the weights."""
        self.sync.finish()

    def complete(self, values: Tensor) -> None:  # noqa: B027
        """If each worker updates only some weights, fill in the others' entries of `values`."""

    def state(self) -> dict[str, Any]:
        """Return what this worker needs to resume, beyond the weights and the epoch."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Continue from a checkpoint's `state`."""

    def whole_batch_of(self, view: View) -> Batch | None:
        """Return a batch that computes all of this worker's vertices in `view`, for evaluation."""
        return None

    def noise(self, epoch: int, step: int = 0) -> int:
        """Return the key of a step's dropout masks."""
        return make_key(self.context.spec.seed, "dropout", epoch, step)

    def backward(self, batch: Batch, epoch: int, step: int = 0) -> Tensor:
        """Run forward and backward on `batch`, and return this worker's share of the loss."""
        return forward_and_backward(
            self.model,
            self._inputs_of(batch),
            batch.blocks,
            self.noise(epoch, step),
            lambda outputs: self.loss(outputs, batch.labels, batch.num_in_loss, epoch),
            recompute=bool(self.context.spec.recompute),
            span=self.context.topology.meter.detail,
        )

    def loss(self, outputs: Tensor, labels: Tensor, num_in_loss: int, epoch: int) -> Tensor:
        """Return this worker's share of the loss. For links it is collective."""
        if self._pair_loss is None:
            return self.context.vertex_task.loss(outputs, labels, num_in_loss)
        assert self.model.pair_decoder is not None
        return self._pair_loss(outputs, self.model.pair_decoder, epoch)

    def plan_pairs(self) -> PairLoss | None:
        """Return the loss of link prediction, whose steps compute `targets` in their order."""
        context = self.context
        return self.pairs_among(self._in_loss, context.dataset.train.owners, context.topology.ranks)

    def pairs_among(self, own: Ids, holders: Ids, ranks: range) -> PairLoss:
        context, links = self.context, self.context.dataset.links
        assert links is not None
        return PairLoss(links, own, holders, ranks, context.topology, context.spec.seed)

    @classmethod
    def output_holders(cls, spec: RunSpec, work: Workload) -> tuple[Ids, range]:
        """Tell the planner the `holders` and the `ranks` of `plan_pairs`."""
        return work.owners_under(spec), range(len(work.grid))

    def _inputs_of(self, batch: Batch) -> Inputs:
        if self.embeddings is None:
            return batch.features
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, self.embeddings.lookup(batch.input_ids())
        return self._latest[1](batch.features)

    @cached_property
    def _in_loss(self) -> Ids:
        view = self.context.dataset.train
        return arranged(view, self.context.owned(view, TRAIN))

    def targets(self, every_row: bool) -> tuple[Ids, Ids]:
        """Return the vertices to compute, and those of them in the loss, which come first."""
        context, view, in_loss = self.context, self.context.dataset.train, self._in_loss
        if not every_row:
            return in_loss, in_loss
        others = arranged(view, np.setdiff1d(context.owned(view), in_loss))
        return np.concatenate([in_loss, others]), in_loss

    def whole_batch(self, layout: Layout, in_loss: Ids) -> Batch:
        """Return the batch of all training vertices, with its inputs loaded."""
        context = self.context
        self.details["rows_per_layer"] = [len(block.inputs) for block in layout.blocks]
        num_train = int((context.dataset.split == TRAIN).sum())
        inputs = context.inputs(layout.input_ids)
        return Batch(layout.blocks, inputs, context.labels(in_loss), num_train)
