"""Holding out edges, drawing negatives, and reading OGB's link datasets and files of pairs."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.data import all_features, loader
from support.graphs import random_graph, write_arrays, write_ogb

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.base.raw import TEST, VAL, RawGraph
from runners.datasets.base.texts import Texts
from runners.datasets.links.negatives import NonEdges
from runners.datasets.links.splitting import SplitRecipe, split_edges
from runners.datasets.tables.pairs import read_pairs

TOY = random_graph(60, degree=3)
RING = [(f"v{n}", f"v{(n + 1) % 40}") for n in range(40)]


@pytest.fixture
def load(tmp_path):
    load = loader(tmp_path)
    return lambda dataset, **chosen: load(dataset, task="link", **chosen)


def as_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).T.tolist()}


def edges_of(graph):
    return as_set([np.repeat(np.arange(graph.num_vertices), np.diff(graph.indptr)), graph.indices])


def named(dataset, pairs):
    return as_set(np.array(dataset.id_texts.strings())[pairs])


def write_edges(tmp_path, rows, header="source,target"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "edges.csv").write_text("\n".join(filter(None, lines)) + "\n")
    return f"--edges {tmp_path / 'edges.csv'}"


@given(st.integers(12, 40), st.integers(0, 999))
def test_every_pair_is_in_one_split_and_no_negative_is_an_edge(size, seed):
    ends = np.random.default_rng(seed).integers(size, size=(2, 3 * size))
    ends = np.c_[ends, ends[::-1, :9]]
    raw = RawGraph(*ends, None, np.zeros(size), None)
    graph, arrays = split_edges(raw, SplitRecipe(seed, (0.6, 0.2, 0.2)), "g")
    splits = [as_set(arrays[f"{name}_pairs"]) for name in ("train", "val", "test")]
    edges = as_set(ends[:, ends[0] != ends[1]])
    assert set().union(*splits) == edges and sum(map(len, splits)) == len(edges)
    assert as_set([graph.sources, graph.targets]) == splits[0]
    for name in ("val", "test"):
        pairs, candidates = arrays[f"{name}_pairs"], arrays[f"{name}_candidates"]
        assert candidates.shape == (len(edges) // 5, 100)
        drawn = as_set(
            np.c_[arrays[f"{name}_negatives"], [pairs[0].repeat(100), candidates.ravel()]]
        )
        assert not drawn & edges and {len(pair) for pair in drawn} == {2}


def test_negatives_are_uniform_even_in_a_nearly_complete_graph():
    missing = {frozenset(pair) for pair in [(0, 5), (0, 1), (2, 3)]}
    pairs = np.array([(a, b) for a in range(6) for b in range(a) if {a, b} not in missing]).T
    counts = Counter(map(frozenset, NonEdges(pairs, 6).pairs(6000, key=1).T.tolist()))
    assert counts.keys() == missing and min(counts.values()) > 1850


@pytest.mark.parametrize("directed", [False, True])
def test_nothing_that_is_partitioned_or_a_feature_knows_a_held_out_edge(load, tmp_path, directed):
    path = write_arrays(tmp_path / "g.npz", TOY, x=None)
    first, second = (load(path, seed=seed, directed=directed) for seed in (0, 1))
    assert as_set(first.links.train) != as_set(second.links.train)
    assert first.summary()["content"] == second.summary()["content"]
    for data in (first, second):
        for view in (data.train, *data.evaluation_views):
            assert edges_of(view.graph) == as_set(data.links.train)
        degrees = np.bincount(data.links.train.ravel(), minlength=60)
        np.testing.assert_allclose(all_features(data)[:, 0], np.log1p(degrees), rtol=1e-6)


def test_a_column_splits_the_edges_and_a_held_out_reverse_wins(load, tmp_path):
    roles = ["train"] * 36 + ["valid", "test", "TEST", ""]
    rows = [(*pair, role) for pair, role in zip(RING, roles, strict=True)] + [("v1", "v0", "test")]
    data = load(write_edges(tmp_path, rows, "source,target,split"))
    assert named(data, data.links.held_out[VAL].pairs) == as_set([["v36"], ["v37"]])
    assert named(data, data.links.held_out[TEST].pairs) == as_set(
        np.array([RING[0], *RING[37:39]]).T
    )
    assert data.links.train.shape[1] == 35 and len(edges_of(data.train.graph)) == 36
    assert "different splits: 1." in data.warnings[0]


@pytest.mark.parametrize("header", ["source,target,when", ""])
@pytest.mark.parametrize(
    "time", [lambda n: 1_700_000_000 + n, lambda n: f"2024-03-01 10:{n:02d}"], ids=["unix", "date"]
)
def test_the_latest_new_edges_are_held_out(load, tmp_path, header, time):
    rows = [(*pair, time(n)) for n, pair in [*enumerate(RING), (59, ("v1", "v0"))]][::-1]
    data = load(write_edges(tmp_path, rows, header), time_column="when" if header else 3)
    assert named(data, data.links.held_out[VAL].pairs) == as_set(np.array(RING[34:36]).T)
    assert named(data, data.links.held_out[TEST].pairs) == as_set(np.array(RING[36:]).T)
    assert data.train.graph.weights is None


def test_a_later_repeat_adds_no_weight(load, tmp_path):
    rows = [(*pair, n, 2) for n, pair in enumerate(RING)] + [("v0", "v1", 99, 50)]
    data = load(write_edges(tmp_path, rows, "source,target,t,weight"), time_column="t")
    assert set(data.train.graph.weights) == {2}


@pytest.mark.parametrize(
    ("rows", "chosen", "words"),
    [
        (RING[:19], {}, "too small to split: it has 19 distinct edges.*20 or more"),
        ([(a, b) for a in range(9) for b in range(a)], {}, "too dense"),
        ([(*edge, 5) for edge in RING], {"time_column": "t"}, "same time"),
        ([(*edge, "soon") for edge in RING], {"time_column": "t"}, "line 2.*not a number"),
        ([(*edge, "") for edge in RING], {"time_column": "t"}, "line 2.*is no time"),
        ([(*edge, "01/02/2024") for edge in RING], {"time_column": "t"}, "day or with the month"),
        ([(*edge, "test") for edge in RING], {"edge_split_column": "t"}, "no training edge"),
        (
            [(*edge, "train") for edge in RING],
            {"edge_split_column": "t", "edge_shares": "50,25,25"},
            "Leave out --edge-shares",
        ),
        (RING, {"time_column": "day"}, "no column 'day'"),
        (RING, {"edge_shares": "80,10,5"}, "add up to 100"),
        (RING, {"edge_shares": "90,0,10", "patience": 5}, "no validation edge"),
    ],
)
def test_edges_that_cannot_be_split_are_refused(load, tmp_path, rows, chosen, words):
    header = ",".join(["source", "target", "t"][: len(rows[0])])
    with pytest.raises(UserError, match=words):
        load(write_edges(tmp_path, rows, header), **chosen)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("kind", ["shared", "per pair"])
def test_ogbs_link_datasets_keep_their_split_and_negatives(load, tmp_path, kind, is_zip):
    folder, random = write_ogb(tmp_path / "links", TOY), np.random.default_rng(0)
    (folder / "raw/node-label.csv.gz").unlink()
    saved = {}
    for name in ("train", "valid", "test"):
        (folder / f"split/time/{name}.csv.gz").unlink()
        pairs = np.c_[np.arange(7), np.full(7, 57 + len(saved))]
        saved[name] = {"edge": pairs, "edge_neg": random.integers(60, size=(11, 2))}
        if kind == "per pair":
            saved[name] = dict(zip(("source_node", "target_node"), pairs.T, strict=True))
            saved[name]["target_node_neg"] = random.integers(60, size=(7, 4))
        path = folder / f"split/time/{name}.pt"
        torch.save(saved[name], path, _use_new_zipfile_serialization=is_zip)
    links = load(folder).links
    assert as_set(links.train) == {p for p in as_set([TOY.sources, TOY.targets]) if len(p) == 2}
    for role, name, vertex in ((VAL, "valid", 58), (TEST, "test", 59)):
        held_out = links.held_out[role]
        assert held_out.pairs.tolist() == [list(range(7)), [vertex] * 7]
        ours = held_out.candidates if kind == "per pair" else held_out.negatives.T
        np.testing.assert_equal(
            ours, saved[name]["target_node_neg" if kind == "per pair" else "edge_neg"]
        )
    torch.save({"edge": print}, folder / "split/time/test.pt")
    with pytest.raises(UserError, match="would run"):
        load(folder)


def test_features_that_are_made_from_all_edges_are_refused(load, tmp_path):
    folder = write_ogb(tmp_path / "g", TOY)
    (folder / "raw/node-feat.csv.gz").unlink()
    shutil.copy(folder / "raw/edge.csv.gz", folder / "raw/edge-feat.csv.gz")
    with pytest.raises(UserError, match="give held-out edges away"):
        load(folder)


def test_pairs_are_read_by_the_users_ids(tmp_path):
    ids, path = Texts.of(["a", "007", "c"]), tmp_path / "pairs.csv"
    for text in ("target;source\n007;a\na;c\n", "a 007\nc a\n", "u1,i,user\n0,007,a\n0,a,c\n"):
        path.write_text(text)
        assert read_pairs(path, ids, 3, Chosen(source="user", target="i")).tolist() == [
            [0, 2],
            [1, 0],
        ]
    pd.DataFrame({"src": [2], "dst": [0]}).to_parquet(path)
    assert read_pairs(path, None, 3, Chosen()).tolist() == [[2], [0]]
    for text, words in [
        ("source,target\na,c\na,7\n", "line 3: '7' is not the id"),
        ("from,to", "no pairs"),
    ]:
        path.write_text(text)
        with pytest.raises(UserError, match=words):
            read_pairs(path, ids, 3, Chosen())
