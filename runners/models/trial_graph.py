"""The small graphs on which users' models are tried."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.base.cache import Cache
from runners.datasets.loaded import View
from runners.formats.schema import Schema
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.models.typed_trial import typed_view

NUM_VERTICES, NUM_PARTS = 67, 3
_MOST_SAMPLED, _MOST_SAMPLED_VALUES, _MOST_SAMPLED_EDGES = 600, 1 << 20, 10_000


@dataclass(frozen=True)
class TrialGraph:
    view: View
    x: Tensor

    @classmethod
    def made_up(cls, width: int, schema: Schema | None = None) -> "TrialGraph":
        if schema:
            view = typed_view(schema, NUM_PARTS, has_weights=True)[0]
        else:
            sources, targets, weights = _ring()
            graph = CsrGraph.from_edges(sources, targets, NUM_VERTICES, False, weights)
            view = View(graph, _ring_owners(), Cache(), "")
        return cls(view, _made_up_rows(len(view.owners), width))

    @classmethod
    def with_sample(cls, view: View, sample: Ids, x: Tensor, directed: bool) -> "TrialGraph":
        """Return the made-up graph, and beside it that among the ascending `sample` of `view`.

        The sample brings what a model may branch on: real features, hubs, and lone vertices.
        """
        rows = view.graph.select(sample)
        kept = np.flatnonzero(np.isin(rows.indices, sample))
        kept = kept[:: len(kept) // _MOST_SAMPLED_EDGES + 1]
        indices = as_ids(np.searchsorted(sample, rows.indices[kept]))
        among = CsrGraph(np.searchsorted(kept, rows.indptr), indices, **rows.edge_data(kept))
        if view.schema:
            sampled = sample, replace(view, graph=among)
            typed, places = typed_view(view.schema, NUM_PARTS, among.weights is not None, sampled)
            joined = _made_up_rows(len(typed.owners), x.shape[1])
            joined[places] = x.to(joined)
            return cls(typed, joined)
        sources, targets, weights = _ring()
        sources = np.r_[sources, NUM_VERTICES + among.indices]
        targets = np.r_[
            targets, NUM_VERTICES + np.arange(len(sample)).repeat(np.diff(among.indptr))
        ]
        weights = None if among.weights is None else np.r_[weights, among.weights]
        whole = CsrGraph.from_edges(sources, targets, NUM_VERTICES + len(sample), directed, weights)
        owners = as_ids(np.r_[_ring_owners(), np.arange(len(sample)) % NUM_PARTS])
        made_up = _made_up_rows(NUM_VERTICES, x.shape[1])
        return cls(View(whole, owners, Cache(), ""), torch.cat([made_up, x.to(made_up)]))

    def with_edges(self, **arrays: Any) -> "TrialGraph":
        """Return it with other values in some of the `CsrGraph`'s arrays."""
        return replace(self, view=replace(self.view, graph=replace(self.view.graph, **arrays)))


def sample_of(graph: CsrGraph, vertices: Ids, width: int) -> Ids:
    """Return a few of `vertices`: the one with most edges, its neighbours, and others."""
    half = max(min(_MOST_SAMPLED, _MOST_SAMPLED_VALUES // width) // 2, 1)
    hub = vertices[np.argsort(graph.degrees(vertices))[-1:]]
    near = np.intersect1d(graph.neighbours(hub).sources, vertices)[:half]
    return as_ids(np.unique(np.r_[hub, near, vertices[:: len(vertices) // half + 1]]))


def _made_up_rows(count: int, width: int) -> Tensor:
    """Numbers between 0 and 1 suit a model that takes logarithms or indices."""
    return torch.from_numpy(np.random.default_rng(1).uniform(0.01, 0.99, (count, width))).float()


def _ring_owners() -> Ids:
    return as_ids(np.searchsorted([15, 37], np.arange(NUM_VERTICES), side="right"))


def _ring() -> tuple[Any, Any, Any]:
    """Return the edges and weights of a ring with short cuts and a hub."""
    random, vertices = np.random.default_rng(0), np.arange(NUM_VERTICES)
    starts = random.integers(NUM_VERTICES, size=40)
    sources = np.r_[vertices, starts, 40:64:2, 3, 20, 50, 8]
    targets = np.r_[vertices + 1, starts + random.integers(-5, 6, 40), [39] * 12, 27, 58, 10, 39]
    return sources, targets % NUM_VERTICES, random.uniform(0.5, 2, len(sources))
