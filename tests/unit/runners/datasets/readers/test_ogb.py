"""OGB's datasets are read and scored by the rules in OGB's own tables."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support.alone import make_trainer
from support.data import loader
from support.graphs import random_graph, write_ogb
from support.ogb import Evaluator

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST
from runners.datasets.named.catalog import CATALOG

TOY = random_graph(60, degree=3)
EDGES = np.stack([TOY.sources, TOY.targets])
REPEATED = EDGES[:, EDGES[0] != EDGES[1]][:, :3]


def as_set(pairs):
    return set(map(frozenset, pairs.T.tolist()))


def write_links(folder, num_negatives=50):
    """The test repeats three training edges."""
    write_ogb(folder, TOY)
    (folder / "raw/node-label.csv.gz").unlink()
    negatives = np.random.default_rng(0).integers(60, size=(num_negatives, 2))
    for name, pairs in (("train", EDGES), ("valid", [[0, 1, 2], [59] * 3]), ("test", REPEATED)):
        (folder / f"split/time/{name}.csv.gz").unlink()
        content = {"edge": np.array(pairs).T, "edge_neg": negatives}
        torch.save(content, folder / f"split/time/{name}.pt")
    return folder


def test_the_catalog_agrees_with_ogbs_package():
    package = Path(Evaluator.eval.__code__.co_filename).parents[1]
    tables = (
        pd.read_csv(package / f"{kind}proppred/master.csv", index_col=0)
        for kind in ("node", "link")
    )
    rules = pd.concat(tables, axis=1).rename(columns=str.lower)
    names = {"acc": None, "rocauc": "roc-auc"}
    for name in ("ogbn-proteins", *(name for name in CATALOG if name.startswith("ogb"))):
        known, metric = CATALOG[name], rules[name]["eval metric"]
        assert known.metric == names.get(metric, metric.replace("@", "-at-"))
        assert str(known.is_undirected) == rules[name]["add_inverse_edge"]
        assert known.remotes[0].url.replace("https", "http") == rules[name]["url"]


def test_a_benchmark_chooses_by_its_own_metric_and_prints_it_first(tmp_path):
    trainer = make_trainer(tmp_path, dataset=str(write_links(tmp_path / "ogbl_ddi")), task="link")
    assert trainer.record.metric == "hits-at-20"
    scores = dict.fromkeys(("roc-auc", "hits-at-20", "hits-at-10"), 0.5)
    task = trainer.method.task
    assert task.describe(scores) == "Hits@20 0.5000, ROC-AUC 0.5000"
    assert task.describe(scores, "hits-at-10").startswith("Hits@10")


def test_proteins_is_a_known_name_whose_edges_go_both_ways(tmp_path):
    write_ogb(tmp_path / "ogbn_proteins", TOY)
    load, chosen = loader(tmp_path), {"dataset_path": str(tmp_path)}
    directed, usual = (load("ogbn-proteins", directed=flag, **chosen) for flag in (True, False))
    assert directed.train.graph.num_edges == usual.train.graph.num_edges
    assert usual.summary()["metric"] == "roc-auc"
    assert "metric" not in load("ogbn-proteins", task="link", **chosen).summary()


@pytest.mark.parametrize(("name", "stays"), [("ogbl_collab", True), ("mine", False)])
def test_held_out_pairs_stay_in_training_only_in_collab(tmp_path, name, stays):
    data = loader(tmp_path)(write_links(tmp_path / name), task="link")
    assert as_set(data.links.held_out[TEST].pairs) == as_set(REPEATED)
    assert bool(as_set(REPEATED) & as_set(data.links.train)) == stays
    assert data.train.graph.num_edges == 2 * data.links.train.shape[1]


def test_collab_keeps_its_weights_and_adds_up_the_years(tmp_path):
    folder, load = write_links(tmp_path / "ogbl_collab"), loader(tmp_path)
    np.savetxt(folder / "raw/edge_weight.csv.gz", np.full(EDGES.shape[1], 3), fmt="%d")
    weights = load(folder, task="link").train.graph.weights
    assert weights.sum() == 2 * 3 * (EDGES[0] != EDGES[1]).sum()
    assert load(folder, task="link", weight_column="none").train.graph.weights is None


def test_a_link_set_may_be_binary(tmp_path):
    folder, load = write_links(tmp_path / "g"), loader(tmp_path)
    from_tables = load(folder, task="link")
    shutil.rmtree(folder / "raw")
    (folder / "raw").mkdir()
    np.savez(folder / "raw/data.npz", edge_index=EDGES, node_feat=TOY.features, num_nodes_list=[60])
    binary = load(folder, task="link")
    np.testing.assert_equal(binary.links.known(), from_tables.links.known())
    assert binary.features.width == TOY.features.shape[1]


def test_hits_at_k_is_refused_without_k_negatives(tmp_path):
    folder = write_links(tmp_path / "g", num_negatives=49)
    with pytest.raises(UserError, match=r"Hits@50 needs 50 negatives.* has 49. Choose another"):
        make_trainer(tmp_path, dataset=str(folder), task="link", metric="hits-at-50")
