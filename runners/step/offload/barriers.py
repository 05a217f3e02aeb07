"""The points of a layer at which rows meet. Each is resolved once, for all rows, and kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from runners.base.scratch import using
from runners.blocks.block import Block, WholeRowBlock
from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology
from runners.kernels.base.backward import backward_from, linear_map
from runners.kernels.base.host import upload
from runners.kernels.streaming import Offload
from runners.step.offload.chunks import Chunk, Kind
from runners.step.offload.table import Table, Total

Collect = Callable[[Chunk, Tensor], None]


class Barrier(ABC):
    """Forward, it `collect`s the chunks' operands, and `resolve`s them. Backward, it collects the
    gradients of the chunks' shares of the result, and `reverse`s. Those two are collective."""

    is_of_input = False
    """Whether the operand is the layer's input as it is, so that no pass needs to compute it."""
    has_gradient = True
    """Whether the operand depends on anything that is trained."""

    @abstractmethod
    def collect(self, chunk: Chunk, operand: Tensor) -> None: ...

    @abstractmethod
    def resolve(self, operand: Tensor | None = None) -> None:
        """`operand` is given if it `is_of_input`."""

    @abstractmethod
    def share(self, chunk: Chunk) -> Tensor:
        """Return the part of the result that `chunk` reads, on the device."""

    @abstractmethod
    def collect_gradient(self, chunk: Chunk, gradient: Tensor) -> None: ...

    @abstractmethod
    def reverse(self) -> Tensor:
        """Return the operand's gradient, and let go of the result."""


class Moments(Barrier):
    """Batch norm's sums, which are small enough to stay on the device."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._collected: Tensor | None = None

    def collect(self, chunk: Chunk, operand: Tensor) -> None:
        self._collected = operand if self._collected is None else self._collected + operand

    def resolve(self, operand: Tensor | None = None) -> None:
        self._result = self.reverse()

    def share(self, chunk: Chunk) -> Tensor:
        return self._result

    def collect_gradient(self, chunk: Chunk, gradient: Tensor) -> None:
        self.collect(chunk, gradient)

    def reverse(self) -> Tensor:
        local, self._collected = self._collected, None
        assert local is not None
        return differentiable_sum(local.detach(), self._topology)


class Neighbours(Barrier):
    """A sum over neighbours, by the method's own block, with its one exchange."""

    def __init__(self, block: Block, offload: Offload, is_training: bool) -> None:
        self._block, self._offload, self._is_training = block, offload, is_training
        self._operand = Total(len(block.inputs), offload)
        self._returned: list[Tensor] = []

    def collect(self, chunk: Chunk, operand: Tensor) -> None:
        self._operand.add(chunk.inputs, operand)

    def resolve(self, operand: Tensor | None = None) -> None:
        rows = self._operand.finish() if operand is None else operand
        with using(self._offload), torch.set_grad_enabled(self._is_training and self.has_gradient):
            # A leaf would be kept until backward, which needs only the way back to it.
            anchor = torch.zeros((), requires_grad=True)
            catch = partial(_caught, self._returned)
            self._root = self._combined(linear_map(anchor, lambda _: rows.detach(), catch))
        self._result = Table(self._root.detach(), self._offload, self._is_reread)
        self._gradient = Total(len(self._root), self._offload)

    def share(self, chunk: Chunk) -> Tensor:
        return self._result.read(chunk.outputs).to_dense()

    def collect_gradient(self, chunk: Chunk, gradient: Tensor) -> None:
        if chunk.outputs or not chunk.inputs:
            self._gradient.add(chunk.outputs, gradient)

    def reverse(self) -> Tensor:
        pending = [self._gradient.finish()]
        root = linear_map(self._root, lambda x: x.new_zeros(()), lambda _: pending.pop())
        del self._root, self._result
        with using(self._offload):
            backward_from(root, None)
        return self._returned.pop()

    @property
    def _is_reread(self) -> bool:
        return self._is_training

    def _combined(self, rows: Tensor) -> Tensor:
        return self._block.sum_neighbours(rows)


class GatheredNeighbours(Neighbours):
    """The rows with their halo, of which each chunk takes those that its edges name."""

    _is_reread = False

    def share(self, chunk: Chunk) -> Tensor:
        assert chunk.columns is not None
        gathered = self._result.rows.to_dense().index_select(0, chunk.columns)
        return self._offload.conveyor.fetch(partial(upload, gathered, self._offload.device))

    def collect_gradient(self, chunk: Chunk, gradient: Tensor) -> None:
        assert chunk.columns is not None
        self._gradient.add_at(chunk.columns, gradient)

    def _combined(self, rows: Tensor) -> Tensor:
        assert isinstance(self._block, WholeRowBlock)
        return self._block.gather(rows)


def new_barrier(
    kind: Kind, block: Block, topology: Topology, offload: Offload, is_training: bool
) -> Barrier:
    if kind is Kind.MOMENTS:
        return Moments(topology)
    return (Neighbours if kind is Kind.SUM else GatheredNeighbours)(block, offload, is_training)


def _caught(returned: list[Tensor], gradient: Tensor) -> Tensor:
    returned.append(gradient)
    return torch.zeros(())
