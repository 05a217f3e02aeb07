"""Scoring simple predictors of vertices, to set beside the trained model."""

from functools import partial

import numpy as np

from runners.context import Context
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.settings.metrics import METRICS, record_key
from runners.tasks.base import Array, Baselines, by_record_key
from runners.tasks.gathering import gather_arrays
from runners.tasks.vertices.edgeless import EdgelessModel, hidden_widths
from runners.tasks.vertices.labelling import Labelling


def score_baselines(context: Context, labelling: Labelling, metric: str) -> Baselines:
    """Score a constant, and the best model of features alone by validation. Collective."""
    dataset, view = context.dataset, context.dataset.evaluation_views[1]
    gather = partial(gather_arrays, context.topology)
    splits = {"val": context.owned(view, VAL), "test": context.owned(view, TEST)}
    training, validation = (dataset.labels[dataset.split == role] for role in (TRAIN, VAL))
    constant = labelling.constant_outputs(training, validation)

    def score(split: str, outputs: Array) -> dict[str, float]:
        labels = dataset.labels[splits[split]]
        return by_record_key(split, labelling.scores(outputs, labels, gather, metric))

    best, widths = None, hidden_widths(dataset.features.width)
    # Without validation only the last candidate counts, and that model contains the other.
    for width in widths if len(validation) else widths[-1:]:
        model = EdgelessModel(context, labelling, view, constant, width)
        for candidate in model.fit():
            outputs = model.outputs(splits["val"], candidate)
            found = score("val", outputs).get(record_key("val", metric))
            if found is None or best is None or METRICS[metric].is_better(found, best):
                best, chosen = found, partial(model.outputs, weights=candidate)
    features_only, of_constant = dict[str, float](), dict[str, float]()
    for split, vertices in splits.items():
        features_only |= score(split, chosen(vertices))
        of_constant |= score(split, np.broadcast_to(constant, (len(vertices), len(constant))))
    return {"features_only": features_only, labelling.constant_baseline: of_constant}
