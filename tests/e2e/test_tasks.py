"""Links and learned embeddings on clusters of changing shape."""

import numpy as np
import pandas as pd
import pytest
from support.data import train_alone
from support.graphs import random_graph, write_tables
from support.shell import record

SETTINGS = {"task": "link", "decoder": "mlp", "learned_embeddings": 6, "dtype": "float64"}
SETTINGS |= {"n_hidden": 8, "log_every": 1, "method": "flx", "lr": 0.2, "n_layers": 2}
FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SETTINGS.items())


def test_a_run_resumes_and_predicts_on_other_cluster_shapes(warm):
    ids = ["=1+1", *(f"{vertex:03d}" for vertex in range(1, 80))]
    graph, run = (
        write_tables(warm.folder / "g", random_graph(80, degree=3), ids=ids),
        warm.folder / "run",
    )
    train = f"train --nodes g/nodes.csv --edges g/edges.csv {FLAGS} --checkpoint-every 3 --out run"
    warm.halograph(f"{train} --n-epochs 3 --workers 2").succeeds()
    output = (
        warm.halograph(f"{train} --n-epochs 6 --servers 3 --workers 1 --resume").succeeds().output
    )
    assert "Resuming" in output and "on 2 workers, and then" in output
    alone = train_alone(graph, warm.folder / "alone", **SETTINGS, n_epochs=6)
    assert record(run)["loss"] == pytest.approx(alone.loss, abs=1e-8)
    assert record(run)["test_mrr"] == pytest.approx(alone.test_mrr)
    for name in ("learned-embeddings.npy", "embeddings.npy"):
        np.testing.assert_allclose(
            np.load(run / name), np.load(warm.folder / "alone" / name), atol=1e-7
        )

    scored = pd.read_csv(run / "predictions.csv", dtype={"source": str, "target": str})
    scored[["target", "source"]].to_csv(warm.folder / "pairs.csv", index=False)
    warm.halograph(
        "predict run --edges g/edges.csv --pairs pairs.csv --workers 2 --out again"
    ).succeeds()
    again = pd.read_csv(warm.folder / "again/predictions.csv", dtype={"source": str, "target": str})
    pd.testing.assert_frame_equal(again, scored[["source", "target", "score"]])
    assert (run / "predictions-spreadsheet.csv").exists()
    assert not list((warm.folder / "again").glob(".[pt]*"))

    (warm.folder / "pairs.csv").write_text("source,target\n001,002\n001,2\n")
    warm.halograph("predict run --pairs pairs.csv").fails("/pairs.csv, line 3: '2' is not the id")
    (run / "learned-embeddings.npy").write_bytes(b"cut")
    warm.halograph("predict run --top-k 3").fails("learned-embeddings.npy is missing or damaged")


def test_recommendations_read_every_edge_and_agree_across_shapes(warm):
    random = np.random.default_rng(0)
    edges = {(f"u{user}", f"m{item}") for user, item in random.integers((30, 12), size=(120, 2))}
    edges |= {("fan", f"m{item}") for item in range(12)}
    table = pd.DataFrame(sorted(edges), columns=["source", "target"])
    table.to_csv(warm.folder / "e.csv", index=False)
    warm.halograph("train --edges e.csv --task link --n-epochs 2 --out run").succeeds()
    (warm.folder / "users.txt").write_text("u7\nfan\nu3\nu7\n")
    flags = "--top-k 50 --users users.txt --embeddings --servers 3 --workers 1 --out top"
    output = warm.halograph(f"predict run {flags}").succeeds().output
    assert "3 of 3 sources" in output and "fewer than 50 new targets, all listed: 2." in output
    assert "edge to every target: 1." in output
    assert record(warm.folder / "top")["dataset"]["num_edges"] == 2 * len(edges)

    ids = sorted({end for edge in edges for end in edge})
    rows = dict(zip(ids, np.load(warm.folder / "top/embeddings.npy"), strict=True))
    expected = [
        (user, item)
        for user in ("u7", "u3")
        for item in sorted(ids, key=lambda item: -rows[user] @ rows[item])
        if item.startswith("m") and (user, item) not in edges
    ]
    listed = pd.read_csv(warm.folder / "top/predictions.csv")
    assert list(zip(listed.source, listed.target, strict=True)) == expected
    warm.halograph("predict run --users users.txt").fails("Add --top-k")


def test_ratings_train_in_minibatches_and_are_predicted_for_a_new_table(warm):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers((30, 12), size=(200, 2)), columns=["user", "item"])
    table.assign(stars=table.user % 5 + random.random(200)).to_csv(
        warm.folder / "e.csv", index=False
    )
    flags = "--sides 2 --edge-label-column stars --task regression --n-epochs 2 --lr 0"
    cluster = "--method cob --batch-size 30 --servers 2 --workers 1"
    output = warm.halograph(f"train --edges e.csv {flags} {cluster} --out run").succeeds().output
    assert "Test edges had no part" in output and "a constant for each end" in output
    trained = pd.read_csv(warm.folder / "run/predictions.csv")
    assert record(warm.folder / "run")["test_rmse"] < 0.5

    rows = trained.groupby("split").head(1).iloc[::-1]
    new = {"user": [*rows.source, 99], "item": [*rows.target, 99], "stars": [*rows.label, 3]}
    pd.DataFrame(new).to_csv(warm.folder / "new.csv", index=False)
    output = warm.halograph("predict run --edges new.csv --workers 2 --out later").succeeds().output
    assert "trained or validated on edges with the same ends: 2 edges" in output
    later = pd.read_csv(warm.folder / "later/predictions.csv")
    assert later.source.tolist() == new["user"]
    assert "Labelled edges: " in output
    assert later.split.isin(["train", "val"]).tolist() == [*(rows.split != "test"), False]
    mean = trained.label[trained.split == "train"].mean()
    assert later.prediction.tolist() == pytest.approx([*rows.prediction, mean], abs=1e-5)
