"""What a report says when its runs are too few, disturbed, or from different code."""

import csv
import json
from functools import partial

import pytest
from support.logs import made_up, write_sweep

from ae.experiments.columns import SPEEDUP
from ae.reporting import canvas, charts
from ae.reporting.exports import FORMATS
from ae.reporting.report import make_report
from ae.results.frames import results_frame
from ae.tables.verdicts import outcome

EVIDENCE = "Other processes used 48% of the cores"


def trials(*seconds, accuracy=None, **fields):
    records = (made_up(epoch, accuracy, seed=seed) for seed, epoch in enumerate(seconds))
    return [record.model_copy(update=fields) for record in records]


def disturbed(*seconds, **fields):
    return trials(*seconds, disturbed=True, disturbance={"reasons": [EVIDENCE]}, **fields)


def test_one_trial_settles_only_what_is_counted_and_says_what_to_run(tmp_path):
    rows = {
        "8 layers, graph": made_up(0.9, 0.8, 50),
        "8 layers, pipeline": made_up(0.1, 0.8, 4, method="pipeline"),
    }
    write_sweep(tmp_path, rows, "AE3")
    report = make_report(tmp_path)
    found = [verdict.status for verdict in report.verdicts]
    assert found == ["inconclusive", "holds", "not measured", "inconclusive"]
    assert outcome(report.verdicts[:2])[0] == 4
    for text in (report.summary, report.claims_text):
        assert " halograph run --experiments AE3 --trials 5" in text
    assert "One trial: differences in time or accuracy may be chance" in report.texts["AE3"]


def test_pairing_sees_through_a_drift_and_a_near_miss_asks_for_more_trials(tmp_path):
    rows = {"Opt_FB": trials(1, 2, 4), "FLX": trials(0.9, 1.81, 3.59), "CoB": trials(0.8, 2, 3.3)}
    write_sweep(tmp_path, rows | {"EAS": trials(1, 2, 4)})
    flx, cob, eas = make_report(tmp_path).verdicts
    assert (flx.status, cob.status, eas.status) == ("holds", "inconclusive", "does not hold")
    assert cob.trials_needed > 3
    assert f"--trials {cob.trials_needed} " in cob.reason


@pytest.mark.parametrize("num_trials", [1, 3])
def test_under_load_rows_that_do_the_same_work_are_marked_everywhere(tmp_path, num_trials):
    rows = {
        "Opt_FB": trials(*[0.7] * num_trials, disturbed=False),
        "FLX": disturbed(*[0.3] * num_trials),
        "auto": disturbed(*[0.57] * num_trials),
    }
    path = write_sweep(tmp_path, rows) / "sweep.json"
    manifest = json.loads(path.read_text())
    for cell in manifest["cells"][num_trials:]:
        cell["attempts"] = ["first", "second"]
    path.write_text(json.dumps(manifest))
    report = make_report(tmp_path)
    report.write(tmp_path, list(FORMATS), max_plots=0)

    verdict = report.verdicts[0]
    assert (verdict.status, verdict.measured) == ("inconclusive", "disturbed")
    assert "quiet machine: halograph run --experiments AE1 --trials 5 --fresh" in report.claims_text
    lines = [line.split("|") for line in report.texts["AE1"].splitlines()[4:7]]
    parsed = [(line[1].strip(), float(line[4]), line[5]) for line in lines]
    assert parsed == [
        ("Opt_FB", 1, ""),
        ("FLX", 2.33, " ! disturbed"),
        ("auto", 1.23, " ! disturbed"),
    ]
    for name in ("AE1_results.md", "AE1_results.tex", "report.html"):
        text = (tmp_path / name).read_text().replace("\\", "")
        for words in ("auto (disturbed)", "2.33 !", "1.23 !", f"after 3 attempts. {EVIDENCE}."):
            assert words in text, name
    exported = list(csv.DictReader((tmp_path / "AE1_results.csv").open()))
    keys = "method", "disturbed", "Speedup disturbed", "Speedup low", "attempts", "disturbance"
    assert [exported[1][key] for key in keys] == ["FLX", "True", "True", "", "3", EVIDENCE]
    assert list(results_frame(tmp_path)["disturbed"][::num_trials]) == [False, True, True]


def test_a_disturbed_baseline_marks_every_speedup_but_spoils_no_accuracy(tmp_path):
    write_sweep(tmp_path, {"Opt_FB": disturbed(0.9, 0.9), "FLX": trials(0.1, 0.1)})
    rows = {"FB": disturbed(1, 1, accuracy=0.9), "EAS": trials(1, 1, accuracy=0.9)}
    write_sweep(tmp_path, rows, "AE2", created=2)
    report = make_report(tmp_path)
    assert [report.verdicts[index].status for index in (0, -1)] == ["inconclusive", "holds"]
    assert "9.00   | ! baseline disturbed" in report.texts["AE1"]
    assert "|   FB   |  0.9000 ± 0.0000  | ! disturbed" in report.texts["AE2"]
    assert "Validation accuracy on g: FB 0.9000" in report.texts["AE2"]


def test_a_link_rate_has_a_winner_only_by_a_quiet_interval(tmp_path):
    runs = {10**8: trials(0.5, 0.51), 10**9: disturbed(0.5, 0.51), 10**10: trials(0.5, 0.99)}
    rows, places = {}, {}
    for rate, trial_records in runs.items():
        for series, records in (("base", trials(1, 1)), ("flx", trial_records)):
            rows[f"{rate}, {series}"] = records
            places[f"{rate}, {series}"] = {"point": {"link": rate}, "series": series}
    write_sweep(tmp_path, rows, "links", places=places)
    report = make_report(tmp_path)
    note = "flx against base: faster at 100 Mbit/s; inconclusive at 1 Gbit/s, 10 Gbit/s."
    assert note in report.texts["links"]
    new = partial(canvas.Canvas, "", "")
    page = charts.against(new, report.groups["links"][0].rows, "link", SPEEDUP, "")
    (axes,) = page.figure.axes
    assert axes.get_legend().get_texts()[-1].get_text() == "disturbed"
    assert list(axes.lines[-1].get_xdata()) == [10**9]


def test_other_code_is_noted_between_rows_and_never_averaged(tmp_path):
    code = {"core": "aaaa", "method": "1"}
    edited = trials(9, code=code | {"method": "2"}) + trials(1, 1, 1, code=code)[1:]
    write_sweep(tmp_path, {"Opt_FB": edited, "FLX": trials(1, 1, 1, code=code | {"method": "3"})})
    text = make_report(tmp_path).texts["AE1"]
    assert "1000.00 ± 0.00 *" in text
    assert "differs from trial 2 in code" in text
    assert "all methods share" not in text
    for created, (other, words) in enumerate([({"core": "b"}, "differs"), ({}, "may differ")], 2):
        rows = {"Opt_FB": trials(1, code=code), "FLX": trials(1, code=other)}
        text = make_report(write_sweep(tmp_path, rows, created=created)).texts["AE1"]
        assert f"all methods share {words} between rows: Opt_FB (aaaa); FLX (" in text
