"""A user's multi-label tables, from the command line to `predictions.csv`."""

import numpy as np
import pandas as pd
import pytest
import torch
from support.data import plain_scores, train_alone
from support.graphs import random_graph, write_tables
from support.reference import Reference, whole_edges
from support.shell import record

from runners.settings.spec import make_spec


def test_multi_label_tables_on_three_workers(warm):
    toy, tags = random_graph(150), np.array(["tag é", "tag b", "tag, c"])
    flags = (toy.features[:, 3:6] > 0.3).astype(int)
    path = write_tables(warm.folder / "g", toy)
    nodes = pd.read_csv(path / "nodes.csv", dtype=str).drop(columns="label")
    nodes[tags] = flags
    nodes.to_csv(path / "nodes.csv", index=False)
    options = "--servers 3 --n-epochs 30 --n-hidden 32 --dropout 0 --dtype float64 --out out"
    output = warm.halograph(f"train --dataset g --label-column tag* {options}").succeeds().output
    assert output.count("3 classes (multi-label)") == 1
    assert output.index("Split, as given") < output.index("Epoch") < output.index("Test: micro-F1")

    result, logits = record(warm.folder / "out"), np.load(warm.folder / "out/logits.npy")
    assert (result["metric"], result["dataset"]["class_names"]) == ("micro-f1", tags.tolist())
    for role, split in ((2, "val"), (3, "test")):
        expected = plain_scores(logits[toy.split == role], flags[toy.split == role])
        assert {key: result[f"{split}_{key}"] for key in expected} == pytest.approx(expected)
    assert result["loss"][-1] < result["loss"][0] / 2
    table = pd.read_csv(warm.folder / "out/predictions.csv", dtype=str, keep_default_na=False)
    assert table["id"].tolist() == nodes["id"].tolist()
    assert table["label"].tolist() == ["|".join(tags[row == 1]) for row in flags]
    assert table["prediction"].tolist() == ["|".join(tags[row > 0]) for row in logits]

    train_alone(
        path, warm.folder / "start", n_epochs=0, n_hidden=32, label_column="tag*", dtype="float64"
    )
    model = Reference(make_spec(dataset="g", n_hidden=32), 20, 3).double().eval()
    model.load_state_dict(torch.load(warm.folder / "start/model.pt"))
    values = toy.features.astype(float)
    inputs = ((values - values.mean(0)) / values.std(0)).astype(np.float32)
    start = model(torch.tensor(inputs).double(), whole_edges(toy.sources, toy.targets, 150))
    known = toy.split == 1
    loss = torch.nn.BCEWithLogitsLoss()(start[known], torch.tensor(flags[known]).double())
    assert result["loss"][0] == pytest.approx(loss.item(), abs=1e-8)
