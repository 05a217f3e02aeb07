"""Finding a run's task. `runners.settings.tasks` registers them."""

from pkgutil import resolve_name

from runners.context import Context
from runners.formats.schema import schema_of
from runners.settings.tasks import TASKS
from runners.tasks.base import Summary, Task
from runners.tasks.edges.task import EdgeTask


def task_class(name: str, summary: Summary) -> type[Task]:
    """`summary` describes the graph of the training, whose labels may be on edges."""
    schema = schema_of(summary)
    if schema is not None and schema.labelled_relation is not None:
        return EdgeTask
    kind: type[Task] = resolve_name(TASKS[name].implementation)
    return kind


def task_for(context: Context, trained: Summary | None = None) -> Task:
    """`trained` describes the graph of the training, if a stored model is to be applied."""
    summary = trained or context.dataset.summary()
    task = task_class(context.spec.task, summary)(context, trained)
    if benchmark_metric := task.summary.get("metric"):
        task.metrics = tuple(dict.fromkeys([benchmark_metric, *task.metrics]))
    return task


# A worker imports nothing once it is forked, so that an edit cannot reach half of a run.
for _name in TASKS:
    task_class(_name, {})
