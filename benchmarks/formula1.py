"""Predict finishing positions in Formula 1 from Ergast's tables, beside scikit-learn."""

import json
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import click
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from benchmarks.common import HALOGRAPH, data_option, show

DESCRIPTION = """
[nodes.result]
file = "results.csv"
label_column = "positionOrder"
feature_columns = ["grid"]  # The others, and statusId, give the result away.
references = { raceId = "race", driverId = "driver", constructorId = "constructor" }
directed = ["raceId"]  # A later race sends nothing, so training must not lean on earlier ones.

[nodes.race]
file = "races.csv"
time_column = "date"
feature_columns = ["round"]
references = { circuitId = "circuit" }
short_rows = "pad"

[nodes.driver]
file = "drivers.csv"
feature_columns = ["dob", "nationality"]

[nodes.constructor]
file = "constructors.csv"
feature_columns = ["nationality"]

[nodes.circuit]
file = "circuits.csv"
feature_columns = ["country", "lat", "lng", "alt"]

[edges.driver_standing]
file = "driver_standings.csv"
source = "race"
target = "driver"
feature_columns = ["points", "position", "wins"]

[edges.constructor_standing]
file = "constructor_standings.csv"
source = "race"
target = "constructor"
feature_columns = ["points", "position", "wins"]

[split]
val_from = 2021-01-01
test_from = 2023-01-01
"""
_IDS = ["driverId", "constructorId"]


@click.command(help=__doc__)
@data_option
@click.option("--seeds", "num_seeds", default=3, show_default=True)
@click.option("--flags", default="", help="More flags for halograph train.")
def main(dataset_path: str, num_seeds: int, flags: str) -> None:
    published = Path(dataset_path, "formula1").absolute()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in published.glob("*.csv"):
            (folder / file.name).symlink_to(file)
        (folder / "graph.toml").write_text(DESCRIPTION)
        records = []
        for seed in range(num_seeds):
            out = folder / f"seed-{seed}"
            words = f"--task regression --seed {seed} {flags}".split()
            argv = [*HALOGRAPH, "train", "--dataset", name, "--out", str(out), *words]
            subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
            records.append(json.loads((out / "result.json").read_text()))
        split = pd.read_csv(out / "predictions.csv", index_col="id")["split"]

    def over_seeds(key: str) -> str:
        values = [record[key] for record in records]
        return f"{fmean(values):.2f} ({min(values):.2f} to {max(values):.2f})"

    rows = [["Halograph", over_seeds("test_rmse"), over_seeds("test_mae")]]
    results = pd.read_csv(published / "results.csv", index_col="resultId")
    train, test = results[split == "train"], results[split == "test"]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    with_ids = make_column_transformer((one_hot, _IDS), remainder="passthrough")
    for title, model, columns in (
        ("Training mean", DummyRegressor(), ["grid"]),
        ("Gradient boosting on the grid", HistGradientBoostingRegressor(random_state=0), ["grid"]),
        (
            "Ridge on grid, driver and constructor",
            make_pipeline(with_ids, RidgeCV()),
            ["grid", *_IDS],
        ),
        (
            "Gradient boosting on the same",
            make_pipeline(with_ids, HistGradientBoostingRegressor(random_state=0)),
            ["grid", *_IDS],
        ),
    ):
        predicted = model.fit(train[columns], train.positionOrder).predict(test[columns])
        metrics = root_mean_squared_error, mean_absolute_error
        rows.append(
            [title, *(f"{metric(test.positionOrder, predicted):.2f}" for metric in metrics)]
        )
    print(f"{len(train):,} training results, and {len(test):,} to test.\n")
    show(["Model", "RMSE", "MAE"], rows)


if __name__ == "__main__":
    main()
