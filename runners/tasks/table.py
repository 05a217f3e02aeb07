"""Choosing the task for a graph, which `Dataset.summary()` or a stored record describes."""

from typing import Any

from runners.settings.tasks import LINK, REGRESSION
from runners.tasks.base import Task, VertexTask
from runners.tasks.classification import MultiLabel, SingleLabel
from runners.tasks.links import LinkPrediction
from runners.tasks.regression import Regression


def task_for(summary: dict[str, Any], n_hidden: int) -> Task:
    task = LinkPrediction(n_hidden) if summary.get("task") == LINK else vertex_task_for(summary)
    if metric := summary.get("metric"):
        task.metrics = tuple(dict.fromkeys([metric, *task.metrics]))
    return task


def vertex_task_for(summary: dict[str, Any]) -> VertexTask:
    if summary.get("task") == REGRESSION:
        return Regression(*(summary[f"target_{part}"] for part in ("names", "means", "deviations")))
    count = summary["num_classes"]
    names = (summary.get("class_names") or list(map(str, range(count))))[:count]
    return MultiLabel(names) if summary.get("multi_label") else SingleLabel(names)
