import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse
from support.data import all_features, loader
from support.graphs import (
    random_graph,
    write_arrays,
    write_binary_ogb,
    write_graphsaint,
    write_npz,
    write_ogb,
    write_parquet,
    write_reddit,
    write_tables,
)
from support.strategies import dense

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.locks import building, wait_for
from runners.datasets.base.raw import TEST, TRAIN
from runners.datasets.features import Features
from runners.datasets.loaded import Dataset
from runners.datasets.named.synthetic import SHAPES, generate
from runners.datasets.prepare import cut_features, prepare
from runners.graph.csr import CsrGraph, where
from runners.settings.spec import make_spec

TOY = random_graph(60)
FORMATS = [write_npz, write_ogb, write_reddit, write_binary_ogb, write_graphsaint, write_arrays]
FORMATS += [write_tables, write_parquet]


@pytest.fixture
def load(tmp_path):
    return loader(tmp_path)


@pytest.mark.parametrize("write", FORMATS)
def test_every_format_gives_the_same_graph(load, tmp_path, write):
    as_written = {"scale": "none"} if write in (write_tables, write_parquet) else {}
    dataset = load(write(tmp_path / "graph.npz", TOY), **as_written)
    links = (TOY.matrix() + TOY.matrix().T).toarray() > 0
    assert (dense(dataset.train.graph) == links & ~np.eye(60, dtype=bool)).all()
    assert (all_features(dataset) == TOY.features).all()
    assert (dataset.labels == TOY.labels).all()
    if write is write_npz:
        assert np.bincount(dataset.split).tolist() == [0, 36, 12, 12]
    else:
        assert (dataset.split == TOY.split).all()


def test_sparse_features_and_unlabelled_vertices(load, tmp_path):
    features = sparse.csr_array(np.eye(60, 40))
    arrays = {
        f"attr_{part}": getattr(features, part) for part in ("data", "indices", "indptr", "shape")
    }
    labels = np.where(np.arange(60) < 10, np.nan, TOY.labels)
    dataset = load(write_npz(tmp_path / "g.npz", TOY, attr_matrix=None, labels=labels, **arrays))
    assert (all_features(dataset) == np.eye(60, 40)).all()
    assert (dataset.split > 0).tolist() == [False] * 10 + [True] * 50


@pytest.mark.parametrize(
    ("name", "folder", "write"),
    [
        ("ogbn-arxiv", "arxiv", write_ogb),
        ("ogbn-arxiv", "ogbn_arxiv", write_ogb),
        ("ogbn-papers100M", "papers100M-bin", write_binary_ogb),
        ("ogbn-papers100M", "ogbn_papers100M", write_binary_ogb),
        ("reddit", "Reddit/raw", write_reddit),
        ("flickr", "Flickr/raw", write_graphsaint),
    ],
)
def test_a_name_finds_the_folder_of_another_library(load, tmp_path, name, folder, write):
    write(tmp_path / folder, TOY)
    assert len(load(name, dataset_path=str(tmp_path)).labels) == 60


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cora", (2708, 10556, 1433, 7, 140, 500, 1000)),
        ("citeseer", (3327, 9104, 3703, 6, 120, 500, 1000)),
        ("pubmed", (19717, 88648, 500, 3, 60, 500, 1000)),
        ("amazon-computers", (13752, 491722, 767, 10, 8251, 2751, 2750)),
        ("coauthor-physics", (34493, 495924, 8415, 5, 20696, 6898, 6899)),
    ],
)
def test_real_graphs_have_their_published_counts(load, real_data, name, counts):
    assert tuple(load(name, dataset_path=str(real_data)).summary().values())[1:8] == counts


def test_an_incomplete_ogb_folder_names_what_is_missing(load, real_data):
    with pytest.raises(UserError, match=r"incomplete: it lacks raw/edge\.csv\.gz, raw/node-feat"):
        load(real_data / "ogbn-arxiv-labels")


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"labels": None}, "lacks the arrays labels"),
        ({"labels": TOY.labels[:-1]}, "one value per vertex"),
        ({"labels": TOY.labels / 2}, "whole numbers"),
        ({"labels": np.full(60, -1)}, "no labelled training vertex"),
        ({"labels": TOY.labels.astype(object)}, "Cannot read"),
        ({"attr_matrix": TOY.features * np.nan}, "NaN or infinite"),
        ({"attr_matrix": TOY.features[:20], "labels": TOY.labels[:20]}, "ids go from 0 to 19"),
        ({"adj_indptr": np.arange(61)[::-1]}, "Cannot read"),
    ],
)
def test_bad_npz_files_are_refused(load, tmp_path, replaced, message):
    with pytest.raises(UserError, match=message):
        load(write_npz(tmp_path / "bad.npz", TOY, **replaced))


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(FORMATS), st.randoms(), st.booleans())
def test_damaged_files_are_read_or_refused_but_never_crash(load, tmp_path, write, random, cut):
    path = write(tmp_path / f"{write.__name__}.npz", TOY)
    victim = path if path.is_file() else random.choice(sorted(path.rglob("*.*")))
    data = bytearray(victim.read_bytes())
    position = random.randrange(len(data))
    data[position:] = b"" if cut else bytes([data[position] ^ 0xFF]) + data[position + 1 :]
    victim.write_bytes(data)
    with suppress(UserError):
        assert len(load(path).labels) == 60 or victim.name == "nodes.csv"  # Text has no checksum.


