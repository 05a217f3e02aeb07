"""`halograph predict`."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from support.graphs import random_graph
from support.shell import record
from support.warm import WarmShell

TOY = random_graph(120, num_features=4)
COLUMNS = ["a", "b", "c", "d"]


def write_tables(folder, columns, order=slice(None)):
    nodes = pd.DataFrame(TOY.features, columns=COLUMNS)
    nodes = nodes.assign(
        id=[f"{n:04d}" for n in range(120)], label=np.array(list("xyz"))[TOY.labels]
    )
    folder.mkdir()
    nodes.iloc[order][columns].to_csv(folder / "nodes.csv", index=False)
    ends = {"source": nodes.id[TOY.sources].values, "target": nodes.id[TOY.targets].values}
    pd.DataFrame(ends).to_csv(folder / "edges.csv", index=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory, warm_sandboxes):
    warm = WarmShell(tmp_path_factory.mktemp("trained"), warm_sandboxes)
    write_tables(warm.folder / "graph", ["id", "label", *COLUMNS])
    warm.halograph("train --dataset graph --model gat --n-epochs 5 --out run").succeeds()
    return warm.folder / "run"


def test_a_new_graph_without_labels_in_another_order_on_another_cluster(warm, run):
    write_tables(warm.folder / "new", ["d", "id", "c", "a", "b"], slice(None, None, -1))
    flags = "--dataset new --servers 2 --workers 2 --embeddings --out out"
    warm.halograph(f"predict {flags}", run).succeeds()
    out, weights = warm.folder / "out", torch.load(run / "model.pt")
    logits = np.load(out / "logits.npy")
    np.testing.assert_allclose(logits[::-1], np.load(run / "logits.npy"), atol=1e-4)
    weight, bias = (weights[f"linears.0.{name}"].numpy() for name in ("weight", "bias"))
    np.testing.assert_allclose(np.load(out / "embeddings.npy") @ weight.T + bias, logits, atol=1e-4)
    ours, theirs = (pd.read_csv(folder / "predictions.csv", dtype=str) for folder in (out, run))
    assert (
        ours[["id", "prediction"]].values.tolist()
        == theirs[["id", "prediction"]].values.tolist()[::-1]
    )
    assert ours.label.isna().all()
    assert record(out)["environment"]["predicted_with"] == str(run)
    assert not (out / ".trained").exists()
    warm.halograph("predict --out", run, run).fails("already holds results")
    warm.halograph("predict out").fails("holds no trained model")


def test_a_missing_column_and_a_damaged_model_are_named(warm, run):
    write_tables(warm.folder / "new", ["id", "a", "b", "d"])
    warm.halograph("predict --dataset new", run).fails(
        "lacks 1 of the model's feature columns", "'c'"
    )
    copy = shutil.copytree(run, warm.folder / "copy")
    (copy / "model.pt").write_bytes((run / "model.pt").read_bytes()[:900])
    warm.halograph("predict copy").fails("model.pt is damaged")
