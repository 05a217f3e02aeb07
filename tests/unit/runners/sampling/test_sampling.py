import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from support.strategies import dense, graphs

from runners.base.keys import keyed_hash, make_key, shuffled
from runners.graph.csr import CsrGraph, as_ids, where
from runners.sampling.neighbours import sample_neighbours
from runners.sampling.subgraphs import expand, random_walks

KEYS = st.integers(0, 2**32 - 1)


def rows(graph, vertices, fanout, key):
    edges = sample_neighbours(graph, as_ids(np.array(vertices)), fanout, key)
    return [row.tolist() for row in np.split(edges.sources, edges.indptr[1:-1])]


@given(graphs(), st.integers(0, 6), KEYS)
def test_sampled_rows_are_distinct_real_neighbours_whoever_asks(graph, fanout, key):
    links = dense(graph)
    for vertex, row in enumerate(rows(graph, range(graph.num_vertices), fanout, key)):
        assert row[0] == vertex
        assert links[vertex, row[1:]].all()
        assert len(set(row)) == len(row) == 1 + min(fanout, links[vertex].sum())
        assert rows(graph, [vertex], fanout, key) == [row]


def test_neighbours_are_drawn_uniformly():
    star = CsrGraph.from_edges(np.zeros(30), np.arange(1, 31), 31)
    picks = [rows(star, [0], 5, make_key("draw", n))[0][1:] for n in range(3000)]
    assert chisquare(np.bincount(np.ravel(picks))[1:]).pvalue > 0.001


@given(graphs(), st.integers(0, 3), KEYS)
def test_expansion_without_a_limit_is_the_closure(graph, hops, key):
    inside = np.arange(graph.num_vertices) % 4 == 0
    chosen = expand(graph, inside, hops, -1, key)
    assert where(chosen).tolist() == graph.closure(where(inside), hops).tolist()


@given(graphs(), st.integers(0, 3), KEYS)
def test_each_boundary_vertex_admits_its_fanout_and_no_more(graph, fanout, key):
    inside = np.arange(graph.num_vertices) % 4 == 0
    admitted = expand(graph, inside, 1, fanout, key) & ~inside
    outward = dense(graph)[inside]
    quota = np.minimum(outward[:, ~inside].sum(axis=1), fanout)
    assert (outward[:, admitted].sum(axis=1) >= quota).all()
    assert admitted.sum() <= quota.sum()


def test_expansion_prefers_neighbours_with_many_unchosen_links():
    # Vertex 0 sees 1, 2 and 3. From 2 two links lead on, from 1 one, and from 3 none.
    graph = CsrGraph.from_edges(np.array([0, 0, 0, 2, 2, 1]), np.array([1, 2, 3, 4, 5, 6]), 7)
    inside = np.arange(7) == 0
    for key in range(20):
        assert where(expand(graph, inside, 1, 1, key)).tolist() == [0, 2]
        assert where(expand(graph, inside, 1, 2, key)).tolist() == [0, 1, 2]


@given(graphs(), st.integers(0, 4), KEYS)
def test_a_walk_stays_within_its_length(graph, length, key):
    root = as_ids(np.array([0]))
    visited = set(where(random_walks(graph, root, length, key)))
    assert {0} <= visited <= set(graph.closure(root, length))
    assert len(visited) <= length + 1


@given(KEYS)
def test_the_hash_is_one_to_one_and_subsets_keep_their_order(key):
    ids = np.arange(2**31 - 500, 2**31)
    assert len(set(keyed_hash(ids, key))) == len(ids)
    assert shuffled(ids[::2], key).tolist() == [v for v in shuffled(ids, key) if v % 2 == 0]


def test_an_expansion_counts_a_neighbour_once_however_many_edges_lead_from_it():
    graph = CsrGraph(np.array([0, 41, 41, 41]), as_ids(np.repeat([1, 2], [40, 1])))
    for key in range(8):
        assert expand(graph, np.array([True, False, False]), 1, 2, key).all()
