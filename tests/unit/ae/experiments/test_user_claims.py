"""Users' claims, the rivals, and the tables for a paper, from a config to its report."""

import json
import re
from pathlib import Path

import pytest
from support.logs import made_up, write_sweep

from ae.experiments.catalog import ClusterShape
from ae.experiments.grids import SHIPPED, user_experiment
from ae.experiments.run_specs import plan_runs
from ae.hosts.config import parse_config
from ae.reporting.report import make_report
from ae.results.run import read_run
from ae.tables.repeating import command
from runners.base.errors import UserError
from runners.formats.records import RunRecord

SHAPE = ClusterShape((2, 2), in_sandbox=True)
METHODS = {"base": "full-batch", "mine": "bns"}
FASTER = {"row": "mine", "figure": "speedup", "at_least": 1.5}


def experiment(**entries):
    config = parse_config({"hosts": ["sandbox"], "experiments": {"own": entries}}, Path("/"))
    return user_experiment("own", config.experiments["own"])


def report_of(logs, declared, record_of, num_trials=1):
    """Report on a sweep of `own`, with the record that `record_of` makes up for each run."""
    rows, places = {}, {}
    for run in plan_runs([declared], ["g"], SHAPE, num_trials, {}):
        rows.setdefault(run.row, []).append(record_of(run))
        places[run.row] = {"point": run.point, "series": run.series}
    path = write_sweep(logs, rows, declared.name, places=places) / "sweep.json"
    claims = {"claims": {declared.name: list(declared.user_claims)}}
    path.write_text(json.dumps(json.loads(path.read_text()) | claims))
    return make_report(logs)


def cells(table):
    headings, *rows = table.lines(str)
    return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}


def test_own_claims_are_judged_by_their_intervals(tmp_path):
    claims = [
        ("speedup", "at_least", 1.5, "holds"),
        ("speedup", "at_least", 2, "inconclusive"),
        ("speedup", "at_least", 3, "does not hold"),
        ("speedup", "at_most", 3, "holds"),
        ("traffic", "at_most", 0.25, "holds"),
        ("traffic", "at_most", 0.2, "does not hold"),
        ("accuracy", "within", 3, "holds"),
        ("accuracy", "within", 1, "does not hold"),
        ("accuracy", "at_most", -1, "holds"),
        ("time_to_accuracy", "at_most", 1, "holds"),
    ]
    stated = [{"row": "mine", "figure": figure, kind: bound} for figure, kind, bound, _ in claims]

    def record_of(run):
        figures = (2, 0.9, 8) if run.series == "base" else (0.99 + run.trial / 100, 0.88, 2)
        return made_up(*figures, seed=run.trial)

    report = report_of(tmp_path, experiment(methods=METHODS, claims=stated), record_of, 3)
    assert [verdict.status for verdict in report.verdicts] == [verdict[-1] for verdict in claims]
    text, _, measured = report.verdicts[0].cells()[2:5]
    assert (text, measured) == (
        "mine is at least 1.5× as fast as base",
        "2.00× as fast [1.95, 2.05]",
    )


@pytest.mark.parametrize(
    ("task", "metric", "guessing", "learned"),
    [
        ("classification", "accuracy", {"accuracy": 0.12}, {"accuracy": 0.5}),
        ("regression", "rmse", {"rmse": 2, "r2": 0.01}, {"rmse": 1, "r2": 0.7}),
        ("link", "mrr", {"mrr": 0.05, "roc-auc": 0.51}, {"mrr": 0.4, "roc-auc": 0.9}),
    ],
)
def test_matching_a_baseline_that_guesses_proves_nothing(tmp_path, task, metric, guessing, learned):
    claims = [
        {"row": "mine", "figure": "accuracy", "within": 1},
        {"row": "mine", "figure": "time_to_accuracy", "at_most": 1.5},
    ]
    declared = experiment(methods=METHODS, settings={"task": task}, claims=claims)
    for status, scores in {"not measured": guessing, "holds": learned}.items():

        def record_of(run, scores=scores):
            record = made_up(1, scores.get("accuracy"), task=task, metric=metric, seed=run.trial)
            record.metric, record.val_epochs = metric, [5, 10]
            record.val_scores = [scores[metric]] * 2
            for split in ("val", "test"):
                record.set_scores(split, scores)
            return record

        verdicts = report_of(tmp_path / status, declared, record_of, 2).verdicts
        assert [verdict.status for verdict in verdicts] == [status] * 2


