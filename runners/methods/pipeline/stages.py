"""Dividing a model's layers among the stages of a pipeline."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from runners.datasets.loaded import View
from runners.models.layered import LayeredModel

# Time of one edge of an aggregation and of one row's norm, ReLU and dropout, per column, in units
# of one multiply-add of a dense product. Measured roughly, on a CPU.
_EDGE_COST, _ROW_COST = 4, 100


def split_layers(costs: Sequence[float], num_stages: int) -> list[range]:
    """Return consecutive, non-empty ranges of layers that minimise the largest total cost."""
    totals = np.cumsum([0, *costs])
    # best[n]: (largest cost, boundaries) for the first n layers in the stages so far.
    best = {n: (totals[n], [0, n]) for n in range(1, len(totals))}
    for stages in range(2, num_stages + 1):
        best = {
            n: min(
                (max(best[m][0], totals[n] - totals[m]), [*best[m][1], n])
                for m in range(stages - 1, n)
            )
            for n in range(stages, len(totals))
        }
    return [range(*bounds) for bounds in pairwise(best[len(costs)][1])]


def stage_layers(model: LayeredModel, view: View, num_stages: int) -> list[range]:
    if num_stages == 1:
        return [range(model.num_layers)]
    degree = view.graph.num_edges / int((view.owners >= 0).sum()) + 1
    costs = [
        sum(p.numel() for p in model.parameters_of(layer))
        + (_EDGE_COST * degree + _ROW_COST) * model.aggregated_width(layer)
        for layer in range(model.num_layers)
    ]
    return split_layers(costs, num_stages)