def test_a_planetoid_pickle_cannot_run_code(load, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for part in ("allx", "ally", "tx", "ty", "y", "graph", "test.index"):
        (tmp_path / f"ind.bad.{part}").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(UserError, match="which no graph needs"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_cache_follows_data_seed_mode_and_cluster(load, tmp_path):
    path = write_npz(tmp_path / "g.npz", TOY)
    first, status = load(path, [2]), path.stat()
    assert load(path, [2]).prepared == first.prepared
    assert (load(path, [2], seed=1).split != first.split).any()
    assert load(path, [3]).train.owners.max() == 2
    assert load(path, [2], inductive=True).train.graph.num_edges < first.train.graph.num_edges
    write_npz(path, TOY, attr_matrix=-TOY.features)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert (all_features(load(path, [2])) == -TOY.features).all()


def test_a_damaged_cache_entry_is_rebuilt(load, tmp_path):
    path = write_npz(tmp_path / "g.npz", TOY)
    data = load(path).prepared
    (tmp_path / "cache" / data.features[0] / "dense.npy").write_bytes(b"cut")
    shutil.rmtree(tmp_path / "cache" / data.graph)
    assert (all_features(load(path)) == TOY.features).all()


def test_of_many_at_once_only_one_builds(tmp_path):
    builds = []

    def build():
        builds.append(1)
        return {"values": np.arange(10**6)}

    with ThreadPoolExecutor(6) as pool:
        names = set(pool.map(lambda _: Cache(tmp_path).entry("x", [1], build), range(6)))
    assert len(builds) == len(names) == 1


def test_waiting_for_another_writer_is_bounded(tmp_path):
    with building(tmp_path / "x"), pytest.raises(UserError, match="If it hangs"):
        building(tmp_path / "x", patience=0.05).__enter__()


def test_a_file_that_shows_late_is_waited_for_but_not_forever(tmp_path):
    threading.Timer(0.2, (tmp_path / "late").touch).start()
    wait_for(tmp_path / "late")
    wait_for(tmp_path / "never", patience=0.05)
    assert (tmp_path / "late").exists()


def test_a_server_gets_only_the_features_within_its_reach(tmp_path):
    cache, toy = Cache(tmp_path), random_graph(300)
    path = write_npz(tmp_path / "g.npz", toy)
    near, far = (make_spec(dataset=str(path), method="flx", flexible_hop=hop) for hop in (1, 2))
    data = prepare(near, [1, 1], cache)
    view = Dataset(data, cache).train
    shards = cut_features(data, near, [1, 1], 1, cache)
    features = Features([cache.open(name) for name in shards])
    reach = view.graph.closure(where(view.owners == 1), 1)
    assert (features.rows(reach) == toy.features[reach]).all()
    assert sum(len(cache.open(name)["ids"]) for name in shards) == len(reach) < 300
    assert cut_features(data, far, [1, 1], 1, cache)[:-1] == shards


@pytest.mark.parametrize(
    ("name", "width", "num_classes", "train_share"),
    [("arxiv", 128, 40, 0.537), ("reddit", 602, 41, 0.659), ("products", 100, 47, 0.080)],
)
def test_stand_ins_have_the_original_shape_and_need_their_edges(
    name, width, num_classes, train_share
):
    raw = generate(SHAPES[f"synthetic-{name}"], 12000)
    assert raw.features.shape == (12000, width)
    assert len(set(raw.labels)) == num_classes
    assert (raw.split == TRAIN).mean() == pytest.approx(train_share, abs=0.001)
    assert (generate(SHAPES[f"synthetic-{name}"], 12000).targets == raw.targets).all()
    graph = CsrGraph.from_edges(raw.sources, raw.targets, 12000)
    degrees = np.diff(graph.indptr)
    assert degrees.max() > 8 * np.median(degrees)

    def nearest_mean_accuracy(x):
        means = np.eye(num_classes)[raw.labels[raw.split == TRAIN]].T @ x[raw.split == TRAIN]
        guesses = (x @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T).argmax(axis=1)
        return (guesses == raw.labels)[raw.split == TEST].mean()

    links = sparse.csr_array((np.ones(graph.num_edges), graph.indices, graph.indptr))
    with_edges = nearest_mean_accuracy(raw.features + links @ raw.features)
    assert nearest_mean_accuracy(raw.features) + 0.2 < with_edges < 0.98


@pytest.mark.parametrize("name", ["synthetic-arxiv:0", "synthetic-arxiv:x", "synthetic-reddit:nan"])
def test_a_bad_scale_is_refused(load, name):
    with pytest.raises(UserError, match="must be a number from"):
        load(name)
