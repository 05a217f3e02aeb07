"""The minimum cut that chooses copies, against trying every choice."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.matching import matching_size

from runners.graph.copies import EDGES_PER_ROW, choose_copies
from runners.graph.csr import CsrGraph, as_ids

SERVERS = as_ids(np.array([0, 0, 0, 1, 1, 2, 2]))
OUTPUTS = [as_ids(np.arange(2)), as_ids(np.arange(3))]


def cost_of(copies, edges, fetch_cost):
    """`copies` has the set of remote inputs that each layer's server computes, from the top."""
    total, above = 0, set()
    for outputs, held in zip(OUTPUTS, copies, strict=True):
        remote = [(u, v) for u, v in edges if SERVERS[u] and u not in held]
        fetched = {u for u, v in remote if v in above}
        cut = [(u, v) for u, v in remote if v in outputs and u not in fetched]
        ends = np.reshape([(u, 0, v, SERVERS[u]) for u, v in cut], (-1, 4))
        num_crossing = len(fetched) + (matching_size(ends[:, :2], ends[:, 2:]) if cut else 0)
        total += EDGES_PER_ROW * (fetch_cost * num_crossing + len(held))
        total += sum(v in held for _, v in edges) + len(held)
        above = held
    return total


@given(st.sets(st.tuples(*[st.integers(0, 6)] * 2), min_size=1, max_size=20), st.integers(1, 5))
def test_no_other_choice_costs_less(pairs, fetch_cost):
    graph = CsrGraph.from_edges(*np.array(sorted(pairs)).T, len(SERVERS), True, None)
    edges = [(u, v) for u, v in pairs if u != v]
    chosen = [set(held.tolist()) for held in choose_copies(graph, SERVERS, 0, OUTPUTS, fetch_cost)]
    assert chosen[0] <= chosen[1]
    choices = (
        [{v for v, depth in enumerate(depths, 3) if depth <= hop} for hop in range(2)]
        for depths in product(range(3), repeat=4)
    )
    least = min(cost_of(choice, edges, fetch_cost) for choice in choices)
    assert cost_of(chosen, edges, fetch_cost) == least
