"""The graphs of PyG, DGL, scipy, OGB and GraphSAINT, and the limits on what is read."""

import gzip
import io
import zipfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse
from support.data import all_features, loader
from support.graphs import (
    named_arrays,
    random_graph,
    write_arrays,
    write_binary_ogb,
    write_graphsaint,
    write_ogb,
    write_reddit,
    write_tables,
)
from support.shell import require

from runners.base.errors import UserError
from runners.datasets import in_memory as saving
from runners.datasets.base import limits
from runners.datasets.base.raw import checked
from runners.datasets.dgl_import import import_dgl
from runners.datasets.named import synthetic
from runners.datasets.sources import find_source
from runners.datasets.tables.cells import text_blocks
from runners.graph.csr import CsrGraph

TOY = random_graph(60)
WEIGHTS = np.random.default_rng(0).integers(1, 9, len(TOY.sources)).astype(np.float32)
TENSORS = {name: torch.tensor(array) for name, array in named_arrays(TOY).items()}


@pytest.fixture
def load(tmp_path):
    return loader(tmp_path)


@pytest.fixture(scope="module")
def dgl():
    require(find_spec("dgl"), "needs the extra `dgl`")
    return import_dgl()


@pytest.fixture
def dgl_graph(dgl):
    graph = dgl.graph(tuple(TENSORS["edge_index"]), num_nodes=60)
    graph.ndata.update({name: value for name, value in TENSORS.items() if "mask" in name})
    graph.ndata.update({"feat": TENSORS["x"], "label": TENSORS["y"]})
    graph.edata["weight"] = torch.tensor(WEIGHTS)
    return graph


def save_graph(*arguments, **arrays):
    for_classes, _ = saving.save_graph(*arguments, **arrays)
    return for_classes


def assert_is_toy(load, path):
    dataset = load(path, directed=True)
    expected = CsrGraph.from_edges(TOY.sources, TOY.targets, 60, True, WEIGHTS)
    np.testing.assert_equal(dataset.train.graph.arrays(), expected.arrays())
    assert (all_features(dataset) == TOY.features).all()
    assert (dataset.labels == TOY.labels).all() and (dataset.split == TOY.split).all()


def test_pyg_data_is_saved_under_the_name_of_its_content(load, tmp_path):
    from torch_geometric.data import Data

    data = Data(**TENSORS, edge_weight=torch.tensor(WEIGHTS))
    path = save_graph(data, tmp_path)
    assert_is_toy(load, path)
    assert save_graph(data.clone(), tmp_path) == path
    assert save_graph(data, tmp_path, labels=data.y.flip(0)) != path
    assert_is_toy(load, save_graph(data, tmp_path, features=data.x.to_sparse()))


def test_a_scipy_matrix_or_an_edge_array_with_arrays(load, tmp_path):
    matrix = sparse.csr_matrix((WEIGHTS, (TOY.sources, TOY.targets)), (60, 60))
    parts = {"features": sparse.coo_matrix(TOY.features), "labels": TOY.labels.tolist()}
    parts |= {
        "train": TOY.split == 1,
        "val": np.flatnonzero(TOY.split == 2),
        "test": TOY.split == 3,
    }
    assert_is_toy(load, save_graph(matrix, tmp_path, **parts))
    pairs = np.c_[TOY.sources, TOY.targets]
    assert_is_toy(load, save_graph(pairs, tmp_path, weights=WEIGHTS, **parts))
    sparse.save_npz(tmp_path / "matrix.npz", matrix.tocsc())
    alone = load(tmp_path / "matrix.npz", for_training=False, directed=True).train.graph
    assert alone.weights.sum() == WEIGHTS[TOY.sources != TOY.targets].sum()
    for graph, message in (
        (matrix[:5], "is square"),
        ({}, "A dict is not a graph"),
        (pairs + 9, "ids go from"),
    ):
        with pytest.raises(UserError, match=message):
            save_graph(graph, tmp_path, **parts)


