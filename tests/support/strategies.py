"""Hypothesis strategies."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from runners.graph.csr import CsrGraph


@st.composite
def graphs(draw, max_vertices=40):
    num_vertices = draw(st.integers(1, max_vertices))
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    edges = random.integers(num_vertices, size=(2, draw(st.integers(0, 5 * num_vertices))))
    return CsrGraph.from_edges(*edges, num_vertices)


def dense(graph):
    arrays = (np.ones(graph.num_edges), graph.indices, graph.indptr)
    return sparse.csr_array(arrays, shape=(graph.num_vertices,) * 2).toarray()
