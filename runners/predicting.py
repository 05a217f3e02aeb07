"""Applying a trained model to a graph."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners import events
from runners.comm.topology import share
from runners.context import Context
from runners.datasets.raw import TEST
from runners.errors import UserError
from runners.evaluation import Evaluator
from runners.graph.csr import Ids
from runners.memory import peak_memory
from runners.models import build_model
from runners.outputs import write_embeddings, write_predictions
from runners.records import RunFiles, RunRecord


@dataclass(frozen=True)
class _Rearranged(Context):
    columns: list[int]

    def inputs(self, vertices: Ids) -> Tensor:
        return self.features(vertices)[:, self.columns]


def predict(context: Context, files: RunFiles, with_embeddings: bool) -> RunRecord:
    """Write the outputs of the model that rank 0 finds in `files.trained`. Collective."""
    topology, dataset = context.topology, context.dataset
    content = topology.broadcast_bytes(files.trained.read_bytes() if topology.rank == 0 else b"")
    line, _, weights = content.partition(b"\n")
    trained, summary = json.loads(line), dataset.summary()
    context = _with_features_of(trained, context)
    model = build_model(context.spec, trained["num_features"], trained["num_classes"])
    model.to(topology.device, context.weight_type)
    try:
        model.load_state_dict(torch.load(io.BytesIO(weights), "cpu", weights_only=True))
    except Exception as error:  # Damage surfaces as nearly any exception from zipfile or pickle.
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"The run's model.pt is damaged, or is another model's: {reason}") from None

    view = dataset.evaluation_views()[1]
    evaluator = Evaluator(context, view, context.owned(view))
    with _last_layer_inputs(model, with_embeddings) as embeddings:
        logits = evaluator.logits(model)
    record = RunRecord(status="ok", spec=context.spec.model_dump(), dataset=summary)
    if trained["key"] == summary["key"] and (scores := evaluator.scores(logits, TEST)):
        record.test_accuracy = scores.accuracy
        if topology.rank == 0:
            events.note(f"Test: {scores.describe(dataset.is_multi_label)}")
    elif not dataset.has_own_split:  # One that is drawn now would say nothing about training.
        dataset.split = np.zeros_like(dataset.split)
    if with_embeddings:
        write_embeddings(files, context, view, embeddings[0][: len(logits)].to(logits))
    classes = trained.get("class_names") or list(map(str, range(trained["num_classes"])))
    write_predictions(files, context, view, logits, classes, trained.get("multi_label", False))
    record.peak_memory_bytes = share(peak_memory(topology.device))
    return record


def _with_features_of(trained: dict[str, Any], context: Context) -> Context:
    """Columns with names are matched by name."""
    wanted, present = trained.get("feature_names"), context.dataset.feature_names()
    if wanted and present and wanted != present:
        places = {name: place for place, name in enumerate(present)}
        if missing := [name for name in wanted if name not in places]:
            raise UserError(
                f"{context.spec.dataset} lacks {len(missing)} of the model's feature columns, "
                f"such as {missing[0]!r}. Add them, under the names that they had in training."
            )
        return _Rearranged(**vars(context), columns=[places[name] for name in wanted])
    if trained["num_features"] != context.dataset.features.width:
        raise UserError(
            f"The model takes {trained['num_features']} features, but {context.spec.dataset} has "
            f"{context.dataset.features.width}. Give it the features that it was trained on."
        )
    return context


@contextmanager
def _last_layer_inputs(model: nn.Module, is_wanted: bool) -> Iterator[list[Tensor]]:
    """Holds what the last layer with weights was given. Of a pair, that is the targets' side."""
    latest: list[Tensor] = []

    def note(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        given = arguments[0] if arguments else None
        given = given[-1] if isinstance(given, tuple) else given
        if hasattr(given, "to_dense"):
            latest[:] = [given]  # type: ignore[list-item]

    net = getattr(model, "net", model)
    layers = [
        module
        for module in (net.modules() if is_wanted else ())
        if module is not net and not isinstance(module, nn.Sequential) and [*module.parameters()]
    ] or [net] * is_wanted
    hooks = [layer.register_forward_hook(note) for layer in layers]
    yield latest
    for hook in hooks:
        hook.remove()
    if is_wanted and not latest:
        raise UserError("--embeddings needs a last layer whose first argument is its input rows.")
    latest[:] = [rows.to_dense().flatten(1) for rows in latest]
