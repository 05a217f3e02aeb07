"""The rows of the labelled table of edges."""

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from runners.context import Context
from runners.datasets.features import Features, pack_features
from runners.datasets.loaded import Dataset, View
from runners.datasets.typed.stored import LabelledEdges
from runners.graph.csr import Ids


def labelled_edges(dataset: Dataset) -> LabelledEdges:
    assert dataset.labelled_edges is not None
    return dataset.labelled_edges


def edge_ends(dataset: Dataset, edges: Ids) -> Ids:
    """Return [2, edges]: the sources, and the targets."""
    table = labelled_edges(dataset)
    return np.stack([table.sources[edges], table.targets[edges]])


def edge_features(dataset: Dataset) -> NDArray[np.float32]:
    return dataset.edge_features(labelled_edges(dataset).relation)


def edges_as_vertices(context: Context, view: View) -> Context:
    """Return a context whose labels, split and features are those of the edges, each of which
    belongs to its source's owner in `view`. What scores and writes vertices then serves edges."""
    table, rows = labelled_edges(context.dataset), copy.copy(context.dataset)
    rows.labels, rows.split, rows.has_given_split = table.labels, table.split, table.has_given_split
    features = edge_features(context.dataset)
    if not features.shape[1]:
        features = np.broadcast_to(np.float32(0), (len(features), 1))
    rows.features = Features([pack_features(features)])
    rows.evaluation_views = (replace(view, owners=view.owners[table.sources]),) * 2
    return replace(context, dataset=rows)
