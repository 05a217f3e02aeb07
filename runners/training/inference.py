"""Exact outputs without training. Each worker computes its own vertices, whatever the method."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.base.scratch import using
from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids, places
from runners.kernels.base.host import lasting_rows
from runners.methods.base import Batch
from runners.methods.plain import load_piece
from runners.models.base import Model
from runners.models.layered import LayeredModel
from runners.step.inputs import InputStore
from runners.step.offload.passes import StreamedPasses
from runners.tasks.gathering import refuse_non_finite


class Inference:
    """Computes the outputs of some of this worker's `vertices` in `view`. All is collective.

    With the context's `evaluation_offload`, it goes layer by layer, in chunks.
    """

    def __init__(
        self,
        context: Context,
        model: Model,
        store: InputStore,
        view: View,
        vertices: Ids,
        ready: Batch | None = None,
    ) -> None:
        """`ready` is a batch that computes all of this worker's vertices, if there is one."""
        context = replace(context, offload=context.evaluation_offload)
        self._model, self._topology, self._offload = model, context.topology, context.offload
        self._rows: Any = slice(len(vertices))
        self._streamed: StreamedPasses | None = None
        if ready is not None:
            self._blocks, self._inputs = ready.blocks, ready.inputs
            self._rows = places(ready.blocks[-1].outputs.ids.cpu().numpy(), vertices)
        elif model.is_plain:
            local = np.concatenate([vertices, np.setdiff1d(context.owned(view), vertices)])
            piece, self._inputs = load_piece(context, model, store, view, local)
            self._blocks = [piece]
        else:
            rules = [LayerRule(view.graph.neighbours, within_server=False)] * model.num_layers
            with using(context.offload):
                layout = LayoutBuilder(view, context.layout_topology).build(vertices, rules)
                self._blocks = layout.blocks
                self._inputs = store.within(context).rows(layout.input_ids)
        if context.offload:
            assert isinstance(model, LayeredModel)
            self._streamed = StreamedPasses(context, model, self._blocks, self._inputs)

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """Return a row per vertex on the host, in float32 or better."""
        model = self._model.eval()
        outputs: Tensor = (
            self._streamed.outputs()
            if self._streamed
            else model(self._inputs.fetch(), self._blocks)
        )
        model.train()
        dtype = torch.promote_types(outputs.dtype, torch.float32)
        if self._streamed:  # Its table is needed for the next step.
            with using(self._offload):
                lasting = lasting_rows(len(outputs), outputs.shape[1], dtype, outputs.device)
            outputs = lasting.copy_(outputs)
        outputs = outputs.to("cpu", dtype)[self._rows]
        # A logit of -inf only rules its class out.
        refuse_non_finite(self._topology, outputs.amax(1).numpy())
        return outputs
