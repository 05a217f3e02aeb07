"""The papers' experiments under another task, and their trials."""

import pytest
from click.testing import CliRunner

from ae.experiments.catalog import EXPERIMENTS, ClusterShape
from ae.experiments.run_specs import plan_runs
from halograph.commands import sweeps
from runners.settings.spec import make_spec

MODEL = {"model", "n_layers", "n_linear", "dropout", "lr"}


@pytest.mark.parametrize(
    "given", [{"task": "link"}, {"task": "regression"}, {"learned_embeddings": 8}], ids=str
)
def test_the_defaults_of_a_task_replace_the_artifacts_model(given):
    experiments = [EXPERIMENTS["AE1"], EXPERIMENTS["AE2"]]
    usual = make_spec(dataset="g", **given).model_dump(include=MODEL)
    for run in plan_runs(experiments, ["g"], ClusterShape((1, 1), True), 1, given):
        assert run.spec.model_dump(include=MODEL) == usual
        assert run.spec.inductive == (given == {"task": "regression"})


@pytest.mark.parametrize(("task", "names"), [("regression", "AE3 AE4 AE5"), ("link", "AE3 AE4")])
def test_the_other_experiments_take_the_task(task, names):
    experiments = [EXPERIMENTS[name] for name in names.split()]
    runs = plan_runs(experiments, ["g"], ClusterShape((1, 1), True), 1, {"task": task})
    assert {(run.experiment, run.spec.task) for run in runs} == {(e, task) for e in names.split()}


def test_a_sweep_of_links_needs_no_other_flag_and_takes_sides():
    flags = "--servers 2 --edges e.csv --task link --sides 2 --dry-run"
    result = CliRunner().invoke(sweeps.run, flags.split())
    assert result.exit_code == 0, result.exception
    assert "--sides 2" in result.output and "--inductive" not in result.output


def test_typed_graphs_are_swept_transductively(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/graph.toml").touch()
    datasets, shape = ["shop", "synthetic-mag:0.1", "other"], ClusterShape((1, 1), True)
    runs = plan_runs([EXPERIMENTS["AE2"]], datasets, shape, 1, {"dataset_path": str(tmp_path)})
    assert {run.spec.dataset for run in runs if run.spec.inductive} == {"other"}


@pytest.mark.parametrize(
    ("flags", "is_shaped"), [("", False), ("--link 100mbit", True), ("--detach", True)]
)
def test_accuracy_runs_without_the_slow_link_unless_it_was_asked_for(flags, is_shaped):
    output = CliRunner().invoke(sweeps.run, f"--servers 2 --dry-run {flags}".split()).output
    for name, expected in {"AE1": True, "AE2": is_shaped}.items():
        lines = [line for line in output.splitlines() if line.startswith(name)]
        assert {"--link 100mbit" in line for line in lines} == {expected}
        assert any("(trial 3)" in line for line in lines)


@pytest.mark.parametrize(
    ("in_sandbox", "given", "expected"), [(False, None, 3), (True, None, 5), (True, 2, 2)]
)
def test_accuracy_gets_more_trials_in_the_sandbox(in_sandbox, given, expected):
    runs = plan_runs([EXPERIMENTS["AE2"]], ["g"], ClusterShape((2, 2), in_sandbox), given, {})
    assert [run.trial for run in runs if run.row == "EAS"] == list(range(expected))