def test_a_claim_is_judged_at_each_point_that_it_names(tmp_path):
    claims = [FASTER, FASTER | {"at": {"link": "1gbit"}}]
    declared = experiment(methods=METHODS, grid={"link": ["100mbit", "1gbit"]}, claims=claims)

    def record_of(run):
        return made_up(2 if (run.series, run.link) == ("base", 10**8) else 1, seed=run.trial)

    verdicts = report_of(tmp_path, declared, record_of, 2).verdicts
    assert [verdict.status for verdict in verdicts] == ["holds", "does not hold", "does not hold"]
    assert verdicts[2].claim.text.endswith("(1 Gbit/s)")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"row": "mien"}, "Experiment own: Claim 1: There is no row 'mien'. Did you mean 'mine'"),
        ({"against": "mine"}, "with itself"),
        ({"figure": "speed"}, "Did you mean 'speedup'"),
        ({"atleast": 1}, r"\['claims'\]\[0\]\['atleast'\]. Did you mean 'at_least'"),
        ({"at_most": 2}, "exactly one of"),
        ({"at_least": "2x"}, r"\['at_least'\] is not valid"),
        ({"at_least": 0}, "above 0"),
        ({"at_least": None, "within": 1}, "only for `accuracy`"),
        ({"figure": "accuracy"}, "needs evaluation"),
        ({"at": {"lr": 1}}, "no point with lr=1"),
    ],
)
def test_a_mistaken_claim_is_refused_by_name(change, message):
    with pytest.raises(UserError, match=message):
        experiment(methods=METHODS, settings={"no_eval": True}, claims=[FASTER | change])


@pytest.mark.parametrize("workers", [(1,), (1, 1), (2, 2), (4, 2, 1)])
def test_the_rivals_fit_any_cluster_and_take_a_users_row(workers):
    shape = ClusterShape(workers, in_sandbox=False)
    declared = experiment(extends="rivals", without=["eas"], methods={"mine": "cob"})
    rivals, extended = (
        {run.row: run.spec for run in plan_runs([each], ["reddit"], shape, 1, {})}
        for each in (SHIPPED["rivals"], declared)
    )
    assert list(extended)[::7] == ["full-batch", "mine"]
    del rivals["eas"], extended["mine"]
    assert extended == rivals


def test_the_rivals_are_timed_to_one_stated_accuracy(tmp_path):
    def record_of(run):
        accuracy = {"bns": 0.5, "eas": 0.8 - 0.3 * run.trial}.get(run.row, 0.8)
        return made_up(1, accuracy, method=run.spec.method, seed=run.trial)

    (table,) = report_of(tmp_path, SHIPPED["rivals"], record_of, 2).tables["rivals"]
    assert table.headings[3:] == [
        "Traffic (MB)",
        "Speedup",
        "Validation",
        "Accuracy",
        "To target (s)",
    ]
    times = {label: row["To target (s)"] for label, row in cells(table).items()}
    assert times["full-batch"] == "50.00 ± 0.00"
    assert (times["bns (approx.)"], times["eas (approx.)"]) == (
        "not reached",
        "not reached in 1 of 2",
    )
    assert any("validation accuracy of 0.7600 for all rows" in note for note in table.notes)


def test_the_best_setting_is_chosen_by_validation_under_each_condition(tmp_path):
    declared = experiment(methods=["full-batch", "flx"], grid={"servers": [1, 2], "lr": [0.1, 0.2]})

    def record_of(run):
        is_best = (run.spec.lr == 0.1) == (run.series == "flx")
        record = made_up(accuracy=0.8 if is_best else 0.7)
        return record.model_copy(update={"test_accuracy": 0.6 if is_best else 0.9})

    report = report_of(tmp_path, declared, record_of)
    assert report.tables["own"][1].lines(str)[1:] == [
        [f"{servers}, {method}", setting, "0.8000", "0.6000"]
        for servers in ("1 server", "2 servers")
        for method, setting in (("full-batch", "lr=0.2"), ("flx", "lr=0.1"))
    ]
    report.write(tmp_path, ["json"], max_plots=0)
    rows = json.loads((tmp_path / "own_results.json").read_text())["rows"]
    assert [row["best_by_validation"] for row in rows[:4]] == [False, True, True, False]
    folder, line = report.tables["own"][1].notes[1:3]
    record = json.loads(
        (tmp_path / folder.partition("logs folder: ")[2] / "result.json").read_text()
    )
    assert record["val_accuracy"] == 0.8 and line.startswith("Its command: halograph train ")
    assert "Best Settings" in (tmp_path / "report.html").read_text()


