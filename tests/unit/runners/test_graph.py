import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support.strategies import dense, graphs

from runners.datasets.raw import TRAIN
from runners.datasets.synthetic import SHAPES, generate
from runners.graph.csr import Graph, as_ids, where
from runners.graph.partition import NO_OWNER, partition


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=120))
def test_edges_are_symmetrised_deduplicated_and_sorted(edges):
    graph = Graph.from_edges(*np.array(edges, dtype=int).reshape(-1, 2).T, 20)
    for vertex in range(20):
        expected = {b for a, b in edges if a == vertex} | {a for a, b in edges if b == vertex}
        row = graph.neighbours(as_ids(np.array([vertex])))[1]
        assert row.tolist() == [vertex, *sorted(expected - {vertex})]


@given(graphs(), st.integers(0, 4))
def test_closure_agrees_with_shortest_paths(graph, hops):
    roots = as_ids(np.arange(0, graph.num_vertices, 7))
    distances = csgraph.shortest_path(dense(graph), unweighted=True)[roots].min(axis=0)
    assert graph.closure(roots, hops).tolist() == np.flatnonzero(distances <= hops).tolist()


@given(graphs())
def test_induced_keeps_only_edges_between_members(graph):
    members = np.arange(graph.num_vertices) % 3 > 0
    assert (dense(graph.induced(members)) == dense(graph) * np.outer(members, members)).all()


@given(
    graphs(max_vertices=120), st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(1, 9)
)
def test_partition_owns_each_member_once_and_balances_training(graph, workers, stride):
    ids = np.arange(graph.num_vertices)
    members = ids % 5 != 4
    training = members & (ids % stride == 0)
    owners = partition(graph, members, training, workers)
    assert (owners[~members] == NO_OWNER).all()
    assert ((owners[members] >= 0) & (owners[members] < sum(workers))).all()
    servers = np.repeat(np.arange(len(workers)), workers)[owners[training]]
    fair = np.array(workers) / sum(workers) * training.sum()
    assert (np.bincount(servers, minlength=len(workers)) <= np.ceil(1.05 * fair)).all()
    assert (partition(graph, members, training, workers) == owners).all()


@pytest.mark.parametrize("workers", [[2, 2], [2, 1]])
def test_partition_cuts_far_less_than_chance_and_balances_work(workers):
    raw = generate(SHAPES["synthetic-arxiv"], 4000)
    graph = Graph.from_edges(raw.sources, raw.targets, 4000)
    everyone = np.ones(4000, dtype=bool)
    owners = partition(graph, everyone, raw.split == TRAIN, workers)
    assert ((owners[raw.sources] >= 2) != (owners[raw.targets] >= 2)).mean() < 0.2
    work = np.bincount(owners, graph.degrees(where(everyone)))
    assert work.max() < 1.25 * work.mean()
