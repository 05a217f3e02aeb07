"""Matching a trained model's columns and classes with those of another graph."""

import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from support.data import plain_scores, train_alone
from support.graphs import random_graph, write_arrays, write_tables
from support.shop import SHOP, shop_tables, write_shop

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.comm.rendezvous import join, leave
from runners.datasets.prepare import prepare
from runners.formats.encoding import encoding_of
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.tasks.classification import Classification
from runners.tasks.vertices.evaluation import VertexEvaluator
from runners.training.predicting import predict
from runners.worker import make_context

TOY = random_graph(60, num_features=3)


def predict_alone(run, trained, dataset, out, embeddings=False, **chosen):
    """`trained` is the `dataset` of the record of `run`."""
    spec = make_spec(dataset=str(dataset), method="full-batch", n_hidden=8, threads=1, **chosen)
    out.mkdir(exist_ok=True)
    files = RunFiles(out)
    files.trained.write_bytes(
        json.dumps(trained).encode() + b"\n" + RunFiles(run).model.read_bytes()
    )
    files.trained_predictions.unlink(missing_ok=True)
    if RunFiles(run).predictions.exists():
        shutil.copyfile(RunFiles(run).predictions, files.trained_predictions)
    data = prepare(spec, [1], Cache(), False, encoding_of(trained, run))
    job = Job(spec=spec, data=data, embeddings=embeddings)
    topology, seats = join("alone")
    try:
        return predict(make_context(job, topology, seats), files, job)
    finally:
        leave()


def test_filled_in_features_never_stand_for_real_ones_of_that_width(tmp_path):
    graphs = [
        write_arrays(tmp_path / f"{x is None}.npz", TOY, x=x) for x in (np.eye(60, 128), None)
    ]
    for trained_on, other in (graphs, graphs[::-1]):
        record = train_alone(trained_on, tmp_path / "run")
        with pytest.raises(UserError, match="features of the graph's own"):
            predict_alone(tmp_path / "run", record.dataset, other, tmp_path / "out")


def scores_of(record, prefix):
    names = ("accuracy", "micro_f1", "macro_f1", "roc_auc")
    return {name: getattr(record, f"{prefix}_{name}", None) for name in names}


def edit_nodes(path, edit):
    edit(pd.read_csv(path / "nodes.csv", dtype=str)).to_csv(path / "nodes.csv", index=False)


@pytest.fixture
def trained(tmp_path):
    path = write_tables(tmp_path / "g", TOY)
    record = train_alone(path, tmp_path / "run")

    def again(**chosen):
        return predict_alone(tmp_path / "run", record.dataset, path, tmp_path / "out", **chosen)

    return path, record, again


def test_labelled_data_gets_every_score_by_the_names_of_its_classes(trained, tmp_path):
    path, record, again = trained
    assert scores_of(again(), "test") == scores_of(record, "test")
    logits, kept = np.load(tmp_path / "run/logits.npy"), TOY.labels > 0
    write_tables(path, replace(TOY, labels=np.where(kept, TOY.labels, -1)))
    tested = kept & (TOY.split == 3)
    expected = plain_scores(logits[tested], TOY.labels[tested])
    assert scores_of(again(), "test") == pytest.approx(expected)
    edit_nodes(path, lambda nodes: nodes.drop(columns="split"))
    unsplit = again()
    assert unsplit.test_accuracy is None
    unseen = kept & ~np.isin(TOY.split, (1, 2))
    expected = plain_scores(logits[unseen], TOY.labels[unseen])
    assert scores_of(unsplit, "labelled") == pytest.approx(expected)
    write_tables(path, TOY, classes=["class 0", "class 1", "new"])
    foreign = again()
    assert foreign.test_accuracy is None and "'new'" in foreign.warnings[0]
    assert again(unlabelled="new").test_accuracy is not None


def test_vertices_that_were_trained_on_are_not_scored(trained, tmp_path, capsys):
    path, _, again = trained
    edit_nodes(path, lambda nodes: nodes.assign(split="test")[::-1])
    unseen = ~np.isin(TOY.split, (1, 2))
    expected = plain_scores(np.load(tmp_path / "run/logits.npy")[unseen], TOY.labels[unseen])
    assert scores_of(again(), "test") == pytest.approx(expected)
    assert f"validated on them: {60 - unseen.sum()} vertices" in capsys.readouterr().out
    written = pd.read_csv(tmp_path / "out/predictions.csv")
    assert (written.split == "test").tolist() == unseen[::-1].tolist()
    edit_nodes(path, lambda nodes: nodes.drop(columns="split"))
    (tmp_path / "run/predictions.csv").write_text("id;split\n")
    assert scores_of(again(), "labelled")["accuracy"] is None
    assert "No scores" in capsys.readouterr().out


