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
from runners.datasets.base.raw import TRAIN
from runners.graph.csr import Ids, where
from runners.kernels.base.backward import backward_from
from runners.kernels.base.host import upload
from runners.kernels.sparse_rows import Inputs
from runners.methods.base import Method
from runners.methods.pipeline.history import LayerHistory, build_chunks, chunk_blocks
from runners.methods.pipeline.stages import stage_layers
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec
from runners.tasks.pair_loss import PairLoss


class Pipeline(Method):
    """Workers form stages × graph parts. Chunks of vertices flow through the stages in turn.

    A stage's parts have consecutive ranks, so they share a server where they can. A worker holds
    activations, and current weights, for its own stage's layers only.
    """

    def set_up(self) -> None:
        context = self.context
        spec, view, topology = context.spec, context.dataset.train, context.topology
        assert spec.stages and spec.chunks and spec.gradient_factor is not None
        num_parts = len(topology.ranks) // spec.stages
        stage, part = divmod(topology.rank, num_parts)
        self._peers = range(stage * num_parts, (stage + 1) * num_parts)
        self._previous = topology.rank - num_parts if stage > 0 else None
        self._next = topology.rank + num_parts if stage < spec.stages - 1 else None
        # Successive links between stages take turns at two lanes. In one lane, the receives that
        # a stage begins ahead would hold up its sends to the next.
        topology.open_lanes(min(spec.stages - 1, 2))
        self._lanes = {self._previous: 1 + (stage - 1) % 2, self._next: 1 + stage % 2}
        self._layers = stage_layers(self.model, view, spec.stages)[stage]
        self._own_weights = upload(self.model.flat_positions(self._layers), topology.device)

        # Within a chunk, training vertices come first, so that the loss takes a prefix.
        is_training, chunk_of = context.dataset.split == TRAIN, context.dataset.placement["chunks"]
        own = where(view.owners == part)
        own = own[np.lexsort([~is_training[own], chunk_of[own]])]
        own_ids = np.split(own, np.searchsorted(chunk_of[own], range(1, spec.chunks)))
        self._own, self._holders = own, view.owners + self._peers.start
        chunks = build_chunks(view.graph, own_ids, self._holders, chunk_of, topology, self._peers)
        num_slots, keeps = chunks[-1].slots.stop, bool(spec.historical_gradients)
        self._histories = [
            LayerHistory(num_slots, spec.gradient_factor, keeps) for _ in self._layers
        ]
        self._blocks = [chunk_blocks(c, self._histories, view.graph, topology) for c in chunks]
        self._sizes = [len(ids) for ids in own_ids]
        # Without an encoder, the first layer's history holds the features themselves.
        load = context.dense_inputs if self.model.encoder is None else context.inputs
        self._features = [load(ids) for ids in own_ids] if stage == 0 else []
        # The first stage owns the embeddings of its chunks, so their lookups move nothing.
        table = self.embeddings
        self._lookups = [table.lookup(ids[: None if stage == 0 else 0]) for ids in own_ids if table]
        self._labels = [context.labels(ids[is_training[ids]]) for ids in own_ids]
        self._num_train = int(is_training.sum())
        self.details["layers"] = [self._layers.start, self._layers.stop]
        self.details["history_rows"] = num_slots * len(self._layers)
        self._fill_history()

    def steps(self, epoch: int) -> Iterator[Tensor]:
        spec, topology = self.context.spec, self.context.topology
        order = self.chunk_order(epoch)
        noise, sends, passes = self.noise(epoch), [], []

        for history in self._histories:
            history.start_forward()
        for chunk, inputs in zip(order, self._inputs(order), strict=True):
            if isinstance(inputs, Tensor) and self._previous is not None:
                inputs.requires_grad_()
            with topology.meter.detail("forward"):
                h = self.model.run_layers(self._layers, inputs, self._blocks[chunk], noise)
            if self._next is not None:
                sends.append(self._send(self._next, h))
            passes.append((inputs, h))

        for history in self._histories:
            if (epoch + 1) % (spec.history_every or 1) == 0:
                history.take_snapshot()
            history.start_backward()
        if self._next is None:
            loss, gradients = self._loss_of(order, [h for _, h in passes], epoch)
        else:
            loss = torch.zeros((), dtype=torch.float64, device=topology.device)
            gradients = self._arrivals(self._next, order[::-1])
        for gradient in gradients:
            inputs, outputs = passes.pop()
            with topology.meter.detail("backward"):
                backward_from(outputs, gradient)
            if self._previous is not None:
                assert isinstance(inputs, Tensor) and inputs.grad is not None
                sends.append(self._send(self._previous, inputs.grad))
        for wait in sends:
            wait()
        yield loss

    def _loss_of(
        self, order: list[int], outputs: list[Tensor], epoch: int
    ) -> tuple[Tensor, Iterator[Tensor | None]]:
        """Return the last stage's loss, and the gradients of `outputs` in reverse order."""
        leaves = {c: h.detach().requires_grad_() for c, h in zip(order, outputs, strict=True)}
        with self.context.topology.meter.detail("backward"):
            rows = [leaves[chunk][: len(labels)] for chunk, labels in enumerate(self._labels)]
            loss = self.loss(torch.cat(rows), torch.cat(self._labels), self._num_train, epoch)
            loss.backward()
        return loss.detach().double(), (leaves.pop(chunk).grad for chunk in order[::-1])

    def plan_pairs(self) -> PairLoss | None:
        is_last = self._next is None
        return self.pairs_among(self._own, self._holders, self._peers) if is_last else None

    @classmethod
    def output_holders(cls, spec: RunSpec, work: Workload) -> tuple[Ids, range]:
        assert spec.stages is not None
        ranks = range(len(work.grid) - len(work.grid) // spec.stages, len(work.grid))
        return work.owners_under(spec) + ranks.start, ranks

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
        assert spec.stages and spec.chunks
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
        topology, own = self.context.topology, values[self._own_weights]
        values.zero_()
        if topology.rank == self._peers.start:
            values[self._own_weights] = own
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
        hidden, noise = list(self._inputs(order)), self.noise(-1)
        for position, layer in enumerate(self._layers):
            for _ in range(2):
                outputs = [
                    self.model.layer(layer, hidden[c], self._blocks[c][position], noise)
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

    def _inputs(self, order: list[int]) -> Iterator[Inputs]:
        arrivals = self._arrivals(self._previous, order)
        return (self._loaded(c) if h is None else h for c, h in zip(order, arrivals, strict=True))

    def _loaded(self, chunk: int) -> Inputs:
        features = self._features[chunk]
        return self._lookups[chunk](features) if self._lookups else features

    def _arrivals(self, peer: int | None, order: list[int]) -> Iterator[Tensor | None]:
        """Yield each chunk's rows from a neighbouring stage, or None at the pipeline's end.

        All receives are posted at once, so the rows travel while this worker computes.
        """
        if peer is None:
            yield from [None] * len(order)
            return
        topology, width = self.context.topology, self.model.carried_width
        nothing = torch.empty(0, width, dtype=self.context.dtype, device=topology.device)
        routes = [Route(topology, {}, {peer: self._sizes[c]}, self._lanes[peer]) for c in order]
        for wait in [route.begin(nothing) for route in routes]:
            yield wait()
