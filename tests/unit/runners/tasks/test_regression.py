"""Numbers as targets: reading them from every format, and predicting in their units."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from support import graphs
from support.data import loader, train_alone

import halograph
from halograph.api import _dataset
from runners.base.errors import UserError
from runners.training.summary import summary_lines

TOY = graphs.random_graph(200, num_features=4)
TARGETS = np.c_[TOY.labels - 1.0, 0.25 * TOY.labels - 7]


@pytest.fixture
def load(tmp_path):
    load = loader(tmp_path)
    return lambda dataset, **chosen: load(dataset, **{"task": "regression"} | chosen)


def write_table(folder, **targets):
    graphs.write_tables(folder, TOY)
    nodes = pd.read_csv(folder / "nodes.csv", dtype=str).drop(columns="label").assign(**targets)
    nodes.to_csv(folder / "nodes.csv", index=False)
    return folder


@pytest.mark.parametrize("labels", [TARGETS[:, 0], TARGETS], ids=["one", "two"])
@pytest.mark.parametrize("kind", ["npz", "arrays", "reddit", "ogb", "graphsaint", "memory"])
def test_every_format_gives_its_numbers_and_minus_one_is_one_of_them(load, tmp_path, kind, labels):
    if kind == "memory":
        edges = np.stack([TOY.sources, TOY.targets])
        path = _dataset(halograph.Graph(edges, labels=labels), "regression", False)["dataset"]
    else:
        path = tmp_path / ("g.npz" if kind in ("npz", "arrays") else "g")
        getattr(graphs, f"write_{kind}")(path, replace(TOY, labels=labels))
    data = load(path)
    np.testing.assert_equal(data.labels, labels.reshape(200, -1))
    assert data.split.all()


def test_a_graph_in_memory_keeps_what_classes_would_lose(load):
    labels = np.r_[np.nan, -5, TOY.labels[2:]]
    graph = halograph.Graph(np.stack([TOY.sources, TOY.targets]), labels=labels)
    assert load(graph.path, task=None).labels[:2].tolist() == [-1, -1]
    path = _dataset(graph, "regression", False)["dataset"]
    np.testing.assert_equal(load(path).labels[:, 0], labels)


def test_a_graph_in_memory_without_labels_has_no_targets(load):
    path = _dataset(np.stack([TOY.sources, TOY.targets]), "regression", False)["dataset"]
    assert np.isnan(load(path, for_training=False).labels).all()
    with pytest.raises(UserError, match="Give it an array of targets"):
        load(path)


def test_predictions_and_scores_are_in_the_users_units(tmp_path):
    price = 1_234_567_890.25 + 3 * TOY.features[:, 0].astype(float)
    size = np.where(np.arange(200) % 9, 1e-6 * TOY.features[:, 1].astype(float), np.nan)
    folder = write_table(tmp_path / "g", price=price, size=size)
    settings = {"task": "regression", "label_column": "price,size", "n_epochs": 60, "n_layers": 2}
    record = train_alone(folder, tmp_path / "out", **settings, metric="mae", log_every=1, lr=0.03)
    record.write(tmp_path / "out/result.json")
    table = halograph.Run(tmp_path / "out").predictions()
    assert list(table)[2:] == ["label_price", "label_size", "prediction_price", "prediction_size"]
    np.testing.assert_equal(table[["label_price", "label_size"]].to_numpy(), np.c_[price, size])
    test = table[table.split == "test"]
    pairs = [
        test[[f"label_{n}", f"prediction_{n}"]].dropna().to_numpy().T for n in ("price", "size")
    ]
    for name, score in (("r2", metrics.r2_score), ("rmse", metrics.root_mean_squared_error)):
        expected = np.mean([score(*pair) for pair in pairs])
        assert record.score("test", name) == pytest.approx(expected, rel=1e-5)
    assert record.test_r2 > 0.7 and record.test_accuracy is None
    assert record.val_mae == min(record.val_scores) < record.val_scores[0]
    assert "best validation MAE" in next(summary_lines(record))


@pytest.mark.parametrize(
    ("values", "chosen", "words"),
    [
        ([1.5, "high"] * 100, {}, "line 3: 'high' in the column 'y' is not a number"),
        ([2.5] * 200, {}, "'y' is 2.5 for every training vertex"),
        (np.where(TOY.split == 1, 4, np.arange(200)), {}, "'y' is 4 for every training vertex"),
        (np.arange(200) / 7, {"task": None}, "looks like a quantity.*--task regression"),
        (np.arange(200) / 7, {"class_weights": "balanced"}, "no effect on --task regression"),
        (np.arange(200) / 7, {"metric": "accuracy"}, "Choose from: r2, rmse, mae"),
    ],
)
def test_targets_that_cannot_be_learnt_are_refused(load, tmp_path, values, chosen, words):
    with pytest.raises(UserError, match=words):
        load(write_table(tmp_path / "g", y=values), **chosen)


def test_numbers_in_arrays_point_to_the_task(load, tmp_path):
    for labels in (TOY.labels / 2, TARGETS):
        with pytest.raises(UserError, match="--task regression"):
            load(graphs.write_arrays(tmp_path / "g.npz", TOY, y=labels), task=None)


def test_gaps_are_unknown_and_a_placeholder_is_pointed_out(load, tmp_path):
    folder = write_table(tmp_path / "g", y=["NA", "", -999, 1.5, 2] * 40)
    with pytest.raises(UserError, match="--unlabelled='-999'"):
        load(folder)
    data = load(folder, unlabelled="-999")
    assert (data.split > 0).tolist() == [False, False, False, True, True] * 40
