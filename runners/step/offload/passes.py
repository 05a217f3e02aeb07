"""A layered model's forward and backward passes, for `--offload`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runners.base.scratch import using
from runners.blocks.block import Block
from runners.context import Context
from runners.kernels.base.backward import backward_from
from runners.kernels.base.host import upload
from runners.models.layered import LayeredModel
from runners.step.inputs import InputRows
from runners.step.offload.chunks import Chunks
from runners.step.offload.layer import StreamedLayer
from runners.step.offload.table import Table


def widest_row_bytes(context: Context, model: LayeredModel, index: int) -> int:
    """Return the size of the widest row that a layer reads, makes or passes on."""
    widths = [model.carried_width]
    if index == 0:
        widths.append(model.input_width)
    if index == model.num_layers - 1:
        widths.append(model.num_outputs)
    # Batch norm takes its statistics in float64.
    itemsize = 8 if context.spec.norm == "batch" else context.weight_type.itemsize
    return max(widths) * itemsize


class StreamedPasses:
    """Runs `blocks` and `inputs` that were laid out on the host. All calls are collective."""

    def __init__(
        self, context: Context, model: LayeredModel, blocks: Sequence[Block], inputs: InputRows
    ) -> None:
        assert context.offload is not None
        self._topology, self._offload = context.topology, context.offload
        self._model, self._blocks, self._inputs = model, blocks, inputs
        self._chunks = [
            Chunks(
                block, model.gathers_rows, widest_row_bytes(context, model, index), self._offload
            )
            for index, block in enumerate(blocks)
        ]
        self._features: Table | None = None
        self._layers: list[StreamedLayer] = []

    def outputs(self, dropout_key: int = 0) -> Tensor:
        """Return the model's outputs on the host. While it trains, keep what `backward` needs."""
        is_training = self._model.training
        table = self._first_table(is_training)
        for index, (block, chunks) in enumerate(zip(self._blocks, self._chunks, strict=True)):
            layer = StreamedLayer(
                self._model, index, block, chunks, dropout_key, self._topology, self._offload
            )
            is_learned = self._inputs.lookup is not None
            rows = layer.forward(table, needs_gradient=is_training and (index > 0 or is_learned))
            if is_training:
                self._layers.append(layer)
            is_last = index == len(self._blocks) - 1
            table = Table(rows, self._offload, is_reread=is_training and not is_last)
        return rows

    def forward(self, dropout_key: int) -> Tensor:
        """Return the outputs on the device, as a leaf from which `backward` goes on."""
        self._outputs = upload(self.outputs(dropout_key), self._offload.device).requires_grad_()
        return self._outputs

    def backward(self) -> None:
        """Go on through the layers, after the loss's backward pass."""
        gradient = self._outputs.grad
        pending = [torch.zeros_like(self._outputs) if gradient is None else gradient]
        del self._outputs, gradient
        while self._layers:
            if (for_inputs := self._layers.pop().backward(pending)) is not None:
                pending.append(for_inputs)
            del for_inputs
        if pending:
            with using(self._offload):
                backward_from(self._looked_up, pending.pop())
            del self._looked_up

    def _first_table(self, is_training: bool) -> Table:
        if self._inputs.lookup is None:
            self._features = self._features or Table(
                self._inputs.features, self._offload, is_training
            )
            return self._features
        with using(self._offload):
            rows = self._inputs.fetch().to_dense()
        if is_training:
            self._looked_up = rows
        return Table(rows.detach(), self._offload, is_training)
