"""Activation checkpointing (Chen et al., 2016), for `--recompute`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from runners.blocks.block import Block
from runners.kernels.base.backward import backward_from
from runners.kernels.sparse_rows import ModelInput
from runners.models.layered import LayeredModel


def segments(num_layers: int, recompute: bool) -> list[range]:
    """Return the ranges of layers whose activations are held together: √L with `recompute`."""
    size = math.isqrt(num_layers) if recompute else num_layers
    return [range(max(stop - size, 0), stop) for stop in range(num_layers, 0, -size)][::-1]


class Recomputation:
    """Keeps only each segment's input. All but the last segment run twice, exchanges included."""

    def __init__(self, model: LayeredModel, blocks: Sequence[Block], dropout_key: int) -> None:
        self._model, self._blocks, self._dropout_key = model, blocks, dropout_key
        *self._lower, self._top = segments(len(blocks), recompute=True)
        self._inputs: list[ModelInput] = []

    def forward(self, inputs: ModelInput) -> Tensor:
        """Return the outputs, which have a history only through the last segment."""
        self._inputs = [inputs]
        with torch.no_grad():
            statistics = [buffer.clone() for buffer in self._model.buffers()]
            for layers in self._lower:
                self._inputs.append(self._run(layers).requires_grad_())
            for buffer, before in zip(self._model.buffers(), statistics, strict=True):
                buffer.copy_(before)  # Batch norm counts the second run only.
        return self._run(self._top)

    def backward(self) -> None:
        """Go on through the lower segments, after the loss's backward pass through the last."""
        for layers in reversed(self._lower):
            gradient = self._inputs.pop().to_dense().grad
            backward_from(self._run(layers), gradient)

    def _run(self, layers: range) -> Tensor:
        blocks = self._blocks[layers.start : layers.stop]
        return self._model.run_layers(layers, self._inputs[-1], blocks, self._dropout_key)
