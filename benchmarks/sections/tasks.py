"""Test scores with default settings, beside a baseline without a network and beside PyG."""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.common import Record, in_new_process, train
from benchmarks.peers.tasks import best_score
from benchmarks.section import Section, Settings, Tables, Trial
from runners.settings.flags import flag_words

_BASELINES = {
    "features_only": "Features only",
    "common_neighbours": "Common neighbours",
    "popularity": "Popularity",
    "effects": "Constants only",
}
_FIRST_HELD_OUT_YEAR, _FIRST_TEST_YEAR = 2021, 2023  # As in tasks_formula1.toml.


@dataclass(frozen=True)
class Case:
    settings: Settings
    metric: str
    baseline: str
    """One of those in the run's record."""
    peer_model: str | None = None


def measure(trial: Trial) -> Tables:
    """Nothing is timed, so two runs go at a time."""
    data = trial.dataset_path
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
        scratch = Path(name)
        squirrel = {
            "nodes": _with_logarithm(data / "wiki-squirrel/squirrel_target.csv", "target", scratch),
            "edges": str(data / "wiki-squirrel/squirrel_edges.csv"),
            "features": str(data / "wiki-squirrel/squirrel.json"),
            "task": "regression",
        }
        listens = data / "lastfm/listens.csv"
        plays = {"edges": _with_logarithm(listens, "plays", scratch), "sides": 2}
        plays |= {"edge_label_column": "plays", "task": "regression"}
        lastfm = {"edges": str(listens), "task": "link"}
        acm = {"dataset": _described(data / "acm", scratch)}
        cora, amazon = ({"dataset": name, "task": "link"} for name in ("cora", "amazon-computers"))
        cases = {
            "wiki-squirrel, traffic: R²": Case(squirrel, "r2", "features_only", "graphsage"),
            "cora, links: ROC-AUC": Case(cora, "roc_auc", "common_neighbours", "gcn"),
            "amazon-computers, links: ROC-AUC": Case(amazon, "roc_auc", "common_neighbours"),
            "lastfm, recommending: recall@20": Case(lastfm, "recall_at_20", "popularity"),
            "lastfm, plays: RMSE": Case(plays, "rmse", "effects"),
            "acm, typed: accuracy": Case(acm, "accuracy", "features_only"),
        }
        rows = {label: pool.submit(_row, trial, case) for label, case in cases.items()}
        rows["Formula 1, position: RMSE"] = pool.submit(_formula1_row, trial, scratch)
        return {"tasks": {label: row.result() for label, row in rows.items()}}


def _row(trial: Trial, case: Case) -> dict[str, Any]:
    record, key = _train(trial, case.settings), f"test_{case.metric}"
    cells = {"Halograph": record[key], "Baseline": _BASELINES[case.baseline]}
    cells["Its score"] = record["baselines"][case.baseline][key]
    if case.peer_model:
        cells["PyG"] = in_new_process(best_score, case.peer_model, _of_trial(trial, case.settings))
    return cells


def _formula1_row(trial: Trial, scratch: Path) -> dict[str, Any]:
    """The baseline knows the starting position, the driver and the constructor."""
    folder = trial.dataset_path / "formula1"
    record = _train(trial, {"dataset": _described(folder, scratch), "task": "regression"})
    years = pd.read_csv(folder / "races.csv", usecols=["raceId", "year"])
    results = pd.read_csv(folder / "results.csv").merge(years)
    training = results[results.year < _FIRST_HELD_OUT_YEAR]
    test = results[results.year >= _FIRST_TEST_YEAR]
    assert (len(training), len(test)) == tuple(
        record["dataset"][n] for n in ("num_train", "num_test")
    )
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    model = make_pipeline(
        make_column_transformer(
            (one_hot, ["driverId", "constructorId"]), ("passthrough", ["grid"])
        ),
        HistGradientBoostingRegressor(max_iter=trial.size(100, 2), random_state=trial.number),
    )
    predicted = model.fit(training, training.positionOrder).predict(test)
    score = float(root_mean_squared_error(test.positionOrder, predicted))
    return {"Halograph": record["test_rmse"], "Baseline": "Gradient boosting", "Its score": score}


def _of_trial(trial: Trial, settings: Settings) -> dict[str, Any]:
    place = {"seed": trial.number, "dataset_path": str(trial.dataset_path)}
    return {**settings, **place, **trial.size({}, {"n_epochs": 10})}


def _train(trial: Trial, settings: Settings) -> Record:
    words = flag_words(_of_trial(trial, settings) | {"threads": 1})
    return train(" ".join(words), str(trial.dataset_path))


def _with_logarithm(path: Path, column: str, scratch: Path) -> str:
    """Copy a table, with the logarithm of `column` in its place."""
    table = pd.read_csv(path)
    table[column] = np.log(table[column])
    table.to_csv(scratch / path.name, index=False)
    return str(scratch / path.name)


def _described(folder: Path, scratch: Path) -> str:
    """Copy a folder of tables, and add its graph.toml."""
    copy = scratch / folder.name
    copy.mkdir()
    for file in folder.iterdir():
        shutil.copyfile(file, copy / file.name)
    shutil.copyfile(Path(__file__).with_name(f"tasks_{folder.name}.toml"), copy / "graph.toml")
    return str(copy)


SECTION = Section(
    measure,
    {"tasks": "Graph, task: score"},
    graphs=("amazon-computers", "cora", "wiki-squirrel", "lastfm", "acm", "formula1"),
    packages=("torch_geometric",),
)
