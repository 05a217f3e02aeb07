"""One layer, forward and backward, in passes over chunks of its rows.

A layer with K barriers takes K + 1 passes each way. Pass k runs the layer's own code on each chunk
as far as barrier k, with the kept results of the barriers before it; the last one runs it to its
end. Backward takes the passes in reverse, and each computes its chunks again, which keyed dropout
makes exact. Only the layer's input and the barriers' results are kept in between.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from runners.blocks.block import Block
from runners.comm.topology import Topology
from runners.kernels.base.backward import backward_from, scalar_root
from runners.kernels.sparse_rows import Inputs
from runners.kernels.streaming import Offload
from runners.models.layered import LayeredModel
from runners.step.offload.barriers import Barrier, Moments, Neighbours, new_barrier
from runners.step.offload.chunks import Chunk, Chunks, Kind
from runners.step.offload.table import Table, Total


class _ReachedError(Exception):
    """Leaves a layer's code at the barrier where a pass ends."""


@dataclass
class _Run:
    """What one chunk has read and produced in one pass."""

    chunk: Chunk
    inputs: Inputs
    shares: list[Tensor]
    product: Tensor
    """The operand of the barrier at which it ended, or else the layer's output."""
    kind: Kind | None = None


class StreamedLayer:
    """For one step. All calls are collective."""

    def __init__(
        self,
        model: LayeredModel,
        index: int,
        block: Block,
        chunks: Chunks,
        dropout_key: int,
        topology: Topology,
        offload: Offload,
    ) -> None:
        self._model, self._index, self._block, self._chunks = model, index, block, chunks
        self._dropout_key, self._topology, self._offload = dropout_key, topology, offload
        self._barriers: list[Barrier] = []
        self._buffers = [b for module in model.modules_of(index) for b in module.buffers()]
        self._statistics = [buffer.clone() for buffer in self._buffers]

    def forward(self, inputs: Table, needs_gradient: bool) -> Tensor:
        """Return the output rows on the host. `needs_gradient` is about the `inputs`."""
        self._inputs, self._needs_gradient = inputs, needs_gradient
        with torch.no_grad():
            while barrier := self._next_barrier():
                if barrier.is_of_input:
                    barrier.resolve(inputs.rows.to_dense())
                else:
                    for run in self._pass(len(self._barriers), self._chunks.of_inputs):
                        barrier.collect(run.chunk, run.product)
                    barrier.resolve()
                self._barriers.append(barrier)
            outputs = Total(len(self._block.outputs), self._offload)
            for run in self._pass(len(self._barriers), self._chunks.of_outputs):
                outputs.add(run.chunk.outputs, run.product)
        return outputs.finish()

    def backward(self, pending: list[Tensor]) -> Tensor | None:
        """Add to the weights' gradients, and return that of the inputs, if they need one.

        The outputs' gradient is taken out of `pending`, so that it is freed once it is used.
        """
        updated = [buffer.clone() for buffer in self._buffers]
        self._weights = self._model.parameters_of(self._index)
        self._for_weights = [torch.zeros_like(weight) for weight in self._weights]
        self._for_inputs = Total(len(self._block.inputs), self._offload)
        self._pass_back(self._chunks.of_outputs, self._reading(pending.pop()))
        while self._barriers:
            barrier = self._barriers.pop()
            if not barrier.has_gradient:
                continue
            if barrier.is_of_input:
                self._for_inputs.add_whole(barrier.reverse())
            else:
                self._pass_back(self._chunks.of_inputs, self._reading(barrier.reverse(), barrier))
        for weight, gradient in zip(self._weights, self._for_weights, strict=True):
            backward_from(weight, gradient)  # Through autograd, whose hooks start gradient sync.
        self._set_buffers(updated)
        return self._for_inputs.finish() if self._needs_gradient else None

    def _next_barrier(self) -> Barrier | None:
        """Find it by running the layer on no rows."""
        is_training = self._model.training
        with torch.set_grad_enabled(is_training):
            (run,) = self._pass(len(self._barriers), [range(0)])
        if run.kind is None:
            return None
        barrier = new_barrier(run.kind, self._block, self._topology, self._offload, is_training)
        barrier.is_of_input, barrier.has_gradient = (
            run.product is run.inputs,
            run.product.requires_grad,
        )
        return barrier

    def _reading(
        self, gradient: Tensor, barrier: Barrier | None = None
    ) -> Callable[[range], Inputs]:
        """Return what gives each chunk its part of `gradient`."""
        if isinstance(barrier, Moments):  # Every chunk adds to the same sums.
            return lambda _: gradient
        return Table(gradient, self._offload).read

    def _pass_back(self, ranges: list[range], gradient_of: Callable[[range], Inputs]) -> None:
        for run in self._pass(len(self._barriers), ranges):
            sinks: list[tuple[Tensor, Callable[[Tensor], object]]] = [
                (weight, total.add_)
                for weight, total in zip(self._weights, self._for_weights, strict=True)
            ]
            chunk = run.chunk
            if self._needs_gradient:
                sinks.append((run.inputs.to_dense(), partial(self._for_inputs.add, chunk.inputs)))
            for barrier, share in zip(self._barriers, run.shares, strict=True):
                if barrier.has_gradient:
                    sinks.append((share, partial(barrier.collect_gradient, chunk)))
            root = scalar_root(run.product, gradient_of(chunk.inputs).to_dense())
            leaves = [leaf for leaf, _ in sinks]
            gradients = torch.autograd.grad(root, leaves, allow_unused=True)
            for (_, sink), gradient in zip(sinks, gradients, strict=True):
                if gradient is not None:
                    sink(gradient)

    def _pass(self, num_passed: int, ranges: list[range]) -> Iterator[_Run]:
        """Run each range of rows past `num_passed` barriers, to the next one or to the end."""
        with_edges = any(isinstance(barrier, Neighbours) for barrier in self._barriers[:num_passed])
        for rows in self._offload.conveyor.each(ranges):
            yield self._run(rows, num_passed, with_edges)

    def _run(self, rows: range, num_passed: int, with_edges: bool) -> _Run:
        def replay(kind: Kind, operand: Callable[[], Tensor]) -> Tensor:
            if len(shares) == num_passed:
                raise _ReachedError(operand(), kind)
            barrier = self._barriers[len(shares)]
            shares.append(barrier.share(chunks[0]).detach().requires_grad_(barrier.has_gradient))
            return shares[-1]

        shares: list[Tensor] = []
        chunks = [self._chunks.chunk(rows, replay, with_edges)]
        chunk, inputs = chunks[0], self._inputs.read(rows)
        if self._needs_gradient:
            inputs = inputs.to_dense().detach().requires_grad_()
        self._set_buffers(self._statistics)  # Batch norm counts only the last run.
        try:
            product = self._model.layer(self._index, inputs, chunk.block, self._dropout_key)
            return _Run(chunk, inputs, shares, product)
        except _ReachedError as reached:
            return _Run(chunk, inputs, shares, *reached.args)
        finally:
            chunks.clear()  # The block refers to `replay`, and a cycle would hold their memory.

    def _set_buffers(self, values: list[Tensor]) -> None:
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer.copy_(value)
