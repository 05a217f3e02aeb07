"""How a worker's rows are stored, ordered and multiplied must not change what it computes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy import sparse
from support.alone import make_trainer
from support.graphs import random_graph, write_npz
from support.strategies import graphs

from runners.blocks import layout
from runners.datasets.features import Features, pack_features
from runners.graph.csr import CsrGraph, as_ids
from runners.graph.ordering import clustered
from runners.kernels.sparse_rows import SparseRows
from runners.step.inputs import InputStore


@pytest.fixture(scope="module")
def bag_of_words(tmp_path_factory):
    words = sparse.random_array((120, 30), density=0.1, format="csr", random_state=0)
    parts = {
        f"attr_{part}": getattr(words, part) for part in ("data", "indices", "indptr", "shape")
    }
    path = tmp_path_factory.mktemp("words") / "words.npz"
    return str(write_npz(path, random_graph(120), attr_matrix=None, **parts))


def two_steps(folder, **settings):
    trainer = make_trainer(folder, **{"method": "flx"} | settings)
    steps = [
        (loss, trainer.optimizer.gradients.clone()) for e in (0, 1) for loss in trainer.steps(e)
    ]
    return trainer.method.batch, [steps, trainer.validate()]


@pytest.mark.parametrize("n_hidden", [8, 40])
@pytest.mark.parametrize("model", ["graphsage", "gcn", "deepgcn", "gcnii"])
def test_sparse_features_train_as_dense_ones(bag_of_words, tmp_path, monkeypatch, model, n_hidden):
    settings = {"dataset": bag_of_words, "model": model, "n_hidden": n_hidden, "n_layers": 3}
    batch, results = two_steps(tmp_path, **settings)
    assert isinstance(batch.inputs.features, SparseRows)
    monkeypatch.setattr(InputStore, "_sparse", InputStore._dense)
    torch.testing.assert_close(results, two_steps(tmp_path, **settings)[1], rtol=0, atol=1e-12)


def test_rows_come_from_overlapping_shards_in_the_order_asked():
    matrix = sparse.random_array((20, 50), density=0.1, format="csr", random_state=0, dtype="f4")
    held = [as_ids(np.arange(0, 12)), as_ids(np.arange(8, 19))]
    features = Features([pack_features(matrix[ids], ids) for ids in held])
    wanted = as_ids(np.array([18, 9, 0, 9, 13]))
    assert np.array_equal(features.sparse_rows(wanted).toarray(), matrix[wanted].toarray())
    assert np.array_equal(features.rows(wanted), matrix[wanted].toarray())
    with pytest.raises(LookupError, match="vertex 19"):
        features.sparse_rows(wanted + 1)


@given(graphs())
def test_clustering_only_reorders(graph):
    vertices = as_ids(np.flatnonzero(np.arange(graph.num_vertices) % 3))
    assert sorted(clustered(graph, vertices)) == vertices.tolist()


def test_clustering_brings_hidden_communities_together():
    random = np.random.default_rng(0)
    sources = random.integers(5000, size=40000)
    targets = sources // 250 * 250 + random.integers(250, size=40000)
    targets[::5] = random.integers(5000, size=8000)
    names = random.permutation(5000)
    graph = CsrGraph.from_edges(names[sources], names[targets], 5000)
    places = np.argsort(clustered(graph, as_ids(np.arange(5000))))[names]
    assert np.mean(abs(places[sources] - places[targets]) < 250) > 0.7


@pytest.mark.parametrize("method", ["full-batch", "flx"])
def test_the_order_of_rows_changes_no_result(small_graph, tmp_path, monkeypatch, method):
    plain, expected = two_steps(tmp_path, dataset=str(small_graph), method=method)
    monkeypatch.setattr(layout, "_MIN_CLUSTERED", 0)
    batch, results = two_steps(tmp_path, dataset=str(small_graph), method=method)
    assert not torch.equal(batch.blocks[0].inputs.ids, plain.blocks[0].inputs.ids)
    torch.testing.assert_close(results, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("model", ["graphsage", "gcn", "deepgcn", "gcnii"])
def test_models_train_alike_on_compiled_kernels_and_on_torch(
    small_graph, tmp_path, monkeypatch, model
):
    monkeypatch.setattr("runners.kernels.dense._MIN_WORK", 0)
    monkeypatch.setattr("runners.kernels.base.host._MIN_LARGE_BYTES", 1)
    results = two_steps(tmp_path, dataset=str(small_graph), model=model)[1]
    for module in ("activation", "adjacency", "dense", "dropout"):
        monkeypatch.setattr(f"runners.kernels.{module}.is_compiled_for", lambda _: False)
    expected = two_steps(tmp_path, dataset=str(small_graph), model=model)[1]
    torch.testing.assert_close(results, expected, rtol=0, atol=1e-12)
