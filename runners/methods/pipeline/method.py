"""Layer-level pipelining with historical embeddings, from GNNPipe (Chen et al., 2023)."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.base.keys import make_key, shuffled
from runners.blocks import counts as c
from runners.blocks.counts import Counts, halo_layer
from runners.comm.reduce import sum_over
from runners.comm.route import Route
from runners.graph.csr import Ids, where
from runners.kernels.base.backward import backward_from
from runners.kernels.base.host import upload
from runners.kernels.sparse_rows import ModelInput
from runners.methods.base import Batch, Method
from runners.methods.pipeline.history import LayerHistory, build_chunks, chunk_blocks
from runners.methods.pipeline.stages import stage_layers
from runners.methods.workload import Schedule, Workload
from runners.models.layered import LayeredModel
from runners.settings.spec import RunSpec
from runners.step.inputs import InputRows
from runners.tasks.base import Objective, OutputRanks


class _NoObjective(Objective):
    """That of a stage before the last."""

    vertices = np.empty(0, np.int32)

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        return outputs.new_zeros((), dtype=torch.float64)


class Pipeline(Method):
    """Workers form stages × graph parts. Chunks of vertices flow through the stages in turn.

    A stage's parts have consecutive ranks, so they share a server where they can. A worker holds
    activations, and current weights, for its own stage's layers only.
    """

    model: LayeredModel

    def set_up(self) -> None:
        context = self.context
        spec, view, topology = context.spec, context.dataset.train, context.topology
        assert spec.stages and spec.chunks and spec.gradient_factor is not None
        num_parts = len(topology.ranks) // spec.stages
        stage, part = divmod(topology.rank, num_parts)
        self._peers = range(stage * num_parts, (stage + 1) * num_parts)
        self._previous = topology.rank - num_parts if stage > 0 else None
        self._next = topology.rank + num_parts if stage < spec.stages - 1 else None
        # The stages' boundaries take turns at two lanes. In one lane, the receives that a stage
        # begins ahead would hold up its sends to the next.
        topology.open_lanes(min(spec.stages - 1, 2))
        self._lanes = {self._previous: 1 + (stage - 1) % 2, self._next: 1 + stage % 2}
        self._layers = stage_layers(self.model, view, spec.stages)[stage]
        self._stage_weights = upload(self.model.flat_positions(self._layers), topology.device)

        # Within a chunk, the examples come first, so that the loss takes a prefix of its rows.
        is_example = view.graph.mask(self.task.examples)
        chunk_of, local = context.dataset.placement["chunks"], where(view.owners == part)
        local = local[np.lexsort([~is_example[local], chunk_of[local]])]
        chunk_ids = np.split(local, np.searchsorted(chunk_of[local], range(1, spec.chunks)))
        holders = view.owners + self._peers.start
        chunks = build_chunks(view.graph, chunk_ids, holders, chunk_of, topology, self._peers)
        num_slots, keeps = chunks[-1].slots.stop, bool(spec.historical_gradients)
        self._histories = [
            LayerHistory(num_slots, spec.gradient_factor, keeps) for _ in self._layers
        ]
        self._blocks = [chunk_blocks(c, self._histories, view.graph, topology) for c in chunks]
        self._sizes = [len(ids) for ids in chunk_ids]
        self._num_examples = [int(is_example[ids].sum()) for ids in chunk_ids]
        # The first stage owns the embeddings of its chunks, so their lookups move nothing.
        self._first_inputs = [self._load(ids if stage == 0 else ids[:0]) for ids in chunk_ids]
        self.details["layers"] = [self._layers.start, self._layers.stop]
        self.details["history_rows"] = num_slots * len(self._layers)
        self._fill_history()

        objective: Objective = _NoObjective()
        if self._next is None:
            examples, outputs = local[is_example[local]], OutputRanks(holders, self._peers)
            objective = self.task.objective(self.model, examples, len(self.task.examples), outputs)
        # Blocks and inputs come chunk by chunk.
        self.batch = Batch([], InputRows(torch.empty(0)), objective)
        self._passes: dict[int, tuple[ModelInput, Tensor]] = {}
        """The inputs and outputs of each chunk that waits for its backward pass, in their order."""
        self._leaves: list[Tensor] = []
        self._sends: list[Callable[[], Tensor]] = []

    def batches(self, epoch: int) -> Iterator[Batch]:
        self._order = self.chunk_order(epoch)
        self._takes_snapshots = (epoch + 1) % (self.context.spec.history_every or 1) == 0
        yield self.batch

    def forward(self, batch: Batch, dropout_key: int) -> Tensor:
        """Run the chunks through this stage. Only the last stage returns any outputs."""
        topology = self.context.topology
        for history in self._histories:
            history.start_forward()
        for chunk, inputs in zip(self._order, self._inputs(self._order), strict=True):
            if isinstance(inputs, Tensor) and self._previous is not None:
                inputs.requires_grad_()
            with topology.meter.detail("chunk"):
                outputs = self.model.run_layers(
                    self._layers, inputs, self._blocks[chunk], dropout_key
                )
            if self._next is not None:
                self._sends.append(self._send(self._next, outputs))
            self._passes[chunk] = inputs, outputs
        if self._next is not None:
            return torch.empty(0, device=topology.device)
        # The loss's backward pass stops at these, since each chunk's is run by itself.
        chunks = range(len(self._sizes))
        self._leaves = [self._passes[chunk][1].detach().requires_grad_() for chunk in chunks]
        return torch.cat([self._leaves[chunk][: self._num_examples[chunk]] for chunk in chunks])

    def backward(self, loss: Tensor) -> None:
        """Run the chunks backward, the last first."""
        for history in self._histories:
            if self._takes_snapshots:
                history.take_snapshot()
            history.start_backward()
        for gradient in self._output_gradients(loss):
            _, (inputs, outputs) = self._passes.popitem()
            with self.context.topology.meter.detail("chunk"):
                backward_from(outputs, gradient)
            if self._previous is not None:
                assert isinstance(inputs, Tensor) and inputs.grad is not None
                self._sends.append(self._send(self._previous, inputs.grad))
        for wait in self._sends:
            wait()
        self._sends, self._leaves = [], []

    @classmethod
    def output_ranks(cls, spec: RunSpec, work: Workload) -> OutputRanks:
        assert spec.stages is not None
        ranks = range(len(work.grid) - len(work.grid) // spec.stages, len(work.grid))
        return OutputRanks(work.owners_under(spec) + ranks.start, ranks)

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        """Count every layer on every stage. The planner keeps each stage's own layers."""
        assert spec.stages is not None
        grid, parts = work.grid, work.owners_under(spec)
        layer = grid.no_counts()
        for first in range(0, len(grid), len(grid) // spec.stages):
            layer += halo_layer(grid, work.graph.neighbours, work.members, parts + first)[0]
        layer[:, c.ROUNDS_ACROSS] = layer[:, c.SENT] > 0
        return [layer] * spec.num_convs

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        assert spec.stages and spec.chunks and isinstance(work.model, LayeredModel)
        return Schedule(
            sends_raw_rows=True,
            stage_layers=stage_layers(work.model, work.context.dataset.train, spec.stages),
            num_chunks=spec.chunks,
            num_history_copies=2,  # The live buffer and the snapshot.
            has_dense_inputs=work.model.encoder is None,
        )

    def chunk_order(self, epoch: int) -> list[int]:
        spec, order = self.context.spec, np.arange(len(self._sizes))
        return list(
            order if spec.no_shuffle else shuffled(order, make_key(spec.seed, "chunks", epoch))
        )

    def shared_weights(self) -> tuple[range, range]:
        return self._layers, self._peers

    def complete(self, values: Tensor) -> None:
        topology, of_stage = self.context.topology, values[self._stage_weights]
        values.zero_()
        if topology.rank == self._peers.start:
            values[self._stage_weights] = of_stage
        sum_over(topology.ranks, values, topology)

    def state(self) -> dict[str, Any]:
        return {"histories": [history.state for history in self._histories]}

    def restore(self, state: dict[str, Any]) -> None:
        device = self.context.topology.device
        for history, stored in zip(self._histories, state["histories"], strict=True):
            history.state = {name: tensor.to(device) for name, tensor in stored.items()}

    @torch.no_grad()
    def _fill_history(self) -> None:
        """Fill the histories by an exact forward pass, in which each layer runs twice."""
        order = list(range(len(self._sizes)))
        hidden, dropout_key = list(self._inputs(order)), self.dropout_key(-1)
        for position, layer in enumerate(self._layers):
            for _ in range(2):
                outputs = [
                    self.model.layer(layer, hidden[c], self._blocks[c][position], dropout_key)
                    for c in order
                ]
            self._histories[position].take_snapshot()
            hidden = list(outputs)
        if self._next is not None:
            for h in outputs:
                self._send(self._next, h)()

    def _send(self, peer: int, rows: Tensor) -> Callable[[], Tensor]:
        """Start to send `rows` to a neighbouring stage. Call the result to wait."""
        return Route(self.context.topology, {peer: len(rows)}, {}, self._lanes[peer]).begin(rows)

    def _load(self, vertices: Ids) -> InputRows:
        # Without an encoder, the first layer's history holds the features themselves.
        features = self.store.features(vertices, dense=self.model.encoder is None)
        return self.store.rows(vertices, features)

    def _inputs(self, order: list[int]) -> Iterator[ModelInput]:
        if self._previous is None:
            return (self._first_inputs[chunk].fetch() for chunk in order)
        return self._arrivals(self._previous, order)

    def _output_gradients(self, loss: Tensor) -> Iterator[Tensor | None]:
        if self._next is not None:
            return self._arrivals(self._next, self._order[::-1])
        loss.backward()
        return (self._leaves[chunk].grad for chunk in self._order[::-1])

    def _arrivals(self, peer: int, order: list[int]) -> Iterator[Tensor]:
        """Yield each chunk's rows from a neighbouring stage.

        All receives are posted at once, so the rows travel while this worker computes.
        """
        topology, width = self.context.topology, self.model.carried_width
        nothing = torch.empty(0, width, dtype=self.context.dtype, device=topology.device)
        routes = [Route(topology, {}, {peer: self._sizes[c]}, self._lanes[peer]) for c in order]
        for wait in [route.begin(nothing) for route in routes]:
            yield wait()
