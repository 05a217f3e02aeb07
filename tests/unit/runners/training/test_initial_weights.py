import numpy as np
import pandas as pd
import pytest
from support.data import train_alone
from support.serving import RATED, alone, people, ratings, trained, written

from runners.base.errors import UserError


def test_a_run_starts_from_anothers_weights_and_embeddings(small_graph, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    trained(small_graph, first, learned_embeddings=4, n_layers=4)
    train_alone(small_graph, second, learned_embeddings=4, init_from=str(first), n_epochs=0)
    np.testing.assert_array_equal(np.load(second / "logits.npy"), np.load(first / "logits.npy"))
    with pytest.raises(UserError, match=r"run had: --n-layers 4, --learned-embeddings 4\.$"):
        train_alone(small_graph, second, learned_embeddings=5, n_layers=3, init_from=str(first))
    with pytest.raises(UserError, match=r"another model's weights.*size mismatch"):
        train_alone(small_graph, second, learned_embeddings=5, init_from=str(first / "model.pt"))
    with pytest.raises(UserError, match="is damaged"):
        train_alone(small_graph, second, init_from=str(first / "logits.npy"))
    with pytest.raises(UserError, match="finds no weights"):
        train_alone(small_graph, second, init_from=str(tmp_path))


def test_a_run_that_may_have_trained_on_the_test_vertices_is_refused(small_graph, tmp_path):
    graph, first = small_graph, tmp_path / "first"
    train_alone(graph, first).write(first / "result.json")
    train_alone(graph, tmp_path / "same", init_from=str(first))
    with pytest.raises(UserError, match="split this graph in another way"):
        train_alone(graph, tmp_path / "other", init_from=str(first), seed=1)


def test_a_changed_table_keeps_the_runs_encoding_classes_and_splits(tmp_path):
    nodes, edges = people()
    first = trained(written(tmp_path / "a", nodes=nodes, edges=edges), tmp_path / "first")
    kept = nodes.assign(split=pd.read_csv(first / "predictions.csv").split)

    def start(name, table, **more):
        data = written(tmp_path / name, nodes=table, edges=edges)
        return trained(data, tmp_path / f"{name}-run", init_from=str(first), n_epochs=0, **more)

    new = kept[:3].assign(id=["n0", "n1", "n2"], age=300, town="Aue")
    grown = pd.concat([new, kept])
    logits = np.load(start("grown", grown[grown.columns[::-1]]) / "logits.npy")
    np.testing.assert_allclose(logits[3:], np.load(first / "logits.npy"), atol=1e-5)
    with pytest.raises(UserError, match=r"validated on \d+ of this run's test vertices.*--split-c"):
        start("redrawn", grown.drop(columns="split"))
    with pytest.raises(UserError, match=r"trained on \d+ of this run's val vertices"):
        start("swapped", kept.replace({"split": {"train": "val", "val": "train"}}))
    with pytest.raises(UserError, match="predicts the classes"):
        start("renamed", kept.replace({"label": {"x": "A"}}))
    with pytest.raises(UserError, match="Leave out --scale"):
        start("scaled", kept, scale="none")
    (first / "predictions.csv").unlink()
    with pytest.raises(UserError, match="missing or damaged"):
        start("unknown", kept)


@pytest.mark.parametrize(
    "settings", [RATED, {"task": "link", "sides": 2}, {"task": "link", "sides": 1}]
)
def test_edges_that_the_run_trained_on_are_not_scored(tmp_path, settings):
    table = ratings() if settings is RATED else ratings().drop(columns="stars")
    if settings["sides"] == 1:
        table = table.query("user > item")
    data = written(tmp_path / "data", a=table, b=table[1:])
    first = trained(alone(data / "a.csv"), tmp_path / "first", **settings)
    settings = settings | {"init_from": str(first), "n_epochs": 0}
    trained(alone(data / "a.csv"), tmp_path / "same", **settings)
    with pytest.raises(UserError, match=r"on \d+ of this run's test edges.*--edge-split-column"):
        trained(alone(data / "b.csv"), tmp_path / "redrawn", seed=1, **settings)
    listed = pd.read_csv(first / "predictions.csv").query("label > 0")
    splits = listed.set_index(["source", "target"]).split.to_dict()
    splits |= {pair[::-1]: split for pair, split in splits.items() if settings["sides"] == 1}
    kept = table.assign(
        split=[splits.get(pair, "train") for pair in zip(table.user, table.item, strict=True)]
    )
    trained(alone(written(data, c=kept) / "c.csv"), tmp_path / "kept", **settings)
