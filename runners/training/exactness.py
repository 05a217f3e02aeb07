"""Vetting a user's model: that it can be trained, and whether it depends on the graph's split."""

from typing import NamedTuple

from runners.base import events
from runners.base.errors import UserError
from runners.context import Context
from runners.models.base import Model
from runners.models.plain.relations import is_for_one_type, unread_relations
from runners.models.split_check import Finding, check_split
from runners.models.trial_graph import TrialGraph, sample_of
from runners.models.user.model import UserModel
from runners.models.user.probes import Behaviour, probe
from runners.step.inputs import InputStore
from runners.tasks.base import Task
from runners.user_code.importing import user_errors

_WAS_TRIED = "It was tried on a small graph."
_UNLIMITED = 1000


class Vetted(NamedTuple):
    is_exact: bool
    warnings: list[str]


def vet_model(task: Task, model: Model, store: InputStore, may_differ: bool) -> Vetted:
    """Run the split check. Unless the model `may_differ`, refuse one that does. Collective."""
    if not isinstance(model, UserModel):
        return Vetted(True, [])
    context = task.context
    name, warnings, is_keyed = context.spec.model, list[str](), True
    if context.spec.n_epochs:  # A prediction has none.
        is_keyed, warnings = _vet_training(task, model, store)
    found = vars(_check(context, model, store)) if context.topology.rank == 0 else None
    finding = Finding(**context.topology.all_gather(found)[0])
    if finding.difference:
        fault = f"{name} gives other results when a graph is split. {finding.difference}"
        if not may_differ:
            raise UserError(f"{fault} To train it anyway, give --allow-approximate.")
        warnings.append(f"{fault} So its results are approximate.")
    elif not finding.is_checked:
        warnings.append(
            f"{name} is random even in evaluation, so it cannot be compared with one "
            "process. Its results count as approximate."
        )
    if context.topology.rank == 0:
        for line in (*model.notes, *(f"Warning: {warning}" for warning in warnings)):
            events.note(line)
    return Vetted(is_keyed and finding == Finding(), warnings)


def _vet_training(task: Task, model: UserModel, store: InputStore) -> Vetted:
    """Refuse a model that would not be trained as its author means. Collective."""
    context, loss_input, found = task.context, task.loss_input(model), None
    spec, topology = context.spec, context.topology
    if topology.rank == 0:
        with user_errors(f"--model {spec.model}", _WAS_TRIED):
            found = vars(probe(model, _trial_graph(context, store), loss_input))
    behaviour, warnings = Behaviour(**topology.all_gather(found)[0]), []
    is_stored = spec.model_interface == 1  # It goes on as it began.
    if behaviour.narrow_range and not is_stored:
        limits = _in_words(*behaviour.narrow_range)
        raise UserError(
            f"--model {spec.model}: {loss_input.function} returns only {limits}, whatever the "
            f"weights are. {loss_input.wanted}. Leave out its last activation."
        )
    if behaviour.has_hidden_weights and not is_stored:
        raise UserError(
            f"--model {spec.model} uses weights that are not among its parameters, so they would "
            "be neither trained nor saved. Make layers in __init__, and keep them in an "
            "nn.ModuleList."
        )
    if behaviour.reads_later_rows:
        raise UserError(
            f"--model {spec.model} lets a vertex change others that it sends nothing to, as batch "
            "norm and other statistics of all rows do. With a split by time, later rows would so "
            "leak into earlier ones. Use nn.LayerNorm, and only what flows along the edges."
        )
    warnings += _ignored(context, model, behaviour)
    unused = behaviour.unused_weights
    if model.schema and model.is_by_type:  # The last layers also compute types that nothing reads.
        unused = [name for name in unused if not is_for_one_type(name, model.schema)]
    if unused:
        warnings.append(
            f"These weights of {spec.model} get no gradient, and are saved untrained: "
            f"{', '.join(unused)}."
        )
    line = model.unkeyed_line or (spec.model if behaviour.draws_by_position else None)
    if line:
        warnings.append(
            f"{line} draws random numbers by position, not by vertex. So its results vary with "
            "the cluster's shape as they do with the seed, and count as approximate."
        )
    return Vetted(line is None, warnings)


def _ignored(context: Context, model: UserModel, behaviour: Behaviour) -> list[str]:
    """Return a warning for each part of the graph that the model does not read."""
    spec, warnings = context.spec, []
    ignores, ending = f"--model {spec.model} ignores the edges'", "_dict" * model.is_by_type
    if behaviour.ignores_edge_weights:
        asks_for_them = any("edge_attr" in text for text in (spec.model_source or {}).values())
        has_features = any(table.size for table in context.dataset.train.edge_features)
        if asks_for_them and not has_features and spec.model_interface != 1:
            raise UserError(
                f"{ignores} weights: they come as edge_weight, and edge_attr is None. "
                "Read edge_weight, or give --weight-column none."
            )
        warnings.append(f"{ignores} weights. They come as edge_weight{ending}.")
    if behaviour.ignores_edge_features:
        warnings.append(f"{ignores} features. They come as edge_attr{ending}.")
    if behaviour.ignores_relations:
        warnings.append(f"{ignores} relations. They come as edge_type.")
    if model.schema and (unread := unread_relations(model.net, model.schema)):
        warnings.append(f"--model {spec.model} has no layer for the edges of {', '.join(unread)}.")
    return warnings


def _in_words(lowest: float, highest: float) -> str:
    if highest > _UNLIMITED:
        return f"numbers from {lowest:.2g} up"
    if lowest < -_UNLIMITED:
        return f"numbers up to {highest:.2g}"
    return f"numbers from {lowest:.2g} to {highest:.2g}"


def vet_trained_model(context: Context, model: Model, store: InputStore) -> str | None:
    """Return a warning if training has made the model depend on the split. Collective."""
    if not isinstance(model, UserModel):
        return None
    warning = None
    if context.topology.rank == 0 and (fault := _fault_once_trained(context, model, store)):
        warning = f"Once trained, {context.spec.model} {fault} So its results count as approximate."
        events.note(f"Warning: {warning}")
    warnings: list[str | None] = context.topology.all_gather(warning)
    return warnings[0]


def _fault_once_trained(context: Context, model: UserModel, store: InputStore) -> str | None:
    try:
        difference = _check(context, model, store).difference
    except UserError as error:  # That is no reason to lose the training.
        return f"could not be checked again. {error}"
    return difference and f"gives other results when a graph is split. {difference}"


def _check(context: Context, model: UserModel, store: InputStore) -> Finding:
    with user_errors(f"--model {context.spec.model}", _WAS_TRIED):
        return check_split(model, _trial_graph(context, store))


def _trial_graph(context: Context, store: InputStore) -> TrialGraph:
    """Return a small graph with a sample of this rank's vertices."""
    spec, view = context.spec, context.dataset.train
    sample = sample_of(view.graph, context.owned(view), context.dataset.features.width)
    x = store.trial_input(sample).to_dense()
    return TrialGraph.with_sample(view, sample, x, bool(spec.directed))
