"""A small graph with the types and relations of a schema, on which users' models are tried."""

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Cache
from runners.datasets.loaded import View
from runners.formats.schema import Schema
from runners.graph.csr import CsrGraph, Ids, as_ids

_FEWEST_VERTICES, _REACH = 37, 3


def typed_view(
    schema: Schema, num_parts: int, has_weights: bool, sampled: tuple[Ids, View] | None = None
) -> tuple[View, Ids]:
    """Return the graph, and where in it the vertices of a sample are. No two types are as large.

    `sampled` has ascending vertices of the real graph, and the edges among them by their places.
    """
    types = schema.type_of(sampled[0] if sampled else np.empty(0, np.int32))
    num_sampled, totals = np.bincount(types, minlength=len(schema.types)), list[int]()
    for count in num_sampled.tolist():
        totals.append(_FEWEST_VERTICES + count)
        while totals[-1] in totals[:-1]:
            totals[-1] += 1
    starts, num_made_up = np.cumsum([0, *totals]), totals - num_sampled
    places = as_ids(np.arange(len(types)) + num_made_up.cumsum()[types])
    owners = np.arange(starts[-1]) % num_parts
    for start, count in zip(starts, num_made_up, strict=False):
        owners[start : start + count] = np.arange(count) * num_parts // count

    random, entries, tables = np.random.default_rng(0), [np.empty((5, 0))], []
    for number, relation in enumerate(schema.relations):
        ends = _ends(num_made_up[relation.source], num_made_up[relation.target], random)
        ends += starts[[relation.source, relation.target], None]
        ends = ends if relation.num_edges else ends[:, :0]
        weights = 0.5 + 1.5 * random.random(len(ends.T))
        table = random.uniform(0.01, 0.99, (ends.shape[1], relation.num_features))
        if sampled:
            real = sampled[1].graph
            chosen = np.flatnonzero(real.relations == number)
            targets = np.searchsorted(real.indptr[1:], chosen, side="right")
            ends = np.hstack([ends, places[np.stack([real.indices[chosen], targets])]])
            more = np.ones(len(chosen)) if real.weights is None else real.weights[chosen]
            weights = np.concatenate([weights, more])
            rows = np.empty((len(chosen), 0), np.float32)
            if relation.num_features and real.edge_rows is not None:
                rows = sampled[1].edge_features[number][real.edge_rows[chosen]]
            table = np.vstack([table, rows])
        count = len(weights)
        entries.append(np.vstack([ends, weights, np.full(count, number), np.arange(count)]))
        tables.append(table.astype(np.float32))

    joined = np.hstack(entries)
    sources, targets, weights, relations, edge_rows = joined[:, np.lexsort(joined[:2])]
    graph = CsrGraph(
        indptr=np.searchsorted(targets, np.arange(starts[-1] + 1)),
        indices=as_ids(sources),
        weights=weights.astype(np.float32) if has_weights else None,
        relations=relations.astype(np.int16),
        edge_rows=as_ids(edge_rows),
    )
    resized = tuple(
        kind.model_copy(update={"start": int(start), "stop": int(start + total)})
        for kind, start, total in zip(schema.types, starts, totals, strict=False)
    )
    small = schema.model_copy(update={"types": resized})
    return View(graph, as_ids(owners), Cache(), "", small, tables), places


def with_edges_in_all(schema: Schema) -> Schema:
    """Return a schema in whose graph no relation is empty, so that every layer runs."""
    relations = tuple(relation.model_copy(update={"num_edges": 1}) for relation in schema.relations)
    return schema.model_copy(update={"relations": relations})


def _ends(num_sources: int, num_targets: int, random: np.random.Generator) -> NDArray[np.int64]:
    """Return edges between vertices at about the same place in their types, with a hub.

    One more leads from the first to the last and never back, as in a graph that is split by time.
    """
    targets = np.r_[:num_targets, random.integers(num_targets, size=num_targets), [5] * 6]
    sources = targets * num_sources // num_targets + random.integers(-_REACH, _REACH, len(targets))
    return np.array([[*sources.clip(0, num_sources - 1), 0], [*targets, num_targets - 1]])
