"""Keeping a user's model that depends on the graph's split from passing as exact."""

from typing import NamedTuple

from runners.base import events
from runners.base.errors import UserError
from runners.methods.context import Context
from runners.models.base import Model
from runners.models.own import OwnModel
from runners.models.split_check import Finding, check_split
from runners.models.trial_graph import TrialGraph, sample_of
from runners.user_code.importing import user_errors


class Vetted(NamedTuple):
    is_exact: bool
    warnings: list[str]


def vet_model(context: Context, model: Model, may_differ: bool) -> Vetted:
    """Run the split check. Unless the model `may_differ`, refuse one that does. Collective."""
    if not isinstance(model, OwnModel):
        return Vetted(True, [])
    name, warnings = context.spec.model, list(model.warnings)
    found = vars(_check(context, model)) if context.topology.rank == 0 else None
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
    return Vetted(finding == Finding(), warnings)


def vet_trained_model(context: Context, model: Model) -> str | None:
    """Return a warning if training has made the model depend on the split. Collective."""
    if not isinstance(model, OwnModel):
        return None
    warning = None
    if context.topology.rank == 0 and (fault := _fault_once_trained(context, model)):
        warning = f"Once trained, {context.spec.model} {fault} So its results count as approximate."
        events.note(f"Warning: {warning}")
    warnings: list[str | None] = context.topology.all_gather(warning)
    return warnings[0]


def _fault_once_trained(context: Context, model: OwnModel) -> str | None:
    try:
        difference = _check(context, model).difference
    except UserError as error:  # That is no reason to lose the training.
        return f"could not be checked again. {error}"
    return difference and f"gives other results when a graph is split. {difference}"


def _check(context: Context, model: OwnModel) -> Finding:
    """Check with a sample of this rank's own vertices."""
    spec, view = context.spec, context.dataset.train
    sample = sample_of(view.graph, context.owned(view), context.dataset.features.width)
    x = context.trial_inputs(sample).to_dense()
    trial = TrialGraph.with_sample(view.graph, sample, x, bool(spec.directed))
    with user_errors(f"--model {spec.model}", "It was tried on a small graph."):
        return check_split(model, trial)
