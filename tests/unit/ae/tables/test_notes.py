"""The notes under tables and beside verdicts say only what is true of their rows."""

import json

import pytest
from support.logs import made_up, write_sweep

from ae.reporting.exports import FORMATS
from ae.reporting.report import make_report
from ae.sharing.records import copy_logs, shown_logs
from ae.tables.verdicts import advice, outcome


def trials(*seconds, accuracy=None):
    return [made_up(epoch, accuracy, seed=seed) for seed, epoch in enumerate(seconds)]


def edit_manifest(folder, change):
    manifest = json.loads((folder / "sweep.json").read_text())
    change(manifest)
    (folder / "sweep.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("reused", "names", "is_apart"),
    [(["0-0", "0-1"], "Opt_FB", True), (["0-0", "1-0"], "Opt_FB (trial 1); FLX (trial 1)", False)],
)
def test_runs_from_several_sweeps_are_named_also_in_a_bundle(tmp_path, reused, names, is_apart):
    def reuse(manifest):
        for cell in manifest["cells"]:
            cell["folder"] = "../sweep1/" * (cell["folder"] in reused) + cell["folder"]

    logs, rows = tmp_path / "Logs", {"Opt_FB": trials(1, 1), "FLX": trials(0.5, 0.5)}
    assert "eused" not in make_report(write_sweep(logs, rows)).texts["AE1"]
    edit_manifest(write_sweep(logs, rows, created=2), reuse)
    report = make_report(logs)
    assert f"Reused from earlier sweeps: {names}. --fresh measures" in report.texts["AE1"]
    assert report.verdicts[0].status == "holds"
    assert ("different sweeps: --fresh" in report.verdicts[0].reason) == is_apart
    copy_logs(shown_logs(logs), tmp_path / "copy", {})
    copied = make_report(tmp_path / "copy")
    assert (copied.texts, copied.claims_text) == (report.texts, report.claims_text)


def test_nothing_is_assumed_about_own_methods_and_commands(tmp_path):
    rows = {name: made_up(accuracy=0.9, method="bns") for name in ("bns", "mine", "MLP")}
    usual = "Accuracy is on the test set, at the best validation epoch"
    assert f"{usual}." in make_report(write_sweep(tmp_path, rows, "own")).texts["own"]
    rows["mine"].spec["method"], rows["mine"].approximate = "q.py:TopK", True
    rows["MLP"].spec["method"] = "command"
    text = make_report(write_sweep(tmp_path, rows, "own", created=2)).texts["own"]
    assert "stale history: bns." in text and "does not declare them exact: mine." in text
    assert f"{usual}, except that a command reports its own." in text


def test_trials_needed_are_forecast_only_from_five_trials_on(tmp_path):
    def judged(created, **rows):
        rows = {"Opt_FB": trials(*[1] * len(rows["FLX"]))} | rows
        return make_report(write_sweep(tmp_path, rows, created=created)).verdicts

    few = judged(1, FLX=trials(0.5, 2))[0]
    assert (few.trials_needed, few.reason) == (5, "2 trials are too few: --trials 5 may settle it")
    near, far, _ = judged(2, FLX=trials(0.5, 2, 1, 1, 1), CoB=trials(0.7, 1.1, 0.8, 1, 0.9))
    assert "too near the bound" in near.reason
    assert far.trials_needed > 5 and f"about --trials {far.trials_needed} " in far.reason
    assert advice([near, far])[0].startswith("To settle some of the inconclusive claims")


def test_a_split_and_a_disturbance_that_vary_by_trial_are_pointed_out(tmp_path):
    runs = trials(1, 1)
    assert "split" not in make_report(write_sweep(tmp_path, {"FB": runs})).texts["AE1"]
    for number, run in enumerate(runs):
        run.dataset["key"] = f"split{number}"
        reasons = [f"On my vm, others took {6 + number}0%."]
        run.disturbed = True
        run.disturbance = {"reasons": reasons, "machines": [{"host": "my vm"}]}
    text = make_report(write_sweep(tmp_path, {"FB": runs}, created=2)).texts["AE1"]
    assert "5,000 directed edges" in text and "each trial draws its own split" in text
    assert "(trials 1, 2), after 1 attempt. Trial 1: On host my vm, others took 60%." in text


def test_own_claims_have_no_published_column_and_no_backticks(tmp_path):
    claims = {"own": [{"row": "b", "against": "a", "figure": "speedup", "at_least": 1.5}]}
    folder = write_sweep(tmp_path, {"a": made_up(1), "b": made_up(0.5)}, "own")
    edit_manifest(folder, lambda manifest: manifest.update(claims=claims))
    report = make_report(tmp_path)
    assert outcome(report.verdicts)[1].startswith("Check of 1 claim. ")
    latex = FORMATS["latex"].claims(report.verdicts)
    assert "{llp{11em}p{8em}lp{9em}}" in latex
    for text in (latex, report.claims_text):
        assert "run the sweep again" in text and "Measured in experiment own. Cluster:" in text
        assert "Published" not in text and "`" not in text
    report.write(tmp_path, max_plots=0)
    page = (tmp_path / "report.html").read_text()
    assert ">Published<" not in page and "<li>Cluster: a, b" in page
    assert 'class="verdict inconclusive">inconclusive<' in page
