"""Whether a dataset holds out examples that shaped an earlier run's weights."""

import copy
from pathlib import Path

import numpy as np

from runners.datasets.base.raw import SPLIT_NAMES, TEST, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.tasks.vertices.table import listed_pairs, roles_in_training


def leak_from(predictions: Path | None, dataset: Dataset, directed: bool) -> str | None:
    """Return what the run with these `predictions` did, and the fix; None if nothing leaks."""
    is_of_edges = dataset.links or dataset.labelled_edges
    rows, flag = ("edges", "--edge-split-column") if is_of_edges else ("vertices", "--split-column")
    for role in (TEST, VAL):
        count = _num_seen(dataset, predictions, role, directed) if predictions else None
        if count is None:
            return (
                f"may have trained on this run's test {rows}: its predictions.csv, which would "
                "tell, is missing or damaged. Restore it"
            )
        if count:
            did = "trained or validated" if role == TEST else "trained"
            fix = "keep the splits of its predictions.csv"
            if dataset.links:  # Its table lists no training edges, so a new edge looks like one.
                did, fix = f"may have {did}", f"{fix} (label 1), and put all other edges in train"
            return (
                f"{did} on {count:,} of this run's {SPLIT_NAMES[role]} {rows}, which would raise "
                f"the scores. In a column for {flag}, {fix}"
            )
    return None


def _num_seen(dataset: Dataset, predictions: Path, role: int, directed: bool) -> int | None:
    """Count the examples of a split that were in an earlier one; None if the table is damaged."""
    if links := dataset.links:
        pairs, either_way = links.held_out[role].pairs, links.sides is None and not directed
        is_unseen = listed_pairs(predictions, dataset, pairs, (role, TEST), either_way)
        return None if is_unseen is None else int(np.count_nonzero(~is_unseen))
    rows = copy.copy(dataset)
    rows.split = (dataset.labelled_edges or dataset).split
    roles = roles_in_training(predictions, rows, (VAL, TRAIN) if role == TEST else (TRAIN,))
    return None if roles is None else int(np.count_nonzero(roles[rows.split == role]))
