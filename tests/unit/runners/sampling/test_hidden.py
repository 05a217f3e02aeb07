"""Hidden pairs leave a sample in both directions, and nothing else does."""

import numpy as np
import pytest

from runners.graph.csr import CsrGraph, as_ids
from runners.sampling.bulk import BulkSampler
from runners.sampling.hidden import HiddenEdges


def entries(rows, indptr, sources, weights):
    return sorted(zip(np.repeat(rows, np.diff(indptr)), sources, weights, strict=True))


@pytest.mark.parametrize("num_hidden", [0, 1, 25])
def test_exactly_the_hidden_pairs_are_missing(num_hidden):
    random = np.random.default_rng(num_hidden)
    ends = random.integers(12, size=(2, 40))
    ends = as_ids(ends[:, ends[0] != ends[1]])
    graph = CsrGraph.from_edges(*ends, 12, weights=random.integers(1, 9, ends.shape[1]))
    rows, pairs = as_ids(random.permutation(12)), ends[:, :num_hidden]
    whole, hidden = graph.neighbours(rows), HiddenEdges(pairs)
    every = entries(rows, whole.indptr, whole.sources, graph.weights_at(whole.positions()))
    expected = [edge for edge in every if set(edge[:2]) not in map(set, pairs.T)]
    assert (len(expected) < len(every)) == bool(num_hidden)

    edges = hidden.from_neighbours(graph.neighbours)(rows)
    weights = graph.weights_at(edges.positions())
    assert entries(rows, edges.indptr, edges.sources, weights) == expected
    ((layer,),) = BulkSampler(lambda ids: (graph, ids), graph, "sage", [-1]).sample([rows], [0])
    layer = hidden.from_layer(layer)
    assert entries(rows, layer.indptr, layer.ids[layer.columns], layer.values(graph)) == expected