def test_a_dgl_graph_and_its_saved_files(load, tmp_path, dgl, dgl_graph):
    assert_is_toy(load, save_graph(dgl_graph, tmp_path))
    for formats in (None, ["csr"], ["csc"], ["coo", "csr", "csc"]):
        dgl.save_graphs(
            str(tmp_path / "g.bin"), [dgl_graph.int() if formats else dgl_graph], formats=formats
        )
        assert_is_toy(load, tmp_path / "g.bin")
    labels = {"labels": dgl_graph.ndata.pop("label")[:, None]}
    dgl.save_graphs(str(tmp_path / "folder/dgl_graph.bin"), [dgl_graph], labels)
    assert_is_toy(load, tmp_path / "folder")
    typed = dgl.heterograph({("user", "buys", "item"): ([0], [1])})
    for graphs, message in (([dgl_graph] * 2, "holds 2 graphs"), ([typed], "several types")):
        dgl.save_graphs(str(tmp_path / "g.bin"), graphs)
        with pytest.raises(UserError, match=message):
            load(tmp_path / "g.bin")


def test_a_damaged_dgl_file_is_read_or_refused(tmp_path, dgl, dgl_graph):
    path, random, num_read = tmp_path / "g.bin", np.random.default_rng(0), 0
    dgl.save_graphs(str(path), [dgl_graph], formats=["csr"])
    whole = path.read_bytes()
    for position in [*random.integers(4096, 5000, 200), *random.integers(len(whole), size=100)]:
        rest = b"" if position % 8 == 0 else random.bytes(1) + whole[position + 1 :]
        path.write_bytes(whole[:position] + rest)
        with suppress(UserError):
            assert len(checked(find_source(str(path), tmp_path).read(), "g").labels) == 60
            num_read += 1
    assert 0 < num_read < 300


def test_the_folder_that_dgl_downloads_to_is_found(load, tmp_path, dgl):
    dataset = object.__new__(dgl.data.RedditDataset)  # Building one would download it.
    dataset._name, dataset._raw_dir = "reddit", str(tmp_path)
    dataset._url = dgl.data.utils._get_dgl_url("dataset/reddit.zip")
    write_reddit(tmp_path / dataset.raw_path, TOY)
    assert len(load("reddit", dataset_path=str(tmp_path)).labels) == 60


def test_the_folder_that_dgl_downloads_cora_to_is_found(tmp_path, dgl, monkeypatch):
    monkeypatch.setattr("runners.datasets.named.download.download_dataset", None)
    dataset = object.__new__(dgl.data.CoraGraphDataset)
    dataset._name, dataset._raw_dir = "cora_v2", str(tmp_path)
    dataset._url = dgl.data.utils._get_dgl_url(dataset._urls["cora_v2"])
    (tmp_path / dataset.raw_path).mkdir()
    for part in ("allx", "ally", "tx", "ty", "y", "graph", "test.index"):
        (tmp_path / dataset.raw_path / f"ind.cora_v2.{part}").touch()
    assert find_source("cora", tmp_path).origin == dataset.raw_path


def test_edge_attr_is_named_as_unused_until_it_is_chosen(load, tmp_path):
    from torch_geometric.data import Data

    in_memory = save_graph(Data(**TENSORS, edge_attr=torch.tensor(WEIGHTS)[:, None]), tmp_path)
    for path in (write_arrays(tmp_path / "g.npz", TOY, edge_attr=WEIGHTS), in_memory):
        unused = load(path)
        assert unused.train.graph.weights is None
        assert "--weight-column edge_attr" in unused.warnings[0]
        assert_is_toy(partial(load, weight_column="edge_attr"), path)
        assert not load(path, weight_column="none").warnings
        with pytest.raises(UserError, match="no array 'edge_atr'"):
            load(path, weight_column="edge_atr")
    weighted = write_arrays(tmp_path / "g.npz", TOY, edge_weight=WEIGHTS)
    assert load(weighted, weight_column="none").train.graph.weights is None
    with pytest.raises(UserError, match="no weights to choose"):
        load(write_reddit(tmp_path / "reddit", TOY), weight_column="w")


