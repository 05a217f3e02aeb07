"""Scoring simple predictors of vertices, to set beside the trained model."""

from collections.abc import Callable
from functools import partial

import numpy as np

from runners.base import events
from runners.base.units import format_bytes
from runners.context import Context
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.graph.csr import Ids
from runners.settings.metrics import METRICS, record_key
from runners.tasks.base import Array, Baselines, by_record_key
from runners.tasks.gathering import gather_arrays
from runners.tasks.vertices.edgeless import EdgelessModel, hidden_widths, needed_bytes
from runners.tasks.vertices.labelling import Labelling
from runners.tasks.vertices.user_metric import UserMetric


def score_baselines(context: Context, labelling: Labelling, metric: str) -> Baselines:
    """Score a constant, and the best model of features alone by validation. Collective."""
    dataset, view = context.dataset, context.dataset.evaluation_views[1]
    gather = partial(gather_arrays, context.topology)
    splits = {"val": context.owned(view, VAL), "test": context.owned(view, TEST)}
    training, validation = (dataset.labels[dataset.split == role] for role in (TRAIN, VAL))
    constant = labelling.constant_outputs(training, validation)
    user_metric = UserMetric(context, labelling)

    def score(split: str, outputs: Array) -> dict[str, float]:
        labels = dataset.labels[splits[split]]
        found = labelling.scores(outputs, labels, gather, metric)
        role = VAL if split == "val" else TEST
        return by_record_key(
            split, found and found | user_metric.scores(view.owners, role, outputs)
        )

    def scores(outputs_of: Callable[[Ids], Array]) -> dict[str, float]:
        return score("val", outputs_of(splits["val"])) | score("test", outputs_of(splits["test"]))

    of_constant = {
        labelling.constant_baseline: scores(
            lambda vertices: np.broadcast_to(constant, (len(vertices), len(constant)))
        )
    }
    if not _has_room(context, needed_bytes(context, len(constant))):
        return of_constant
    best, widths = None, hidden_widths(dataset.features.width)
    # Without validation only the last candidate counts, and that model contains the other.
    for width in widths if len(validation) else widths[-1:]:
        model = EdgelessModel(context, labelling, view, constant, width)
        for candidate in model.fit():
            outputs = model.outputs(splits["val"], candidate)
            found = score("val", outputs).get(record_key("val", metric))
            if found is None or best is None or METRICS[metric].is_better(found, best):
                best, chosen = found, partial(model.outputs, weights=candidate)
    return {"features_only": scores(chosen)} | of_constant


def _has_room(context: Context, needed: int) -> bool:
    """The baselines run on the host, so a GPU's budget does not bind them. Collective."""
    topology = context.topology
    is_short = topology.device.type == "cpu" and needed > context.memory_budget
    if (is_short := topology.any(is_short, topology.ranks)) and topology.rank == 0:
        events.note(
            f"The baseline of features only is left out, as it needs {format_bytes(needed)} of "
            "memory. To have it, give a larger --device-memory."
        )
    return not is_short
