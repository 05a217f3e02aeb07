"""What preparing a graph tells the user, and what it refuses."""

from dataclasses import replace

import numpy as np
import pytest
from support.data import loader
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError
from runners.graph import partition

TOY = random_graph(60)


@pytest.fixture
def load(tmp_path):
    def load(graph=TOY, workers=(1,), arrays=None, **chosen):
        path = write_arrays(tmp_path / "g.npz", graph, **arrays or {})
        return loader(tmp_path)(path, workers, **chosen)

    return load


def test_the_summary_gives_the_size_of_an_inductive_training_graph(load, capsys):
    is_train = TOY.split == 1
    pairs = zip(TOY.sources, TOY.targets, strict=True)
    edges = {frozenset(pair) for pair in pairs if is_train[[*pair]].all() and pair[0] != pair[1]}
    load(inductive=True)
    line = f"Training graph: {is_train.sum()} vertices, {len(edges)} two-way edges."
    assert line in capsys.readouterr().out


def test_an_inductive_run_needs_an_edge_between_training_vertices(load):
    kept = (TOY.split[TOY.sources] != 1) | (TOY.split[TOY.targets] != 1)
    apart = replace(TOY, sources=TOY.sources[kept], targets=TOY.targets[kept])
    assert load(apart).train.graph.num_edges
    with pytest.raises(UserError, match="--inductive would train on no edges"):
        load(apart, inductive=True)


def test_repeats_count_once_and_are_told(load, capsys):
    ring = np.arange(60)
    sources, targets = np.r_[ring, [0] * 40, 1], np.r_[(ring + 1) % 60, [1] * 40, 0]
    graph = load(replace(TOY, sources=sources, targets=targets)).train.graph
    assert graph.weights is None and graph.num_edges == 120
    assert "repeats, counted once: 40; reverses merged: 1" in capsys.readouterr().out


def test_a_random_partition_does_without_metis_and_is_the_advice_if_that_fails(load, monkeypatch):
    def out_of_memory(*_, **__):
        raise MemoryError

    monkeypatch.setattr(partition, "_metis", out_of_memory)
    with pytest.raises(UserError, match=r"while partitioning .* --partition random"):
        load(workers=(1, 1))
    for view in load(workers=(1, 1), partition="random").evaluation_views:
        assert np.bincount(view.owners).tolist() == [30, 30]


@pytest.mark.parametrize(
    ("chosen", "is_advised"),
    [
        ({}, True),
        ({"inductive": True}, False),
        ({"for_training": False}, False),
        ({"learned_embeddings": 4}, False),
    ],
)
def test_embeddings_are_advised_only_where_they_can_be_added(load, capsys, chosen, is_advised):
    load(arrays={"x": None}, **chosen)
    assert ("--learned-embeddings" in capsys.readouterr().out) == is_advised


def test_a_prediction_without_labels_hears_nothing_of_them(tmp_path, capsys):
    (tmp_path / "nodes.csv").write_text("id,a\nx,1\ny,2\n")
    (tmp_path / "edges.csv").write_text("source,target\nx,y\n")
    loader(tmp_path)(tmp_path, for_training=False)
    told = capsys.readouterr().out.replace(str(tmp_path), "").lower()
    assert "2 vertices" in told and "label" not in told and "split" not in told
