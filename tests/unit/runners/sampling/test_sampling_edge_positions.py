"""Every source of rows on the host says where its entries lie in the graph's arrays."""

from functools import partial

import numpy as np
import pytest
from support.thread_ranks import on_ranks

from runners.graph.csr import SELF_LOOP, CsrGraph, as_ids
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.methods.bulk_sampling.row_blocks import RowBlocks
from runners.methods.vertex_cut.edge_policies import local_edges
from runners.sampling.bulk import BulkSampler
from runners.sampling.neighbours import sample_neighbours
from runners.sampling.subgraphs import InducedSubgraph

RANDOM = np.random.default_rng(0)
# The last two vertices have no edges.
GRAPH = CsrGraph.from_edges(*RANDOM.integers(0, 38, (2, 250)), 40, True, RANDOM.random(250) + 1)
IDS = as_ids(np.arange(40))
BATCHES = [IDS[[7, 3, 39]], IDS[:0], IDS[[20, 21, 5, 38]]]

ROW_SOURCES = {
    "whole": lambda graph: graph.neighbours,
    "sampled": lambda graph: partial(sample_neighbours, graph, fanout=2, key=1),
    "induced": lambda graph: InducedSubgraph(graph, IDS % 3 > 0).neighbours,
}


def assert_located(targets, sources, positions):
    is_loop = targets == sources
    assert (positions[is_loop] == SELF_LOOP).all() and not is_loop.all()
    assert (GRAPH.indices[positions] == sources)[~is_loop].all()
    assert (np.repeat(IDS, np.diff(GRAPH.indptr))[positions] == targets)[~is_loop].all()


def assert_layers_located(layers):
    for layer in layers:
        targets = np.repeat(layer.row_ids, np.diff(layer.indptr))
        assert_located(targets, layer.ids[layer.columns], layer.positions)


@pytest.mark.parametrize("kind", ROW_SOURCES)
def test_rows_have_positions_only_if_the_graph_has_edge_data(kind):
    vertices = IDS[::-1].copy()
    edges = ROW_SOURCES[kind](GRAPH)(vertices)
    assert_located(np.repeat(vertices, np.diff(edges.indptr)), edges.sources, edges.positions())
    assert ROW_SOURCES[kind](GRAPH.without_edge_data())(vertices).positions() is None


@pytest.mark.parametrize(("kind", "fanouts"), [("sage", [3, 2]), ("ladies", [8, 8])])
def test_rows_from_other_ranks_have_their_positions_in_the_whole_graph(kind, fanouts):
    def sample(topology):
        blocks = RowBlocks(GRAPH, topology, GridCell(topology.rank, [1, 1], 1, IDS % 2))
        return BulkSampler(blocks.select_rows, GRAPH, kind, fanouts).sample(BATCHES, [1, 2, 3])

    for first, _, last in on_ranks([1, 1], sample):
        assert_layers_located([*first, *last])


def test_joined_samples_keep_their_positions():
    sampler = BulkSampler(lambda vertices: (GRAPH, vertices), GRAPH, "sage", [3, 2, 2])
    assert_layers_located(sampler.join(sampler.sample(BATCHES, [1, 2, 3])))


def test_a_vertex_cut_counts_positions_across_its_blocks(monkeypatch):
    monkeypatch.setattr("runners.methods.vertex_cut.edge_policies._EDGES_PER_BLOCK", 17)
    arguments = IDS % 2, lambda s, d, masters, _: masters[d], 1, 2
    assert_located(*local_edges(GRAPH, *arguments))
    assert local_edges(GRAPH.without_edge_data(), *arguments)[2] is None
