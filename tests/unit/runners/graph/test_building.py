"""Rows from lists of edges, against a dictionary of the edges."""

from collections import Counter

import numpy as np
import pytest

from runners.base import spilling
from runners.graph import building
from runners.graph.csr import CsrGraph


def expected_entries(sources, targets, weights, directed):
    totals = Counter()
    for edge, (source, target) in enumerate(zip(sources.tolist(), targets.tolist(), strict=True)):
        totals[target, source] += 1 if weights is None else float(weights[edge])
    entries = {}
    for (row, column), total in totals.items():
        if row != column and total:
            for pair in [(row, column)] if directed else [(row, column), (column, row)]:
                entries[pair] = 1 if weights is None else max(total, entries.get(pair, 0))
    return sorted((*pair, weight) for pair, weight in entries.items())


@pytest.mark.parametrize("is_large", [False, True])
def test_any_list_of_edges_gives_its_distinct_entries_in_order(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(spilling, "_MIN_SPILLED_BYTES", 1)
        monkeypatch.setattr(spilling, "_CELLS_PER_BLOCK", 37)
        monkeypatch.setattr(building, "_MIN_BUCKET_SIZE", 20)
        monkeypatch.setattr(building, "usable_cores", lambda: 3)
    for seed in range(60):
        random = np.random.default_rng(seed)
        num_vertices = int(random.choice([1, 2, 9, 100, 70_000, 300_000]))
        shape = (random.choice([0, 1, 40, 500]), 2)
        skewed = num_vertices * random.random(shape) ** random.choice([1, 20])
        ends = skewed.astype(random.choice(["i4", "i8", "u8"]))
        sources, targets = (num_vertices - 1 - ends if seed % 5 == 0 else ends).T
        weights = random.integers(0, 5, len(ends)) / 2 if seed % 3 else None
        directed = bool(seed % 2)
        with spilling.spilling_to(tmp_path):
            graph = CsrGraph.from_edges(sources, targets, num_vertices, directed, weights)
        expected = expected_entries(sources, targets, weights, directed)
        rows = np.repeat(np.arange(num_vertices), np.diff(graph.indptr))
        found = np.ones(len(rows)) if graph.weights is None else graph.weights
        assert list(zip(rows, graph.indices, found, strict=True)) == expected, seed
        assert (graph.weights is None) == all(weight == 1 for *_, weight in expected)
