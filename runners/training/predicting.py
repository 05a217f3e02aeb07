"""Applying a trained model to a graph."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners.base import events
from runners.base.errors import UserError
from runners.base.exits import advising_on_memory
from runners.context import Context
from runners.datasets.base.columns import match_names
from runners.datasets.base.raw import WORD_PREFIX
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord, refuse_other_reading
from runners.formats.schema import check_fits, check_times, schema_of
from runners.graph.csr import Ids
from runners.machine.memory import peak_memory
from runners.models import build_model
from runners.models.base import Model
from runners.models.layered import LayeredModel
from runners.models.plain.model import PlainModel
from runners.planning.offloading import for_prediction, new_offload
from runners.settings.spec import RunSpec
from runners.step.embeddings import Embeddings, new_embeddings
from runners.step.inputs import InputStore
from runners.tasks.base import Summary, Task
from runners.tasks.outputs import write_rows
from runners.tasks.table import task_for
from runners.training.exactness import vet_model
from runners.training.inference import Inference
from runners.training.learned_ids import NEW, trained_rows

_MAX_NAMES_IN_OLD_RECORDS = 10_000


def predict(context: Context, files: RunFiles, job: Job) -> RunRecord:
    """Write the outputs of the model that rank 0 finds in `files.trained`. Collective."""
    with advising_on_memory("predicting", "Use more servers, or ones with more memory."):
        return _predict(context, files, job)


def _predict(context: Context, files: RunFiles, job: Job) -> RunRecord:
    topology, dataset = context.topology, context.dataset
    content = topology.broadcast_bytes(files.trained.read_bytes() if topology.rank == 0 else b"")
    line, _, weights = content.partition(b"\n")
    trained, summary = json.loads(line), dataset.summary()
    if is_same := dataset.prepared.is_stored_run or trained["key"] == summary["key"]:
        refuse_other_reading(trained, summary)
        trained = summary | trained  # An older record may lack the names.
    check_fits(schema_of(trained), dataset.schema, context.spec.dataset)
    check_times(schema_of(trained), dataset.schema, context.spec.dataset)
    _check_weights(trained, summary, context.spec)
    dataset.check_ends(trained, context.spec)
    task, columns = task_for(context, trained), _feature_columns(trained, context)
    model = trained_model(task, trained, weights)
    prediction = task.prediction(model, files, job, is_same)
    if offloading := for_prediction(context, model, task.scoring_bytes(len(topology.ranks))):
        offload = new_offload(context, offloading)
        context = replace(context, offload=offload, evaluation_offload=offload)
        if topology.rank == 0:
            events.note(str(offloading))
    table, of_table = _table(context, files, trained)
    store = InputStore(context, table, columns)
    vetted = vet_model(task, model, store.within(task.context), may_differ=True)

    view = dataset.evaluation_views[1]
    inference = Inference(context, model, store, view, prediction.evaluator.vertices)
    wants_hidden_rows = job.embeddings and not prediction.outputs_are_embeddings
    with _last_layer_inputs(model, wants_hidden_rows) as hidden_rows:
        outputs = inference.outputs()
        if hidden_rows and isinstance(model, LayeredModel) and offloading:
            hidden_rows[:] = [_of_all_chunks(model, inference, hidden_rows)]

    warnings = [*_lost_names(trained, summary), *of_table, *prediction.warnings]
    if warning := prediction.evaluator.warning_of_one_answer(outputs):
        finding = warning.partition(". ")[0]  # The rest is advice for training.
        warnings.append(f"{finding}. Check that the features are like those of its training.")
    record = RunRecord(status="ok", spec=context.spec.model_dump(), dataset=summary)
    record.warnings = dataset.warnings + vetted.warnings + warnings
    record.approximate = None if vetted.is_exact else True
    lines = [f"Warning: {warning}" for warning in warnings]
    if scored := prediction.scores(outputs):
        split, scores = scored
        record.set_scores(split, scores)
        rows = "edges" if dataset.labelled_edges else "vertices"
        title = "Test" if split == "test" else f"Labelled {rows}"
        lines.append(f"{title}: {task.describe(scores)}")
    for text in lines if topology.rank == 0 else ():
        events.note(text)
    if hidden_rows:
        write_rows(files.embeddings, context, view, hidden_rows[0][: len(outputs)].to(outputs))
    prediction.write(outputs)
    record.peak_memory_bytes = topology.all_gather(peak_memory(topology.device))
    return record


def trained_model(task: Task, trained: Summary, weights: bytes) -> Model:
    context = task.context
    sizes = trained["num_features"], task.num_outputs
    model = build_model(context.spec, *sizes, task.decoder, context.dataset.schema)
    model.to(context.topology.device, context.weight_type)
    try:
        model.load_state_dict(torch.load(io.BytesIO(weights), "cpu", weights_only=True))
    except Exception as error:  # Damage surfaces as nearly any exception from zipfile or pickle.
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"The run's model.pt is damaged, or is another model's: {reason}") from None
    return model


def _table(
    context: Context, files: RunFiles, trained: Summary
) -> tuple[Embeddings | None, list[str]]:
    """Return the run's learned embeddings, and any warnings. Rank 0 sends each worker its share."""
    topology, dataset, embeddings = context.topology, context.dataset, new_embeddings(context)
    if embeddings is None:
        return None, []
    if not dataset.schema and trained["vertex_key"] != dataset.vertex_key():
        fix = "Give --nodes the ids of the training in their order"
        if "num_sources" in trained:  # Their ids may overlap, so one table cannot list both sides.
            fix = (
                "Add an edge of the training for each vertex that is missing. If only sources are, "
                "--nodes can list them all instead, under the name of their column and in the "
                "training's order"
            )
        raise UserError(
            f"The model has learned an embedding for each of its {trained['num_vertices']:,} "
            f"vertices, but the {len(dataset.split):,} of {context.spec.dataset} are others, or in "
            f"another order. {fix}, which without a table of nodes was sorted as text. New "
            "vertices need a new training."
        )
    whole = np.load(files.trained_embeddings, mmap_mode="r") if topology.rank == 0 else np.empty(0)
    rows, warnings = None, list[str]()
    if (schema := schema_of(trained)) and topology.rank == 0:
        rows, warnings = trained_rows(context, files, schema)

    def read(vertices: Ids) -> Tensor:
        places = vertices if rows is None else rows[vertices]
        values = np.zeros((len(places), *whole.shape[1:]), whole.dtype)
        values[places != NEW] = whole[places[places != NEW]]
        return torch.from_numpy(values)

    embeddings.fill(embeddings.table, read)
    return embeddings, warnings


