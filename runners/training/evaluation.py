"""Exact evaluation. Each worker computes only its own vertices, whatever the training method."""

import zlib
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.comm.topology import Topology
from runners.datasets.base.raw import TEST
from runners.datasets.loaded import View
from runners.formats.records import RunFiles
from runners.graph.csr import as_ids, places
from runners.methods.base import Batch
from runners.methods.context import Context
from runners.methods.plain import load_piece
from runners.models.base import Model
from runners.step.embeddings import Embeddings
from runners.tasks.base import Scores
from runners.training.outputs import write_predictions


class Evaluator(ABC):
    """Computes the outputs of this worker's vertices in `view`. All calls are collective."""

    def __init__(
        self,
        context: Context,
        model: Model,
        embeddings: Embeddings | None,
        view: View,
        role: int | None = None,
        ready: Batch | None = None,
    ) -> None:
        """With a `role`, it computes only what the scores of that split need.

        `ready` is a batch that computes all of this worker's vertices, if there is one.
        """
        self.targets = targets = context.owned(view, None if context.dataset.links else role)
        self._context, self._model, self._view = context, model, view
        self._rows: Any = slice(len(targets))
        if ready is not None:
            self._blocks, self._features = ready.blocks, ready.features
            self._rows = places(ready.blocks[-1].outputs.ids.cpu().numpy(), targets)
        elif model.is_plain:
            own = np.concatenate([targets, np.setdiff1d(context.owned(view), targets)])
            piece, self._features = load_piece(context, model, view, own)
            self._blocks = [piece]
        else:
            rules = [LayerRule(view.graph.neighbours, within_server=False)] * model.num_layers
            layout = LayoutBuilder(view, context.topology).build(targets, rules)
            self._blocks, self._features = layout.blocks, context.inputs(layout.input_ids)
        ids = self._blocks[0].inputs.ids
        self._lookup = embeddings.lookup(as_ids(ids.cpu().numpy())) if embeddings else None

    @torch.no_grad()
    def logits(self) -> Tensor:
        inputs = self._lookup(self._features) if self._lookup else self._features
        logits: Tensor = self._model.eval()(inputs, self._blocks)
        self._model.train()
        return logits.to("cpu", torch.promote_types(logits.dtype, torch.float32))[self._rows]

    @abstractmethod
    def scores(self, logits: Tensor, role: int, needed: str | None = None) -> Scores | None:
        """Score the whole cluster's split `role`; None if it is empty. See `VertexTask.scores`."""

    @abstractmethod
    def write(self, files: RunFiles, logits: Tensor) -> None:
        """Write the outputs of all vertices, and the predictions that follow from them."""

    @abstractmethod
    def warning_of_one_answer(self, logits: Tensor) -> str | None:
        """Return a warning if all targets, or all of those in the test, get one prediction."""


class VertexEvaluator(Evaluator):
    def scores(self, logits: Tensor, role: int, needed: str | None = None) -> Scores | None:
        dataset, task = self._context.dataset, self._context.vertex_task
        counted = dataset.split[self.targets] == role
        labels = dataset.labels[self.targets[counted]]
        gather = partial(gather_arrays, self._context.topology)
        return task.scores(logits.numpy()[counted], labels, gather, needed)

    def write(self, files: RunFiles, logits: Tensor) -> None:
        write_predictions(files, self._context, self._view, logits)

    def warning_of_one_answer(self, logits: Tensor) -> str | None:
        dataset, task = self._context.dataset, self._context.vertex_task
        chosen, is_tested = task.predict(logits.numpy()), dataset.split[self.targets] == TEST
        answers = chosen, chosen[is_tested], dataset.labels[self.targets[is_tested]]
        per_rank = self._context.topology.all_gather([up_to_two(own) for own in answers])
        everywhere, in_test, true = (len(set().union(*own)) for own in zip(*per_rank, strict=True))
        if everywhere > 1 and not in_test == 1 < true:
            return None
        vertex = "vertex" if everywhere == 1 else "test vertex"
        return task.warning_of_one_answer(vertex, self._context.spec.metric)


def gather_arrays(topology: Topology, values: NDArray[Any]) -> list[NDArray[Any]]:
    """Return every rank's flat `values`. Collective."""
    if values.dtype.kind == "i":  # A few counts per class.
        return [np.array(own, values.dtype) for own in topology.all_gather(values.tolist())]
    words = values.view(np.int32)
    others = topology.swap_ids(dict.fromkeys(topology.ranks, words), topology.ranks)
    return [others.get(rank, words).view(values.dtype) for rank in topology.ranks]


def up_to_two(answers: NDArray[Any]) -> list[int]:
    """Return checksums of the first row, and of the first that differs from it."""
    differs = (answers != answers[:1]).any(axis=tuple(range(1, answers.ndim)))
    return [zlib.crc32(row.tobytes()) for row in (*answers[:1], *answers[differs][:1])]
