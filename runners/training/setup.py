"""From a worker's context to its trainer: the task, the model, the plan, the method, the record."""

from dataclasses import replace

from runners.base import events
from runners.comm.reduce import sum_over
from runners.context import Context
from runners.formats.forecasts import Plan
from runners.formats.records import RunFiles, RunRecord
from runners.machine.memory import USABLE_SHARE, forget_probes
from runners.methods.base import Method
from runners.methods.table import method_class
from runners.models.base import Model
from runners.models.input_widths import learned_width
from runners.models.size import build_model_within
from runners.planning.choice import settle
from runners.planning.offloading import new_offload
from runners.planning.planner import Planner
from runners.settings.metrics import USER_METRIC
from runners.settings.variants import variant
from runners.step.embeddings import new_embeddings
from runners.step.inputs import InputStore
from runners.step.optimizer import FlatOptimizer, built_in_optimizer
from runners.step.trained_table import TrainedTable
from runners.step.user_optimizer import UserOptimizer
from runners.tasks.base import Task
from runners.tasks.table import task_for
from runners.training.exactness import Vetted, vet_model
from runners.training.initial_weights import load_initial_weights
from runners.training.trainer import Trainer
from runners.training.watching import RunWatch


def set_up_trainer(context: Context, files: RunFiles) -> Trainer:
    """Collective."""
    spec, topology, task = context.spec, context.topology, task_for(context)
    watch = RunWatch(topology)
    model = model_on_device(task)
    vetted = vet_model(task, model, InputStore(context), bool(spec.allow_approximate))
    plan = settle(Planner(task, model), spec)
    forget_probes(topology.device)
    if plan.reason and topology.rank == 0:
        events.note(plan.reason)

    optimizer = _new_optimizer(model, context)
    # Rank 0's weights are broadcast, since seeded ones differ in the last bit between processors.
    if topology.rank != 0:
        optimizer.weights.zero_()
    sum_over(topology.ranks, optimizer.weights, topology)

    planned = _as_planned(context, plan)
    store = InputStore(planned, new_embeddings(planned))
    if spec.init_from:
        load_initial_weights(context, files, model, store.embeddings)
    kind = method_class(planned.spec.method, model.is_plain)
    method = kind(planned, task, model, store, optimizer.gradients)
    method.details["estimated_bytes"] = planned.forecast_bytes
    table = TrainedTable(store.embeddings, spec) if store.embeddings else None
    if table:
        method.details["embedding_bytes"] = table.nbytes
    record = _new_record(method, plan, vetted)
    return Trainer(method, optimizer, table, record, files, watch, vetted.is_exact)


def model_on_device(task: Task) -> Model:
    context = task.context
    spec, dataset = context.spec, context.dataset
    memory = spec.device_memory or int(context.memory_budget / USABLE_SHARE)
    sizes = dataset.features.width, task.num_outputs
    itemsize = context.weight_type.itemsize
    model = build_model_within(spec, *sizes, task.decoder, itemsize, memory, dataset.schema)
    model.check_method(spec.rules)
    is_encoded = dataset.encoding and dataset.encoding.changes_values()
    model.drops_features = task.drops_features and not is_encoded
    return model.to(context.topology.device, context.weight_type)


def _new_optimizer(model: Model, context: Context) -> FlatOptimizer:
    spec = context.spec
    if spec.optimizer_source is None:
        return built_in_optimizer(model, spec)
    has_embeddings = bool(learned_width(spec, context.dataset.schema))
    optimizer = UserOptimizer(model, spec, has_embeddings)
    if has_embeddings and context.topology.rank == 0:
        events.note(
            f"{spec.optimizer} updates the model. The learned embeddings are spread over the "
            f"workers, and take Adam's steps at --lr {spec.lr:g}."
        )
    return optimizer


def _as_planned(context: Context, plan: Plan) -> Context:
    assert plan.chosen is not None
    offloading = plan.chosen.offloading
    offload = new_offload(context, offloading) if offloading else None
    return replace(
        context,
        offload=None if offloading and offloading.is_for_evaluation else offload,
        evaluation_offload=offload,
        spec=variant(context.spec, plan.chosen.settings).fitted(context.topology.workers),
        link_bits_per_second=plan.link_bits_per_second or context.link_bits_per_second,
        forecast_bytes=plan.chosen.memory_bytes[context.topology.rank],
    )


def _new_record(method: Method, plan: Plan, vetted: Vetted) -> RunRecord:
    assert plan.chosen is not None
    task, dataset = method.task, method.context.dataset
    given, planned = task.context.spec, method.context.spec
    vertex_key = {"vertex_key": dataset.vertex_key()} if method.store.embeddings else {}
    return RunRecord(
        status="ok",
        # A method that was chosen for the user is named in the plan only.
        spec=(planned if planned.method == given.method else given).model_dump(),
        dataset=task.summary | vertex_key,
        approximate=not (plan.chosen.is_exact and vetted.is_exact),
        warnings=[*dataset.warnings, *vetted.warnings],
        plan=plan.model_dump(),
        metric=USER_METRIC if given.metric_source else given.metric or task.metrics[0],
    )
