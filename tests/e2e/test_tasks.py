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
