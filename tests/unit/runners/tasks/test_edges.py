"""Classes and numbers on edges: against PyG and scikit-learn, and without leaks."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import Ridge
from support import user_functions
from support.cluster import assert_same_step, on_trainers, snapshot, whole_step
from torch.nn import functional
from torch_geometric.utils import scatter

from runners.base.cache import Cache
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import cut_features, prepare
from runners.settings.spec import make_spec
from runners.tasks import pairs
from runners.tasks.edges.effects import fit_effects
from runners.training.finishing import finish

NUM_USERS, NUM_SHOPS = 9, 7


def payments(size=90, num_users=NUM_USERS, num_shops=NUM_SHOPS):
    """Pairs repeat, users and shops share their ids, and some labels are unknown."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "source": random.integers(num_users, size=size),
            "target": random.integers(num_shops, size=size),
            "amount": random.integers(40, size=size) / 8,
            "day": np.arange(size),
            "split": random.choice(["train", "val", "test"], size, p=[0.6, 0.2, 0.2]),
            "kind": np.where(np.arange(size) % 11, random.integers(3, size=size), np.nan),
        }
    )


def flags(folder, table, **more):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "payments.csv", index=False, float_format="%g")
    columns = {"edge_label_column": "kind", "edge_feature_columns": "amount", "scale": "none"}
    return {"edges": str(folder / "payments.csv"), "sides": 2, "n_epochs": 2} | columns | more


def epoch_and_test(trainer):
    """Each step's share of the epoch's loss and gradients, for weights that stay as they are."""
    batches, sizes = trainer.method.batches, []

    def counting(epoch):
        for batch in batches(epoch):
            sizes.append(len(batch.objective.targets))
            yield batch

    trainer.method.batches = counting
    steps = [snapshot(trainer, loss) for loss in trainer.steps(0, updates=False)]
    finish(trainer)
    if len(trainer.method.context.topology.ranks) <= 2:  # They take hundreds of all-reduces.
        trainer.record.baselines = trainer.method.task.baselines(trainer.record.metric)
    return steps, sizes, trainer.record


def reference(table, weights):
    """One typed GraphSAGE layer on learned rows, and the decoder."""
    ends = torch.tensor(np.stack([table.source, NUM_USERS + table.target]))
    amounts, size = torch.tensor(table.amount.values)[:, None], NUM_USERS + NUM_SHOPS
    types = (torch.arange(size) >= NUM_USERS).long()
    encoders = torch.stack([weights[f"encoder.learned.{kind}"] for kind in range(2)])
    h = torch.einsum("voi,vi->vo", encoders[types], weights["table"])
    h = h + weights["encoder.bias"][types]
    z = torch.einsum("voi,vi->vo", weights["convs.0.root"][types], h)
    z = z + weights["convs.0.bias"][types]
    for relation, (sources, targets) in enumerate([ends, ends.flip(0)]):
        messages = h[sources] @ weights["convs.0.weight"][relation].T
        messages = messages + amounts @ weights[f"convs.0.edge.{relation}"].T
        z = z + scatter(messages, targets, dim_size=size, reduce="mean")

    def layer(name, x):
        return functional.linear(
            x, *(weights[f"pair_decoder.{name}.{p}"] for p in ("weight", "bias"))
        )

    return layer(
        "output", layer("hidden", torch.cat([*z[ends], z[ends].prod(0), amounts], 1)).relu()
    )