def _check_weights(trained: Summary, summary: Summary, spec: RunSpec) -> None:
    if trained.get("weighted", summary["weighted"]) == summary["weighted"]:
        return
    if summary["weighted"]:
        raise UserError(
            f"The model was trained without edge weights, but {spec.dataset} has some. "
            "Give --weight-column none."
        )
    raise UserError(
        f"The model was trained with edge weights, but {spec.dataset} is read without any. "
        "Give it weights, and name their column with --weight-column."
    )


def _lost_names(trained: Summary, summary: Summary) -> list[str]:
    """Return warnings for the names that an older record left out."""
    warnings = []
    for count, effect in (
        ("num_features", "feature columns, so they are matched by position"),
        ("num_classes", "classes, so predictions give their numbers"),
    ):
        is_lost = "content" not in trained and trained[count] > _MAX_NAMES_IN_OLD_RECORDS
        if is_lost and summary.keys() & {"feature_names", "class_names"}:
            warnings.append(f"The run's record lacks the names of its {effect}. Train it again.")
    return warnings


def _feature_columns(trained: Summary, context: Context) -> list[int] | None:
    """Return the graph's columns in the model's order, matched by name; None if they are so."""
    if context.spec.ignore_features:
        return None
    wanted, present = trained.get("feature_names"), context.dataset.feature_names()
    if context.dataset.id_texts is not None:  # What a table without features gets has no name.
        present = present or []
    if wanted and present is not None and wanted != present:
        if (words := {name for name in wanted if name.startswith(WORD_PREFIX)}) & set(present):
            present = [*present, *sorted(words.difference(present))]
        return match_names(wanted, present, context.spec.dataset)
    is_filled = context.dataset.prepared.has_filled_features
    if trained.get("filled_features", is_filled) != is_filled:
        had, has = ("with", "none") if is_filled else ("without", "some")
        raise UserError(
            f"The model was trained {had} features of the graph's own, but {context.spec.dataset} "
            f"has {has}. Give it the features that it was trained on."
        )
    if trained["num_features"] != context.dataset.features.width:
        raise UserError(
            f"The model takes {trained['num_features']} features, but {context.spec.dataset} has "
            f"{context.dataset.features.width}. Give it the features that it was trained on."
        )
    return None


def _of_all_chunks(model: LayeredModel, inference: Inference, latest: list[Tensor]) -> Tensor:
    """Run again, with what each chunk leaves in `latest` as the last layer's output."""
    layer = model.layer

    def ending_early(index: int, *arguments: Any) -> Tensor:
        outputs = layer(index, *arguments)
        return latest[0].to_dense()[: len(outputs)] if index == model.num_layers - 1 else outputs

    model.layer = ending_early  # type: ignore[method-assign, assignment]
    rows = inference.outputs()
    del model.layer
    return rows


@contextmanager
def _last_layer_inputs(model: nn.Module, is_wanted: bool) -> Iterator[list[Tensor]]:
    """Yield a list that gets the input of the last layer with weights; of two, the second."""
    latest: list[Tensor] = []
    by_length: dict[int, Tensor] = {}

    def note(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        given = arguments[0] if arguments else None
        given = given[-1] if isinstance(given, tuple) else given
        if hasattr(given, "to_dense"):
            latest[:] = [given]  # type: ignore[list-item]
        if isinstance(given, Tensor) and isinstance(model, PlainModel):
            by_length[len(given)] = given

    def join_types(module: PlainModel, arguments: tuple[Any, ...], output: Any) -> None:
        latest[:] = module.joined_types(by_length, *arguments[1])

    net = getattr(model, "net", model)
    layers = [
        module
        for module in (net.modules() if is_wanted else ())
        if module is not net and not isinstance(module, nn.Sequential) and [*module.parameters()]
    ] or [net] * is_wanted
    hooks = [layer.register_forward_hook(note) for layer in layers]
    if is_wanted and isinstance(model, PlainModel) and model.is_by_type:
        hooks.append(model.register_forward_hook(join_types))
    yield latest
    for hook in hooks:
        hook.remove()
    if is_wanted and not latest:
        raise UserError("--embeddings needs a last layer whose first argument is its input rows.")
    latest[:] = [rows.to_dense().flatten(1) for rows in latest]
