"""Exact evaluation. Each worker computes only its own vertices, whatever the training method."""

import torch
from torch import Tensor

from runners.comm.topology import share
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids
from runners.layout import LayerRule, LayoutBuilder
from runners.models.base import Model


class Evaluator:
    """Computes the logits of this worker's `targets` in `view`. All calls are collective."""

    def __init__(self, context: Context, view: View, targets: Ids) -> None:
        self._context, self.targets = context, targets
        rules = [LayerRule(view.graph.neighbours, within_server=False)] * context.spec.num_convs
        self._layout = LayoutBuilder(view, context.topology).build(targets, rules)
        self._features = context.inputs(self._layout.input_ids)

    @torch.no_grad()
    def logits(self, model: Model) -> Tensor:
        model.eval()
        logits: Tensor = model(self._features, self._layout.blocks)
        model.train()
        return logits.to("cpu", torch.promote_types(logits.dtype, torch.float32))

    def accuracy(self, logits: Tensor, role: int) -> float | None:
        """Over the cluster's targets in one split; None if that split is empty."""
        dataset = self._context.dataset
        counted = dataset.split[self.targets] == role
        correct = logits.argmax(1).numpy() == dataset.labels[self.targets]
        counts = share([int(correct[counted].sum()), int(counted.sum())])
        num_correct, num_counted = map(sum, zip(*counts, strict=True))
        return num_correct / num_counted if num_counted else None
