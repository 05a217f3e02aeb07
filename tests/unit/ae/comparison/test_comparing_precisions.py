"""Runs of different precision are never averaged, divided by each other, or reused for another."""

import pytest
from support.logs import made_up, write_sweep

from ae.comparison.collect import collect
from ae.experiments.columns import EPOCH, SPEEDUP
from ae.reporting.report import make_report
from ae.running.sweep import run_key
from ae.sharing.side_by_side import compare_sweeps
from ae.tables.best import best_rows
from ae.tables.verdicts import judge
from runners.settings.spec import make_spec

pytestmark = pytest.mark.parametrize("dtype", ["tfloat32", "bfloat16"])


def test_a_row_has_one_precision(tmp_path, dtype):
    write_sweep(tmp_path, {"FB": [made_up(), made_up(seed=1), made_up(0.01, seed=2, dtype=dtype)]})
    ((row,),) = (group.rows for group in collect(tmp_path, []))
    assert row.sample(EPOCH).values == pytest.approx([100, 100])
    assert row.problems == ["left out, since it differs from trial 1 in --dtype"]


def test_no_speedup_or_verdict_crosses_precisions(tmp_path, dtype):
    write_sweep(tmp_path, {"Opt_FB": made_up(), "FLX": made_up(0.01, method="flx", dtype=dtype)})
    (group,) = collect(tmp_path, [])
    assert not group.rows[1].sample(SPEEDUP).values
    of_flx = [verdict for verdict in judge(group) if "differ in --dtype" in verdict.reason]
    assert of_flx and {verdict.status for verdict in judge(group)} == {"not measured"}
    text = make_report(tmp_path).texts["AE1"]
    assert "FLX is not compared with Opt_FB: they differ in --dtype." in text
    assert f"Precision: {dtype}, for FLX." in text


def test_the_best_setting_is_chosen_within_a_precision(tmp_path, dtype):
    points = [{"dtype": kind, "lr": lr} for kind in ("float32", dtype) for lr in (0.1, 0.2)]
    rows = {f"{index}, flx": made_up(accuracy=at["lr"], **at) for index, at in enumerate(points)}
    places = {row: {"point": at, "series": "flx"} for row, at in zip(rows, points, strict=True)}
    write_sweep(tmp_path, rows, "mine", places=places)
    assert [row.point for row in best_rows(*collect(tmp_path, []))] == points[1::2]


def test_compare_gives_no_ratio_across_precisions(tmp_path, dtype):
    first = write_sweep(tmp_path, {"FB": made_up(0.3, 0.5)})
    second = write_sweep(tmp_path, {"FB": made_up(0.1, 0.75, dtype=dtype)}, created=2)
    text = compare_sweeps(first, second)
    (line,) = (line for line in text.splitlines() if line.startswith("|") and " FB " in line)
    assert "not compared" in line and line.count("n/a") == 3
    assert f"its --dtype is float32 in A, {dtype} in B." in text


def test_a_finished_run_is_not_reused_for_another_precision(dtype):
    specs = (make_spec(dataset="d", dtype=kind) for kind in ("float32", dtype))
    assert len({run_key(spec, "data", {}) for spec in specs}) == 2