def test_edge_weights_may_neither_appear_nor_vanish(trained, tmp_path):
    path, _, again = trained
    plain = pd.read_csv(path / "edges.csv", dtype=str)
    plain.assign(weight=2.5).to_csv(path / "edges.csv", index=False)
    with pytest.raises(UserError, match=r"without edge weights.* --weight-column none"):
        again()
    assert again(weight_column="none").test_accuracy is not None
    weighted = train_alone(path, tmp_path / "weighted").dataset
    plain.to_csv(path / "edges.csv", index=False)
    with pytest.raises(UserError, match=r"with edge weights.* --weight-column"):
        predict_alone(tmp_path / "weighted", weighted, path, tmp_path / "out")


def test_a_lack_of_memory_gets_no_advice_for_training(trained, monkeypatch):
    monkeypatch.setattr(VertexEvaluator, "write", Mock(side_effect=MemoryError))
    with pytest.raises(UserError, match=r"while predicting\. Use more servers"):
        trained[2]()


def test_other_inputs_than_the_models_are_named(trained):
    path, _, again = trained
    with pytest.raises(UserError, match="lacks 3 of the model's feature columns"):
        again(feature_columns="none")
    edit_nodes(path, lambda nodes: pd.concat([nodes, nodes.f2.rename("f1")], axis=1))
    with pytest.raises(UserError, match="Several feature columns are called 'f1'"):
        again()


def test_over_ten_thousand_columns_and_classes_keep_their_names(tmp_path):
    path, run, out = tmp_path / "g", tmp_path / "run", tmp_path / "out"
    path.mkdir()
    names, draw = [f"c{column}" for column in range(10_001)], np.random.default_rng(0)
    values = draw.integers(2, size=(10, len(names)))
    (path / "edges.csv").write_text("source,target\n0,1\n2,3\n")

    def write(step):
        rows = [["id", *names[::step]], *([i, *row[::step]] for i, row in enumerate(values))]
        labels = ["label", *"ababababab"]
        lines = (",".join(map(str, [*row, label])) for row, label in zip(rows, labels, strict=True))
        (path / "nodes.csv").write_text("\n".join(lines))

    write(1)
    trained = train_alone(path, run).dataset
    write(-1)
    predict_alone(run, trained, path, out)
    np.testing.assert_allclose(np.load(out / "logits.npy"), np.load(run / "logits.npy"), atol=1e-4)
    old = {k: v for k, v in trained.items() if k not in ("content", "feature_names", "encoding")}
    assert "matched by position" in predict_alone(run, old, path, out).warnings[0]

    splits = ["train", "val", *[""] * 20_000]
    rows = (f"{row},{names[row // 2]},{split},{row % 7}\n" for row, split in enumerate(splits))
    (path / "nodes.csv").write_text("id,label,split,a\n" + "".join(rows))
    trained = train_alone(path, run, no_eval=True, n_epochs=0).dataset
    (path / "nodes.csv").write_text("id,a\n0,1\n1,2\n2,3\n3,4\n")
    predict_alone(run, trained, path, out)
    assert set(pd.read_csv(out / "predictions.csv").prediction) <= set(names)


def test_one_class_for_all_of_a_new_graph_is_a_warning(trained):
    path, _, again = trained
    write_tables(path, replace(TOY, features=TOY.features * 0))
    warning = again().warnings[-1]
    assert "one class for every vertex" in warning and "Train for longer" not in warning


@pytest.mark.parametrize("metric", [None, "macro-f1"])
def test_a_metric_is_advised_only_if_it_was_not_given(metric):
    warning = Classification.labelling_for({"num_classes": 2}).warning_of_one_answer(
        "vertex", metric
    )
    assert ("--metric" in warning) == (metric is None)


def test_feature_names_match_whatever_their_case(trained, tmp_path):
    path, _, again = trained
    edit_nodes(path, lambda nodes: nodes[nodes.columns[::-1]].rename(columns=str.upper))
    again()
    logits = [np.load(tmp_path / name / "logits.npy") for name in ("out", "run")]
    np.testing.assert_allclose(*logits, atol=1e-6)