def test_dgl_edge_data_is_named_as_unused_until_it_is_chosen(load, tmp_path, dgl, dgl_graph):
    dgl_graph.edata["feat"] = dgl_graph.edata.pop("weight")
    dgl.save_graphs(str(tmp_path / "g.bin"), [dgl_graph], formats=["csc"])
    for path, name in (
        (tmp_path / "g.bin", "feat"),
        (save_graph(dgl_graph, tmp_path), "edges_feat"),
    ):
        assert f"--weight-column {name};" in load(path).warnings[0]
        assert_is_toy(partial(load, weight_column=name), path)


def test_the_weights_of_networkx_are_used(load, tmp_path):
    import networkx as nx
    from torch_geometric.utils import from_networkx

    graph = nx.DiGraph()
    graph.add_nodes_from(range(60))
    graph.add_weighted_edges_from(zip(TOY.sources, TOY.targets, WEIGHTS.tolist(), strict=True))
    path = save_graph(from_networkx(graph), tmp_path, labels=TOY.labels)
    assert load(path, directed=True).train.graph.weights.sum() == sum(
        weight for a, b, weight in graph.edges(data="weight") if a != b
    )


@pytest.mark.parametrize("is_binary", [False, True])
def test_ogb_with_only_edge_features_gets_their_means(load, tmp_path, is_binary):
    of_edges, raw = np.c_[WEIGHTS, -2 * WEIGHTS], tmp_path / "proteins/raw"
    if is_binary:
        write_binary_ogb(raw.parent, TOY)
        np.savez(raw / "data.npz", edge_index=[TOY.sources, TOY.targets], edge_feat=of_edges)
    else:
        (write_ogb(raw.parent, TOY) / "raw/node-feat.csv.gz").unlink()
        np.savetxt(raw / "edge-feat.csv.gz", of_edges, delimiter=",")
    for vertex, row in enumerate(all_features(load(raw.parent))):
        incident = np.r_[of_edges[TOY.sources == vertex], of_edges[TOY.targets == vertex]]
        np.testing.assert_allclose(row, incident.mean(axis=0) if len(incident) else 0, rtol=1e-6)


@pytest.mark.parametrize(
    ("write", "file", "published"),
    [(write_ogb, "raw/node-feat.csv.gz", "ogbn_arxiv"), (write_graphsaint, "feats.npy", "flickr")],
)
def test_features_may_be_absent_unless_they_are_published(load, tmp_path, write, file, published):
    (write(tmp_path / "copy", TOY) / file).unlink()
    dataset = load(tmp_path / "copy")
    assert dataset.features.width == 128 and "no features of their own" in dataset.warnings[0]
    with pytest.raises(UserError, match=f"incomplete: it lacks {file}"):
        load((tmp_path / "copy").rename(tmp_path / published))


def test_a_synthetic_graph_is_refused_before_it_is_drawn(load, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=16 * 10**9))
    monkeypatch.setattr(synthetic.np.random, "default_rng", None)
    with pytest.raises(UserError, match=r"needs 23.95 GB of disk .* Lower the scale .* or free"):
        load("synthetic-reddit:10")


def test_inductive_training_on_few_labels_gets_a_warning(load, tmp_path):
    labels = np.r_[0, 1, 0, 1, [np.nan] * 56]
    ends = {"sources": np.arange(59), "targets": np.arange(1, 60)}
    few = replace(TOY, labels=labels, split=np.r_[1, 1, 2, TOY.split[3:]], **ends)
    path = write_binary_ogb(tmp_path / "papers", few)
    assert "--inductive hides" in load(path, inductive=True).warnings[0]
    assert not load(path).warnings