@pytest.mark.parametrize(
    ("workers", "more"),
    [
        ([1], {"method": "full-batch", "task": "regression"}),
        ([1], {"method": "auto"}),
        ([2, 2], {"method": "min-cover", "class_weights": "balanced"}),
        ([2, 2, 2], {"method": "flx", "task": "regression"}),
        ([2, 1], {"method": "cob", "fanout": -1, "batch_size": 9}),
        ([1, 1], {"method": "eas", "fanout": -1, "epoch_iter": 2}),
        ([2, 1], {"method": "bulk-sampling", "fanout": -1, "batch_size": 8, "replication": 1}),
    ],
    ids=str,
)
def test_loss_gradients_predictions_and_scores_match_one_process(
    tmp_path, monkeypatch, workers, more
):
    monkeypatch.setattr(pairs, "_NUMBERS_ON_CPU", 40)
    table, model = payments(), {"model": "graphsage", "n_layers": 1, "n_linear": 0, "dropout": 0}
    settings = flags(tmp_path, table, edge_split_column="split", **model, **more)
    steps, sizes, (record, *_) = zip(
        *on_trainers(tmp_path, workers, epoch_and_test, **settings), strict=True
    )
    is_train, is_test = ((table.split == name) & table.kind.notna() for name in ("train", "test"))
    shares = np.sum(sizes, axis=0) / is_train.sum()
    assert shares.sum() == pytest.approx(1) and (len(shares) > 1) == ("fanout" in more)
    losses, (weights, *_), of_steps = zip(*map(whole_step, zip(*steps, strict=True)), strict=True)
    gradients = {
        name: sum(share * step[name] for share, step in zip(shares, of_steps, strict=True))
        for name in weights
    }

    outputs, true = reference(table, weights), torch.tensor(table.kind[is_train].values)
    rows = np.flatnonzero(is_train)
    if "task" in more:
        mean, deviation = true.mean(), true.std(correction=0)
        loss = functional.mse_loss(outputs[rows, 0], (true - mean) / deviation)
        predicted, score = outputs[:, 0] * deviation + mean, metrics.root_mean_squared_error
        key, baseline = "test_rmse", "mean"
        expected = score(table.kind[is_test], np.full(is_test.sum(), mean))
    else:
        weight = 1 / true.long().bincount().double() if "class_weights" in more else None
        loss = functional.cross_entropy(outputs[rows], true.long(), weight)
        predicted, score = outputs.argmax(1), metrics.accuracy_score
        key, baseline = "test_accuracy", "majority"
        expected = (table.kind[is_test] == true.mode().values.item()).mean()
    assert_same_step(shares @ losses, gradients, loss, weights)
    written, predicted = pd.read_csv(tmp_path / "predictions.csv"), predicted.detach().numpy()
    assert written[["source", "target"]].equals(table[["source", "target"]])
    np.testing.assert_array_equal(written.label, table.kind)
    np.testing.assert_allclose(written.prediction, predicted, atol=1e-7)
    assert getattr(record, key) == pytest.approx(score(table.kind[is_test], predicted[is_test]))
    if sum(workers) <= 2:
        assert record.baselines[baseline][key] == pytest.approx(expected)
        assert key in record.baselines["features_only"]


def trained(folder, table, **more):
    def program(trainer):
        trainer.train(show=lambda _: None)
        finish(trainer)
        return trainer.record

    (record,) = on_trainers(folder, [1], program, **flags(folder, table, method="flx", **more))
    return record, np.load(folder / "logits.npy")


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_held_out_label_changes_no_loss_and_no_prediction(tmp_path, task):
    table, settings = payments().drop(columns="day"), {"task": task, "edge_split_column": "split"}
    other = table.assign(kind=table.kind.where(table.split == "train", 2 - table.kind))
    first, second = (
        trained(tmp_path / name, rows, **settings) for name, rows in (("a", table), ("b", other))
    )
    assert first[0].loss == second[0].loss and first[0].val_scores != second[0].val_scores
    np.testing.assert_array_equal(first[1], second[1])


def test_a_users_loss_and_metric_take_the_edges(tmp_path):
    table, file = payments().drop(columns="day"), user_functions.__file__
    settings = {"loss": f"{file}:focal", "metric": f"{file}:by_position", "lr": 0, "dropout": 0}
    record, logits = trained(tmp_path, table, edge_split_column="split", **settings)
    known = table.dropna(subset="kind")
    outputs, labels = torch.tensor(logits[known.index]), torch.tensor(known.kind.values).long()
    training, test = (torch.tensor((known.split == name).values) for name in ("train", "test"))
    loss = user_functions.focal(outputs[training], labels[training]).mean()
    score = user_functions.by_position(outputs[test], labels[test])
    assert [record.loss[0], record.test_custom] == pytest.approx([loss.item(), score.item()])


