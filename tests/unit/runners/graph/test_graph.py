import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csgraph
from support.strategies import dense, graphs

from runners.datasets.base.raw import TRAIN
from runners.datasets.named.synthetic import SHAPES, generate
from runners.graph.csr import CsrGraph, as_ids, where
from runners.graph.partition import NO_OWNER, partition


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=120))
def test_edges_are_symmetrised_deduplicated_and_sorted(edges):
    graph = CsrGraph.from_edges(*np.array(edges, dtype=int).reshape(-1, 2).T, 20)
    for vertex in range(20):
        expected = {b for a, b in edges if a == vertex} | {a for a, b in edges if b == vertex}
        row = graph.neighbours(as_ids(np.array([vertex]))).sources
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
    graph = CsrGraph.from_edges(raw.sources, raw.targets, 4000)
    everyone = np.ones(4000, dtype=bool)
    owners = partition(graph, everyone, raw.split == TRAIN, workers)
    assert ((owners[raw.sources] >= 2) != (owners[raw.targets] >= 2)).mean() < 0.2
    work = np.bincount(owners, graph.degrees(where(everyone)))
    assert work.max() < 1.25 * work.mean()


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 4)), max_size=60),
    st.booleans(),
)
def test_weights_of_repeats_add_up_and_the_heavier_direction_counts(edges, directed):
    sources, targets, weights = np.array([(0, 1, 2), *edges]).T
    expected = np.zeros((10, 10))
    np.add.at(expected, (targets, sources), weights)
    expected = expected if directed else np.maximum(expected, expected.T)
    np.fill_diagonal(expected, 1)
    graph, ids = CsrGraph.from_edges(sources, targets, 10, directed, weights), as_ids(np.arange(10))
    assert graph.num_edges == np.count_nonzero(expected) - 10

    def looked_up(graph):
        rows, matrix = graph.neighbours(ids), np.zeros((10, 10))
        targets = np.repeat(ids, np.diff(rows.indptr))
        matrix[targets, rows.sources] = graph.weights_at(rows.positions())
        return matrix

    assert (looked_up(graph) == expected).all()
    members = ids % 3 > 0
    kept = np.outer(members, members) | np.eye(10, dtype=bool)
    assert (looked_up(graph.induced(members)) == expected * kept).all()
    assert graph.select(ids[1:2]).weights.tolist() == [w for w in np.delete(expected[1], 1) if w]


def test_edges_past_32_bits_are_found(tmp_path):
    """The files are sparse, so only the last row's pages exist."""
    size = 2**31 + 2
    indices, weights = (np.memmap(tmp_path / kind, kind, "w+", shape=size) for kind in ("i4", "f4"))
    indices[-2:], weights[-2:] = (0, 1), (5, 7)
    graph = CsrGraph(
        np.array([0, size - 2, size - 2, size]), np.asarray(indices), np.asarray(weights)
    )
    last = as_ids(np.array([2]))
    assert graph.degrees(as_ids(np.arange(3))).tolist() == [2**31 + 1, 1, 3]
    assert graph.neighbours(last).sources.tolist() == [2, 0, 1]
    assert graph.weights_at(graph.neighbours(last).positions()).tolist() == [1, 5, 7]
    assert graph.closure(last, 1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("workers", "directed"), [([1, 1], False), ([2, 1], True)])
def test_a_large_graph_is_cut_nearly_as_well_as_by_metis_alone(monkeypatch, workers, directed):
    raw = generate(SHAPES["synthetic-products"], 12000)
    graph = CsrGraph.from_edges(raw.sources, raw.targets, 12000, directed)
    arguments = (graph, np.ones(12000, dtype=bool), raw.split == TRAIN, workers)
    direct = partition(*arguments)
    monkeypatch.setattr("runners.graph.partition._MAX_METIS_EDGES", 20_000)
    owners = partition(*arguments)
    cuts = [(parts[raw.sources] != parts[raw.targets]).mean() for parts in (owners, direct)]
    assert (owners != direct).any() and cuts[0] < 1.2 * cuts[1]
    work = np.bincount(owners, np.diff(graph.indptr))
    assert work.max() < 1.15 * work.mean()
    assert (partition(*arguments) == owners).all()


@given(graphs(max_vertices=120), st.integers(2, 5))
def test_the_path_for_large_graphs_takes_any_graph(graph, num_servers):
    everyone = np.ones(graph.num_vertices, dtype=bool)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runners.graph.partition._MAX_METIS_EDGES", 40)
        owners = partition(graph, everyone, everyone, [1] * num_servers)
    assert owners.min() >= 0 and owners.max() < num_servers
    assert np.bincount(owners).max() <= np.ceil(1.05 * graph.num_vertices / num_servers)
