"""The interface of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from runners.base.keys import make_key
from runners.base.scratch import using
from runners.blocks.counts import Counts, halo_layer
from runners.blocks.layout import Layout, arranged
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids
from runners.methods.workload import Schedule, Workload
from runners.models.base import Model
from runners.models.layered import LayeredModel
from runners.settings.spec import RunSpec
from runners.step.gradient_sync import gradient_sync
from runners.step.inputs import InputRows, InputStore
from runners.step.offload.passes import StreamedPasses
from runners.step.optimizer import gradients_added_at_once
from runners.step.recomputation import Recomputation
from runners.tasks.base import Objective, OutputRanks, Task


@dataclass(frozen=True)
class Batch:
    """One worker's share of one step."""

    blocks: Sequence[Any]
    """A `Block` per layer, the input layer's first. A plain model has one `Piece` instead."""
    inputs: InputRows
    """Of the first block's input rows."""
    objective: Objective
    """Its vertices are the last block's first output rows."""


class Method(ABC):
    """Deals a task's examples out to workers and steps, and lays out the blocks that they need.

    Every rank makes the same calls in the same order, whatever its share of the graph.
    """

    batch: Batch
    """The one batch of every epoch. `set_up` sets it, unless the method overrides `batches`."""

    def __init__(
        self, context: Context, task: Task, model: Model, store: InputStore, gradients: Tensor
    ) -> None:
        """The model's gradients are views of the flat `gradients`."""
        self.context, self.task, self.model = context, task, model
        self.store, self.gradients = store, gradients
        self.details: dict[str, Any] = {}
        """Anything about this worker's share that is worth recording."""
        self._lower_layers: Recomputation | StreamedPasses | None = None
        """What goes on with backward where the outputs' history ends."""
        with using(context.offload):
            self.set_up()
        wire = context.spec.rules.gradient_rounding()
        self.sync = gradient_sync(
            model, *self.shared_weights(), context.topology, wire, context.link_bits_per_second
        )

    @abstractmethod
    def set_up(self) -> None:
        """Build this worker's blocks and load its inputs, once before training."""

    def batches(self, epoch: int) -> Iterator[Batch]:
        """Yield a batch per step. The weights are updated before the next is asked for."""
        yield self.batch

    def forward(self, batch: Batch, dropout_key: int) -> Tensor:
        """Return the model's outputs. Its layers fetch other workers' rows through the blocks."""
        if self.context.offload:
            self._lower_layers = self._streamed
            return self._streamed.forward(dropout_key)
        inputs = batch.inputs.fetch()
        if self.context.spec.recompute and isinstance(self.model, LayeredModel):
            self._lower_layers = Recomputation(self.model, batch.blocks, dropout_key)
            return self._lower_layers.forward(inputs)
        return self.model.forward(inputs, batch.blocks, dropout_key)

    def backward(self, loss: Tensor) -> None:
        """Add this worker's share to the gradients. A fetched row's goes back to its owner."""
        with nullcontext() if loss.is_cpu else gradients_added_at_once(self.model):
            loss.backward()
            if self._lower_layers is not None:
                self._lower_layers.backward()
        self._lower_layers = None

    @cached_property
    def _streamed(self) -> StreamedPasses:
        assert isinstance(self.model, LayeredModel)
        return StreamedPasses(self.context, self.model, self.batch.blocks, self.batch.inputs)

    def sum_gradients(self) -> None:
        """Finish summing the gradients over the cluster, which backward may have begun."""
        self.sync.finish()

    def dropout_key(self, epoch: int, step: int = 0) -> int:
        return make_key(self.context.spec.seed, "dropout", epoch, step)

    def shared_weights(self) -> tuple[range, range]:
        """Return the layers that this worker trains, and the ranks that train them too."""
        return range(self.model.num_layers), self.context.topology.ranks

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

    # What a method tells the planner.

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        """Count one step's rows and edges, per layer from the input layer up.

        Unless overridden, every layer computes all vertices and fetches its halo from the owners.
        """
        layer = halo_layer(work.grid, work.graph.neighbours, work.members, work.owners)[0]
        return [layer] * spec.num_convs

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        """Say how those layers are run."""
        return Schedule()

    @classmethod
    def output_ranks(cls, spec: RunSpec, work: Workload) -> OutputRanks:
        return OutputRanks(work.owners_under(spec), range(len(work.grid)))

    # Helpers for subclasses.

    def objective(self, examples: Ids, num_in_step: int) -> Objective:
        """Return the objective of this worker's `examples`. A task that needs other workers'
        outputs too is told to fetch them from their owners."""
        outputs = OutputRanks(self.context.dataset.train.owners, self.context.topology.ranks)
        return self.task.objective(self.model, examples, num_in_step, outputs)

    @cached_property
    def whole_objective(self) -> Objective:
        """That of a step on all examples, each on the worker that owns it. Collective."""
        view, examples = self.context.dataset.train, self.task.examples
        local = examples[view.owners[examples] == self.context.topology.rank]
        return self.objective(arranged(view, local), len(examples))

    def targets(self, every_row: bool) -> Ids:
        """Return the vertices of `whole_objective`; with `every_row`, then all other owned ones."""
        view, needed = self.context.dataset.train, self.whole_objective.vertices
        if not every_row:
            return needed
        others = arranged(view, np.setdiff1d(self.context.owned(view), needed))
        return np.concatenate([needed, others])

    def whole_batch(self, layout: Layout) -> Batch:
        """Return the batch of all examples, for a layout whose outputs are `targets`."""
        self.details["rows_per_layer"] = [len(block.inputs) for block in layout.blocks]
        return Batch(layout.blocks, self.store.rows(layout.input_ids), self.whole_objective)
