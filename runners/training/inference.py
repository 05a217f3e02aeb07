"""Exact outputs without training. Each worker computes its own vertices, whatever the method."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids, places
from runners.methods.base import Batch
from runners.methods.plain import load_piece
from runners.models.base import Model
from runners.step.inputs import InputStore
from runners.tasks.gathering import refuse_non_finite


class Inference:
    """Computes the outputs of some of this worker's `vertices` in `view`. All is collective."""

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
        self._model, self._topology = model, context.topology
        self._rows: Any = slice(len(vertices))
        if ready is not None:
            self._blocks, self._inputs = ready.blocks, ready.inputs
            self._rows = places(ready.blocks[-1].outputs.ids.cpu().numpy(), vertices)
        elif model.is_plain:
            local = np.concatenate([vertices, np.setdiff1d(context.owned(view), vertices)])
            piece, self._inputs = load_piece(context, model, store, view, local)
            self._blocks = [piece]
        else:
            rules = [LayerRule(view.graph.neighbours, within_server=False)] * model.num_layers
            layout = LayoutBuilder(view, context.topology).build(vertices, rules)
            self._blocks, self._inputs = layout.blocks, store.rows(layout.input_ids)

    @torch.no_grad()
    def outputs(self) -> Tensor:
        """Return a row per vertex on the host, in float32 or better."""
        outputs: Tensor = self._model.eval()(self._inputs.fetch(), self._blocks)
        self._model.train()
        outputs = outputs.to("cpu", torch.promote_types(outputs.dtype, torch.float32))[self._rows]
        # A logit of -inf only rules its class out.
        refuse_non_finite(self._topology, outputs.amax(1).numpy())
        return outputs
