"""A prepared dataset, memory-mapped."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from runners.cache import Cache
from runners.datasets.features import Features
from runners.datasets.raw import SPLIT_NAMES
from runners.graph.csr import Graph, Ids
from runners.job import PreparedData


@dataclass(frozen=True)
class View:
    """A graph, and the rank that owns each of its vertices."""

    graph: Graph
    owners: Ids


class Dataset:
    def __init__(self, data: PreparedData, cache: Cache) -> None:
        self.prepared = data
        self._cache = cache
        self.features = Features([cache.open(name) for name in data.features])
        self.labels: Ids = cache.open(data.labels)["labels"]
        self.split = cache.open(data.split)["split"]
        self.num_classes = int(self.labels.max()) + 1
        self.placement = cache.open(data.train_owners)
        self.train = self._view(data.train_graph, data.train_owners)

    def evaluation_views(self) -> tuple[View, View]:
        """The views for validation and for the test."""
        data = self.prepared
        assert data.val_graph is not None and data.eval_owners is not None
        return self._view(data.val_graph, data.eval_owners), self._view(
            data.graph, data.eval_owners
        )

    def summary(self) -> dict[str, Any]:
        counts = np.bincount(self.split, minlength=len(SPLIT_NAMES)).tolist()
        return {
            "key": self.prepared.split,
            "num_vertices": len(self.labels),
            "num_edges": Graph(**self._cache.open(self.prepared.graph)).num_edges,
            "num_features": self.features.width,
            "num_classes": self.num_classes,
            **{
                f"num_{name}": count
                for name, count in zip(SPLIT_NAMES[1:], counts[1:], strict=True)
            },
        }

    def _view(self, graph: str, owners: str) -> View:
        return View(Graph(**self._cache.open(graph)), self._cache.open(owners)["owners"])