def test_the_best_setting_is_chosen_by_the_metric_of_its_runs(tmp_path):
    declared = experiment(grid={"metric": ["accuracy", "macro-f1"], "lr": [0.1, 0.2]})

    def record_of(run):
        accuracy, f1 = (0.8, 0.3) if run.spec.lr == 0.1 else (0.7, 0.5)
        scores = {"metric": run.spec.metric, "val_macro_f1": f1, "test_macro_f1": 0.9 - f1}
        return made_up(accuracy=accuracy).model_copy(update=scores)

    every, best = report_of(tmp_path, declared, record_of).tables["own"]
    assert best.lines(str) == [
        ["Method", "Setting", "Validation", "Accuracy", "Validation macro-F1", "Macro-F1"],
        ["metric=accuracy, auto", "lr=0.1", "0.8000", "0.8000", "0.3000", "0.6000"],
        ["metric=macro-f1, auto", "lr=0.2", "0.7000", "0.7000", "0.5000", "0.4000"],
    ]
    assert every.headings[-2:] == best.headings[-2:]


def test_without_validation_no_setting_is_chosen_and_the_notes_name_the_last_epoch(tmp_path):
    def record_of(run):
        record = made_up()
        record.test_accuracy, record.dataset["num_val"] = run.spec.lr, 0
        return record

    (table,) = report_of(tmp_path, experiment(grid={"lr": [0.1, 0.2]}), record_of).tables["own"]
    assert "Validation" not in table.headings and "Accuracy" in table.headings
    assert "without validation vertices, at the last" in " ".join(table.notes)


def test_a_sweep_scores_baselines_only_when_asked_to():
    for settings, is_skipped in (({}, True), ({"no_baselines": False}, False)):
        (run,) = plan_runs([experiment(settings=settings)], ["g"], SHAPE, 1, {})
        assert run.spec.no_baselines is is_skipped


def test_a_command_row_shows_what_it_has_and_claims_no_more(tmp_path):
    row = "python -V"
    claims = [FASTER | {"row": row}, {"row": row, "figure": "traffic", "at_most": 1}]
    declared = experiment(methods=["full-batch", {"command": ["python", "-V"]}], claims=claims)

    def record_of(run):
        usual = made_up(1, 0.8, n_epochs=100, seed=run.trial)
        known = usual.model_dump(include={"status", "environment", "dataset", "test_accuracy"})
        figures = {"epoch_seconds": [0.5] * 10, "link_bytes": [7_000_000]}
        return (
            RunRecord(**known, **figures, spec=run.spec.model_dump()) if run.row == row else usual
        )

    report = report_of(tmp_path, declared, record_of, 2)
    (table,) = report.tables["own"]
    shown = [text.split()[0] for text in list(cells(table)[row].values())[1:]]
    assert shown == ["500.0", "n/a", "n/a", "7.00", "2.00", "n/a", "0.8000", "n/a"]
    assert any(f"not known to be exact: {row}" in note for note in table.notes)
    assert [verdict.status for verdict in report.verdicts] == ["holds", "not measured"]
    run = table.groups[0].rows[1].first
    assert run.approximate is None
    assert command(run).startswith("# Only `halograph run` repeats this row")


def test_each_latex_table_has_booktabs_rules_and_a_label_of_its_own(tmp_path):
    for created, dataset in enumerate(["a%b", "a#b"]):
        write_sweep(tmp_path, {"Opt_FB": made_up()}, dataset=dataset, created=created)
    make_report(tmp_path).write(tmp_path, ["latex"], max_plots=0)
    text = "".join(path.read_text() for path in sorted(tmp_path.glob("*.tex")))
    assert re.findall(r"\\label\{(.*)\}", text) == ["tab:AE1:a-b", "tab:AE1:a-b+2", "tab:claims"]
    assert [text.count(f"\n\\{word}") for word in ("toprule", "bottomrule", "caption")] == [3] * 3


def test_the_command_of_a_users_method_says_if_its_file_is_not_the_one_that_ran(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from halograph import HaloMethod\nclass M(HaloMethod):\n  options = {'k': 1}\n"
    )
    record = made_up(method=f"{file}:M", k=3, environment={"cluster": "sandbox"})
    record.write(tmp_path / "result.json")
    run = read_run(tmp_path / "result.json")
    assert re.fullmatch(
        r"halograph train .*mine.py:M .*--k 3 --servers 2 --workers 2", command(run)
    )
    file.write_text(file.read_text() + "# edited\n")
    assert "mine.py has changed since this run" in command(run)
    file.unlink()
    assert "mine.py is not found from this folder" in command(run)
