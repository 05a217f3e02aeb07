"""The small graphs on which users' models are tried."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.graph.csr import CsrGraph, Ids, as_ids, where

NUM_VERTICES, NUM_PARTS = 67, 3
_MOST_SAMPLED, _MOST_SAMPLED_VALUES, _MOST_SAMPLED_EDGES = 600, 1 << 20, 10_000


@dataclass(frozen=True)
class TrialGraph:
    graph: CsrGraph
    x: Tensor
    owners: Ids

    @classmethod
    def made_up(cls, width: int) -> "TrialGraph":
        sources, targets, weights = _ring()
        graph = CsrGraph.from_edges(sources, targets, NUM_VERTICES, False, weights)
        # Numbers between 0 and 1 suit a model that takes logarithms or indices.
        values = np.random.default_rng(1).uniform(0.01, 0.99, (NUM_VERTICES, width))
        owners = as_ids(np.searchsorted([15, 37], np.arange(NUM_VERTICES), side="right"))
        return cls(graph, torch.from_numpy(values).float(), owners)

    @classmethod
    def with_sample(cls, graph: CsrGraph, sample: Ids, x: Tensor, directed: bool) -> "TrialGraph":
        """Return the made-up graph, and beside it that among the ascending `sample` of `graph`.

        The sample brings what a model may branch on: real features, hubs, and lone vertices.
        """
        made, (sources, targets, weights) = cls.made_up(x.shape[1]), _ring()
        rows = graph.select(sample)
        kept = where(np.isin(rows.indices, sample))
        kept = kept[:: len(kept) // _MOST_SAMPLED_EDGES + 1]
        sources = np.r_[sources, NUM_VERTICES + np.searchsorted(sample, rows.indices[kept])]
        targets = np.r_[targets, NUM_VERTICES + np.searchsorted(rows.indptr[1:], kept, "right")]
        weights = None if rows.weights is None else np.r_[weights, rows.weights[kept]]
        whole = CsrGraph.from_edges(sources, targets, NUM_VERTICES + len(sample), directed, weights)
        owners = as_ids(np.r_[made.owners, np.arange(len(sample)) % NUM_PARTS])
        return cls(whole, torch.cat([made.x, x.to(made.x)]), owners)


def sample_of(graph: CsrGraph, vertices: Ids, width: int) -> Ids:
    """Return a few of `vertices`: the one with most edges, its neighbours, and others."""
    half = max(min(_MOST_SAMPLED, _MOST_SAMPLED_VALUES // width) // 2, 1)
    hub = vertices[np.argsort(graph.degrees(vertices))[-1:]]
    near = np.intersect1d(graph.neighbours(hub).sources, vertices)[:half]
    return as_ids(np.unique(np.r_[hub, near, vertices[:: len(vertices) // half + 1]]))


def _ring() -> tuple[Any, Any, Any]:
    """Return the edges and weights of a ring with short cuts and a hub."""
    random, vertices = np.random.default_rng(0), np.arange(NUM_VERTICES)
    starts = random.integers(NUM_VERTICES, size=40)
    sources = np.r_[vertices, starts, 40:64:2, 3, 20, 50, 8]
    targets = np.r_[vertices + 1, starts + random.integers(-5, 6, 40), [39] * 12, 27, 58, 10, 39]
    return sources, targets % NUM_VERTICES, random.uniform(0.5, 2, len(sources))
