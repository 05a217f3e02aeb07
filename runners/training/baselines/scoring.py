"""Scoring simple predictors, to set beside the trained model."""

from functools import partial

import numpy as np

from runners.datasets.base.raw import SPLIT_NAMES, TEST, TRAIN, VAL
from runners.methods.context import Context
from runners.settings.metrics import METRICS, record_key
from runners.tasks.base import Array, Scores
from runners.training.baselines.common_neighbours import common_neighbours, degree_product
from runners.training.baselines.edgeless import EdgelessModel, hidden_widths
from runners.training.evaluation import gather_arrays
from runners.training.links.evaluation import Scorer, link_scores


def score_baselines(context: Context, metric: str | None) -> dict[str, dict[str, float]]:
    """Return a record's `baselines`. Validation by `metric` chooses the model. Collective."""
    assert metric is not None
    if context.dataset.links:
        return _of_links(context, metric)
    dataset, task = context.dataset, context.vertex_task
    view, gather = dataset.evaluation_views[1], partial(gather_arrays, context.topology)
    splits = {"val": context.owned(view, VAL), "test": context.owned(view, TEST)}
    constant = task.constant_outputs(*(dataset.labels[dataset.split == r] for r in (TRAIN, VAL)))

    def score(split: str, outputs: Array) -> dict[str, float]:
        found = task.scores(outputs, dataset.labels[splits[split]], gather, metric) or {}
        return _by_key(split, found)

    best, widths = None, hidden_widths(dataset.features.width)
    # Without validation only the last candidate counts, and that model contains the other.
    for width in widths if (dataset.split == VAL).any() else widths[-1:]:
        model = EdgelessModel(context, view, constant, width)
        for candidate in model.fit():
            outputs = model.outputs(splits["val"], candidate)
            found = score("val", outputs).get(record_key("val", metric))
            if found is None or best is None or METRICS[metric].is_better(found, best):
                best, chosen = found, partial(model.outputs, weights=candidate)
    features_only, majority = dict[str, float](), dict[str, float]()
    for split, vertices in splits.items():
        features_only |= score(split, chosen(vertices))
        majority |= score(split, np.broadcast_to(constant, (len(vertices), len(constant))))
    return {"features_only": features_only, task.constant_baseline: majority}


def _of_links(context: Context, metric: str) -> dict[str, dict[str, float]]:
    links, view = context.dataset.links, context.dataset.evaluation_views[1]
    assert links is not None
    score: Scorer
    if links.sides is None:
        name, score = "common_neighbours", partial(common_neighbours, view.graph)
    else:
        degrees = np.bincount(links.visible().ravel(), minlength=len(links.sides))
        name, score = "degree_product", partial(degree_product, degrees)
    found = dict[str, float]()
    for role in (VAL, TEST):
        found |= _by_key(SPLIT_NAMES[role], link_scores(context, view, score, role, metric) or {})
    return {name: found}


def _by_key(split: str, scores: Scores) -> dict[str, float]:
    return {record_key(split, name): score for name, score in scores.items() if score is not None}
