"""Applying a trained model to a graph."""

import copy
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners.base import events
from runners.base.errors import UserError
from runners.base.exits import advising_on_memory
from runners.datasets.base.columns import match_names
from runners.datasets.base.raw import TEST, WORD_PREFIX, is_labelled
from runners.datasets.loaded import Dataset
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord, refuse_other_reading
from runners.graph.csr import Ids, Mask
from runners.machine.memory import peak_memory
from runners.methods.context import Context
from runners.models import build_model
from runners.models.base import Model
from runners.settings.spec import RunSpec
from runners.step.embeddings import Embeddings
from runners.tasks.base import VertexTask
from runners.tasks.table import task_for
from runners.training.exactness import vet_model
from runners.training.links.evaluation import PairEvaluator, evaluator_class
from runners.training.links.requests import given_pairs, write_best_new, write_scores
from runners.training.outputs import write_predictions, write_rows
from runners.training.prediction_table import used_in_training

_MAX_NAMES_IN_OLD_RECORDS = 10_000


@dataclass(frozen=True)
class _Rearranged(Context):
    """Gives a model the feature `columns`, in that order. Those past the last are zero."""

    columns: list[int]

    def inputs(self, vertices: Ids) -> Tensor:
        rows = self.features(vertices)
        return nn.functional.pad(rows, (0, 1))[:, np.minimum(self.columns, rows.shape[1])]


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
    elif not (dataset.has_own_split or dataset.links):  # A new one says nothing about training.
        dataset.split = np.zeros_like(dataset.split)
    _check_weights(trained, summary, context.spec)
    task, warnings = task_for(trained, context.spec.n_hidden), _lost_names(trained, summary)
    has_test = bool(dataset.links or (dataset.split == TEST).any())
    scored: Dataset | None = dataset if has_test or not is_same else None
    if scored and isinstance(task, VertexTask):
        is_scored = dataset.split == TEST if has_test else is_labelled(dataset.labels)
        if not is_same and is_scored.any():
            is_scored = _unseen_among(is_scored, context, files, has_test)
        scored = _for_scoring(dataset, is_scored, context.vertex_task, task, warnings)
    context = _with_features_of(trained, replace(context, task=task))
    model = _trained_model(context, trained["num_features"], weights)
    pairs = given_pairs(context, files, job.pairs) if job.pairs else None

    view = dataset.evaluation_views[1]
    vetted, table = vet_model(context, model, may_differ=True), _table(context, files, trained)
    scoring = replace(context, dataset=scored or dataset)
    evaluator = evaluator_class(context)(scoring, model, table, view)
    with _last_layer_inputs(model, job.embeddings and not dataset.links) as embeddings:
        logits = evaluator.logits()
    if warning := evaluator.warning_of_one_answer(logits):
        finding = warning.partition(". ")[0]  # The rest is advice for training.
        warnings.append(f"{finding}. Check that the features are like those of its training.")
    record = RunRecord(status="ok", spec=context.spec.model_dump(), dataset=summary)
    record.warnings = dataset.warnings + vetted.warnings + warnings
    record.approximate = None if vetted.is_exact else True
    lines = [f"Warning: {warning}" for warning in warnings]
    has_request = pairs is not None or job.top_k is not None
    if scored and not has_request and (scores := evaluator.scores(logits, TEST)):
        record.set_scores("test" if has_test else "labelled", scores)
        where = "Test" if has_test else "Labelled vertices"
        lines.append(f"{where}: {task.describe(scores)}")
    for text in lines if topology.rank == 0 else ():
        events.note(text)
    if embeddings:
        write_rows(files.embeddings, context, view, embeddings[0][: len(logits)].to(logits))
    elif job.embeddings and has_request:  # Without one, a model of links writes them anyway.
        write_rows(files.embeddings, context, view, logits)
    if not isinstance(evaluator, PairEvaluator):
        write_predictions(files, context, view, logits)
    elif pairs is not None:
        write_scores(files, context, evaluator, logits, pairs)
    elif job.top_k is not None:
        with advising_on_memory("finding new neighbours", "Lower --top-k, or use more servers."):
            write_best_new(files, context, evaluator, logits, job.top_k)
    else:
        evaluator.write(files, logits)
    record.peak_memory_bytes = topology.all_gather(peak_memory(topology.device))
    return record