def test_a_row_of_the_test_period_changes_only_its_own_prediction(tmp_path):
    table, settings = payments().drop(columns="split"), {"time_column": "day", "scale": "standard"}
    other = table.copy()
    other.loc[85, ["source", "target", "amount", "kind"]] = 0, 0, 1000, 2 - table.kind[85]
    first, second = (
        trained(tmp_path / name, rows, **settings) for name, rows in (("a", table), ("b", other))
    )
    assert first[0].loss == second[0].loss
    assert np.flatnonzero((first[1] != second[1]).any(axis=1)).tolist() == [85]


def test_random_labels_are_learnt_by_heart_and_score_at_chance(tmp_path):
    """Each edge is listed twice, so a split by rows would leak."""
    table = payments(1500, 300, 300).drop(columns=["day", "split"])
    settings = {"n_epochs": 40, "log_every": 40, "n_hidden": 32, "dropout": 0, "n_layers": 2}
    record, _ = trained(tmp_path, pd.concat([table, table]), **settings, dtype="float32")
    assert record.loss[-1] < 0.5
    assert record.test_roc_auc == pytest.approx(0.5, abs=0.07)


def test_ratings_start_from_a_ridge_fit(tmp_path):
    random, table = np.random.default_rng(0), payments(600, 40, 30).drop(columns=["day", "amount"])
    table["kind"] = random.normal(size=40)[table.source] + random.normal(0, 0.5, 600).round(3)
    settings = {"task": "regression", "edge_feature_columns": None, "lr": 0}
    record, outputs = trained(tmp_path, table, **settings)
    table = pd.read_csv(tmp_path / "payments.csv")
    ends, is_train = [table.source.values, table.target.values], table.split == "train"
    values = (table.kind - table.kind[is_train].mean()) / table.kind[is_train].std(ddof=0)
    _, penalties = fit_effects([each[is_train] for each in ends], values[is_train].values)
    assert 0.1 < penalties[0] < 0.5 and penalties[1] > 10
    x = np.hstack([np.eye(40)[each] / p**0.5 for each, p in zip(ends, penalties, strict=True)])
    ridge = Ridge(fit_intercept=False).fit(x[is_train], values[is_train])
    np.testing.assert_allclose(outputs[:, 0], ridge.predict(x), atol=0.01)
    assert record.test_rmse < 0.6


@pytest.mark.parametrize("task", ["classification", "link"])
def test_a_host_is_sent_the_features_that_its_minibatches_read(tmp_path, task):
    size, cache = 60, Cache(tmp_path / "cache")
    nodes = pd.DataFrame({"id": range(size), "x": np.arange(size) % 7 / 8})
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    ring = np.arange(size)
    edges = pd.DataFrame({"source": ring, "target": (ring + 1) % size, "kind": ring % 2})
    edges.iloc[:, : 2 if task == "link" else 3].to_csv(tmp_path / "edges.csv", index=False)
    files = {name: str(tmp_path / f"{name}.csv") for name in ("nodes", "edges")}
    more = {} if task == "link" else {"edge_label_column": "kind", "edge_shares": "98,0,2"}
    spec = make_spec(**files, **more, task=task, method="cob", batch_size=5, n_layers=2, n_linear=0)
    data = prepare(spec, [1, 1], cache)
    dataset, shards = Dataset(data, cache), cut_features(data, spec, [1, 1], 0, cache)
    sent = np.concatenate([cache.open(name)["ids"] for name in shards])
    local = np.flatnonzero(dataset.train.owners == 0)
    roots = ring if task == "link" else np.union1d(local, (local + 1) % size)
    assert set(sent) >= set(dataset.train.graph.closure(roots.astype(np.int32), 2))
    assert task == "link" or len(set(sent)) < size
