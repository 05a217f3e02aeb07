"""Tables, targets, plots and claims follow the metric of a task that is no classification."""

from dataclasses import replace

import pytest
from support.logs import made_up, write_sweep

from ae.comparison.collect import collect
from ae.experiments.user_claims import UserClaim
from ae.reporting.plots import draw_plots
from ae.tables.cells import as_text, tables_of
from ae.tables.verdicts import judge


def regression(curve, r2, metric="rmse", **settings):
    record = made_up(task="regression", metric=metric, **settings)
    record.metric, record.val_epochs, record.val_scores = metric, [5, 10], curve
    for split in ("val", "test"):
        record.set_scores(split, {"r2": r2, metric: curve[-1]})
    return record


def group_of(tmp_path, rows, experiment="mine"):
    write_sweep(tmp_path, rows, experiment)
    (group,) = collect(tmp_path, [])
    return group


@pytest.fixture
def group(tmp_path):
    trials = range(3)
    rows = {
        "A": [regression([0.009, 0.002 + n / 1e6], 0.5, seed=n) for n in trials],
        "B": [regression([0.001, 0.001], 0.7 + n / 1e4, seed=n, method="flx") for n in trials],
        "C": [regression([0.009, 0.004], -0.3, seed=n, method="eas") for n in trials],
    }
    return group_of(tmp_path, rows)


def test_a_table_shows_the_error_and_times_the_way_down_to_it(group):
    (table,) = tables_of([group])
    assert table.headings[-3:] == ["Validation RMSE", "RMSE", "To target (s)"]
    assert [str(values[-1]).split(" ±")[0] for _, values in table.rows] == [
        "45.50",
        "45.00",
        "not reached",
    ]
    text = as_text(table)
    assert "validation RMSE of 0.002101 for all rows: 5% worse than the best of A" in text
    assert "0.002001" in text and "C (approx.)" in text and "ccuracy" not in text
    assert any(plot.subject == "RMSE against time" for plot in draw_plots([group], 2)[0].values())


@pytest.mark.parametrize(
    ("claim", "status", "words"),
    [
        ({"row": "B", "figure": "rmse", "at_least": 0.0005}, "holds", "RMSE of A minus that of B"),
        ({"row": "C", "figure": "rmse", "within": 0.001}, "does not hold", "least -0.001"),
        ({"row": "B", "figure": "accuracy", "at_least": 10}, "holds", "R² of B minus that of A"),
        ({"row": "C", "figure": "r2", "within": 1}, "does not hold", "-1 points"),
        ({"row": "B", "figure": "mrr", "within": 1}, "not measured", "MRR"),
    ],
)
def test_a_claim_follows_its_metrics_direction_and_unit(group, claim, status, words):
    bound = UserClaim(**claim).among(["A", "B", "C"]).as_claim()
    (verdict,) = judge(replace(group, user_claims=[bound]))
    assert verdict.status == status and words in verdict.claim.text


def test_the_artifacts_accuracy_table_names_another_metric(tmp_path):
    rows = {
        "FB": regression([-2, -1], -1, "r2"),
        "EAS": regression([0, 0.5], 0.5, "r2", method="eas"),
    }
    group = group_of(tmp_path, rows, "AE2")
    text = as_text(tables_of([group])[0])
    assert "-1.0000" in text and "Unit: test R², at the best" in text
    assert group.target == (-1.05, "FB")
    assert next(judge(group)).claim.text == "EAS keeps the R² of FB, to one point"