def test_a_bag_of_words_may_gain_and_lose_words(tmp_path):
    path = write_tables(tmp_path / "g", TOY)
    ids = pd.read_csv(path / "nodes.csv", dtype=str)["id"]

    def dataset(name, words):
        (path / name).write_text(json.dumps(dict(zip(ids, words, strict=True))))
        files = {"nodes": "nodes.csv", "edges": "edges.csv", "features": name}
        return make_spec(**{role: str(path / file) for role, file in files.items()}).dataset

    words = [["b", "c", "d"][:label] for label in TOY.labels]
    trained = train_alone(dataset("old.json", [["a"], *words[1:]]), tmp_path / "run").dataset
    logits = []
    for name, first in {"none": [], "new": ["new"], "same": ["a"]}.items():
        graph = dataset(f"{name}.json", [first, *words[1:]])
        predict_alone(tmp_path / "run", trained, graph, tmp_path / name)
        logits.append(np.load(tmp_path / name / "logits.npy").tolist())
    assert logits[0] == logits[1] != logits[2] == np.load(tmp_path / "run/logits.npy").tolist()


@pytest.mark.parametrize("n_linear", [0, 1])
def test_a_prediction_that_does_not_fit_goes_in_chunks(tmp_path, capsys, n_linear):
    graph = write_arrays(tmp_path / "graph", random_graph(2000))
    trained, found = train_alone(graph, tmp_path / "run", n_linear=n_linear).dataset, []
    for memory in (None, 700_000):
        out = tmp_path / str(memory)
        settings = {"n_linear": n_linear, "device_memory": memory}
        predict_alone(tmp_path / "run", trained, graph, out, embeddings=True, **settings)
        assert ("in chunks" in capsys.readouterr().out) == bool(memory)
        found.append(np.hstack([np.load(out / f"{name}.npy") for name in ("logits", "embeddings")]))
    np.testing.assert_allclose(*found, atol=1e-5)


def test_classes_that_pandas_made_floats_are_the_models(tmp_path):
    path = write_tables(tmp_path / "g", TOY, classes=["0", "1", "2"])
    record = train_alone(path, tmp_path / "run")
    write_tables(path, TOY, classes=["0.0", "1.0", "2.0"])
    again = predict_alone(tmp_path / "run", record.dataset, path, tmp_path / "out")
    assert scores_of(again, "test") == scores_of(record, "test")
    assert "1.0" not in set(pd.read_csv(tmp_path / "out/predictions.csv", dtype=str).label)


LIKES = SHOP.replace('label_column = "returned"\n', "") + 'label_column = "liked"\n'
LIKES = LIKES.replace('references = { region = "region" }', "").replace("[nodes.region]", "")


def run_on_likes(folder, description):
    """Return the tables, the run's record, and what predicts for other reviews."""
    tables = shop_tables()
    tables["reviews"]["liked"] = np.random.default_rng(0).integers(2, size=100)
    if "split_column" in description:
        tables["reviews"]["part"] = np.repeat(["train", "val", "test"], [60, 20, 20])
    record = train_alone(write_shop(folder / "g", tables, description), folder / "run")

    def again(reviews, description=description):
        path = write_shop(folder / "new", tables | {"reviews": reviews}, description)
        found = predict_alone(folder / "run", record.dataset, path, folder / "out")
        tested = pd.read_csv(folder / "out/predictions.csv").query("split == 'test'")
        assert found.test_accuracy == pytest.approx((tested.label == tested.prediction).mean())
        return found, len(tested)

    return tables["reviews"], record, again


def test_later_edges_between_the_same_ends_are_scored_and_times_must_stay(tmp_path):
    reviews, record, again = run_on_likes(tmp_path, LIKES)
    shuffled, count = again(reviews[::-1].astype({"liked": float}))
    assert count == 20 and shuffled.test_roc_auc == pytest.approx(record.test_roc_auc)
    assert again(reviews[70:])[1] == 20
    earlier = LIKES + "[split]\nval_from = 2024-01-11\ntest_from = 2024-01-21\n"
    assert again(reviews, earlier)[1] <= 20
    for count, table in ((1, "nodes.order"), (2, "edges.reviews")):
        with pytest.raises(UserError, match=f"no times for {table}.*time_column"):
            again(reviews, LIKES.replace('time_column = "day"', "", count))


def test_a_given_split_vouches_for_repeated_edges_only_if_it_is_the_runs(tmp_path):
    description = LIKES.replace('time_column = "day"\n', "") + 'split_column = "part"\n'
    reviews, _, again = run_on_likes(tmp_path, description)
    assert again(reviews[::-1])[1] == 20
    assert again(reviews.assign(part="test"))[1] < 20
