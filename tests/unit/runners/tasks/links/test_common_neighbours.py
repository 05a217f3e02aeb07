"""Counting common neighbours around a hub."""

import time

import numpy as np

from runners.graph.csr import CsrGraph
from runners.tasks.links.common_neighbours import common_neighbours


def test_a_star_takes_no_time_per_pair_for_its_hub():
    leaves = np.arange(2, 200_000)
    hubs = np.zeros_like(leaves)
    graph = CsrGraph.from_edges(np.r_[leaves, 1, 1], np.r_[hubs, 0, 199_998], 200_000)
    common_neighbours(graph, hubs[:1], leaves[:1, None])  # Compiles it.
    started = time.process_time()
    for first, second in ((hubs, leaves), (leaves, hubs)):
        counts = common_neighbours(graph, first, second[:, None])[:, 0]
        assert leaves[counts == 1].tolist() == [199_998] and counts.sum() == 1
    assert time.process_time() - started < 2