def test_yelp_is_multi_label_and_standardised(load, tmp_path):
    flags = (TOY.features[:, :5] > 0).astype(int)
    dataset = load(write_graphsaint(tmp_path / "yelp", replace(TOY, labels=flags)))
    assert (dataset.labels[np.arange(60)] == flags).all() and dataset.summary()["num_classes"] == 5
    known = all_features(dataset)[TOY.split == 1]
    np.testing.assert_allclose([known.mean(0), known.std(0) - 1], 0, atol=1e-5)


def test_papers100m_has_nan_for_unknown_labels(load, tmp_path):
    labels = np.where(np.arange(60) % 7 == 6, np.nan, TOY.labels)
    dataset = load(write_binary_ogb(tmp_path / "papers", replace(TOY, labels=labels)))
    assert (dataset.labels == np.nan_to_num(labels, nan=-1)).all()
    assert (dataset.split == TOY.split * ~np.isnan(labels)).all()


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"edge_index": np.ones((3, 5), int)}, r"shape \(2, E\) or \(E, 2\)"),
        ({"edge_index": np.array([[0], [2**32 + 1]])}, "holds 4294967297"),
        ({"edge_weight": -WEIGHTS}, "weight is negative"),
        ({"edge_weight": WEIGHTS[1:]}, "one number per edge"),
        ({"train_mask": np.arange(60)}, "name it train_idx"),
        ({"val_mask": np.ones(60, bool)}, "is in two splits"),
        ({"y": np.full((60, 3), 2)}, "all 0s and 1s"),
        ({"y": None}, "no labelled training vertex"),
        ({"num_nodes": np.array(2**31)}, "has 2,147,483,648 vertices"),
        ({"x": np.array([print] * 60)}, "Python objects"),
    ],
)
def test_bad_arrays_are_refused(load, tmp_path, replaced, message):
    with pytest.raises(UserError, match=message):
        load(write_arrays(tmp_path / "g.npz", TOY, **replaced))


def test_a_pickle_is_not_opened(load, tmp_path):
    torch.save(TENSORS, tmp_path / "data.pt")
    with pytest.raises(UserError, match="could run code"):
        load(tmp_path / "data.pt")


def test_a_header_that_claims_an_absurd_size_is_refused(load, tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 10**3)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(write_arrays(tmp_path / "g.npz", TOY, x=None), "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(UserError, match=r"claims an array of shape \(1000000000000, 1000\)"):
        load(tmp_path / "g.npz")
    for name, message in (("node", "a graph has from 1 to"), ("edge", "GB of disk")):
        folder = write_ogb(tmp_path / name, TOY)
        (folder / f"raw/num-{name}-list.csv.gz").write_bytes(gzip.compress(b"%d\n" % 10**15))
        with pytest.raises(UserError, match=message):
            load(folder)


@pytest.mark.parametrize("write", [write_arrays, write_ogb, write_tables])
def test_what_does_not_fit_in_memory_is_refused(load, tmp_path, monkeypatch, write):
    monkeypatch.setattr(limits, "usable_memory", lambda: 4000)
    with pytest.raises(UserError, match="prepare it on a larger machine"):
        load(write(tmp_path / "g.npz", TOY))


def test_an_endless_line_is_refused(load, tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "MAX_LINE_BYTES", 1 << 20)
    (write_tables(tmp_path / "g", TOY) / "edges.csv").write_bytes(gzip.compress(b"a" * (2 << 20)))
    with pytest.raises(UserError, match="line 1: it is longer than 1 MB"):
        load(tmp_path / "g")


def test_ids_past_32_bits_stay_apart_in_tables(load, tmp_path):
    ids = [str(2**63 + vertex * 2**32) for vertex in range(60)]
    dataset = load(write_tables(tmp_path / "g", TOY, ids=ids))
    assert dataset.id_texts.strings() == ids
    assert (
        dataset.train.graph.num_edges == CsrGraph.from_edges(TOY.sources, TOY.targets, 60).num_edges
    )