def _trained_model(context: Context, num_features: int, weights: bytes) -> Model:
    model = build_model(context.spec, num_features, context.task.num_outputs)
    model.to(context.topology.device, context.weight_type)
    try:
        model.load_state_dict(torch.load(io.BytesIO(weights), "cpu", weights_only=True))
    except Exception as error:  # Damage surfaces as nearly any exception from zipfile or pickle.
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise UserError(f"The run's model.pt is damaged, or is another model's: {reason}") from None
    return model


def _table(context: Context, files: RunFiles, trained: dict[str, Any]) -> Embeddings | None:
    """Return the run's learned embeddings. Rank 0 sends each worker its share in turn."""
    topology, dataset, embeddings = context.topology, context.dataset, context.new_embeddings()
    if embeddings is None:
        return None
    if trained["vertex_key"] != dataset.vertex_key():
        raise UserError(
            f"The model has learned an embedding for each of its {trained['num_vertices']:,} "
            f"vertices, but the {len(dataset.split):,} of {context.spec.dataset} are others, or in "
            "another order. Give --nodes the ids of the training in their order, which without a "
            "table of nodes was sorted as text. New vertices need a new training."
        )
    own = torch.empty_like(embeddings.table, device="cpu", requires_grad=False)
    if topology.rank == 0:
        whole = np.load(files.trained_embeddings, mmap_mode="r")
        own = torch.from_numpy(whole[embeddings.vertices])
        for rank in topology.ranks[1:]:
            topology.transfer({rank: torch.from_numpy(whole[dataset.train.owners == rank])}, {})
    else:
        topology.transfer({}, {0: own})
    embeddings.table.detach().copy_(own)
    return embeddings


def _check_weights(trained: dict[str, Any], summary: dict[str, Any], spec: RunSpec) -> None:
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


def _lost_names(trained: dict[str, Any], summary: dict[str, Any]) -> list[str]:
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


def _unseen_among(vertices: Mask, context: Context, files: RunFiles, are_tests: bool) -> Mask:
    """Leave out the vertices whose labels shaped the model, by their ids. Collective."""
    topology, packed = context.topology, b""
    if topology.rank == 0:
        used = used_in_training(files.trained_predictions, context.dataset)
        packed = b"" if used is None else np.packbits(used).tobytes()
    packed = topology.broadcast_bytes(packed)
    if not packed:  # Then only the graph's own split can vouch for a vertex.
        if not are_tests and topology.rank == 0:
            events.note(
                "No scores, as only the run's predictions.csv, which is missing or damaged, says "
                "which vertices it trained on. Restore it, or give this graph a test split."
            )
        return vertices & are_tests
    is_used = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(vertices)) == 1
    if (count := np.count_nonzero(vertices & is_used)) and topology.rank == 0:
        events.note(f"Not scored, as the run trained or validated on them: {count:,} vertices.")
    return np.asarray(vertices & ~is_used)


def _for_scoring(
    dataset: Dataset, is_scored: Mask, given: VertexTask, trained: VertexTask, warnings: list[str]
) -> Dataset | None:
    """Return a copy that tests the vertices to score, and has the labels of the `trained` task.

    None if there is nothing to score.
    """
    if not is_scored.any():
        return None
    scored = copy.copy(dataset)
    scored.split = is_scored * np.uint8(TEST)
    try:
        scored.labels = trained.translate(dataset.labels, given, is_scored)
    except UserError as error:
        warnings.append(f"No scores, as {error}.")
        return None
    return scored


def _with_features_of(trained: dict[str, Any], context: Context) -> Context:
    """Return a context whose feature columns are in the model's order, matched by name."""
    if context.spec.ignore_features:
        return context
    wanted, present = trained.get("feature_names"), context.dataset.feature_names()
    if context.dataset.id_texts is not None:  # What a table without features gets has no name.
        present = present or []
    if wanted and present is not None and wanted != present:
        if (words := {own for own in wanted if own.startswith(WORD_PREFIX)}) & set(present):
            present = [*present, *sorted(words.difference(present))]
        columns = match_names(wanted, present, context.spec.dataset)
        return _Rearranged(**vars(context), columns=columns)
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
    return context


@contextmanager
def _last_layer_inputs(model: nn.Module, is_wanted: bool) -> Iterator[list[Tensor]]:
    """Yield a list that gets the input of the last layer with weights; of a pair, the second."""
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
