"""`halograph compare`, on made-up records."""

import json

import pytest
from support.logs import failure, made_up, write_sweep
from support.shell import ROOT

from ae.sharing.side_by_side import compare_sweeps
from runners.base.errors import UserError

CODE = {"core": "c1", "method": "m1"}
STORED = ROOT / "tests/e2e/stored/format-1/sweep"


def trials(*times, record=None, **settings):
    runs = (made_up(seconds, seed=seed, **settings) for seed, seconds in enumerate(times))
    return [run.model_copy(update={"code": CODE} | (record or {})) for run in runs]


def compared(tmp_path, first, second):
    return compare_sweeps(write_sweep(tmp_path, first), write_sweep(tmp_path, second, created=2))


def cells(text, label):
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return next(row[1:] for row in rows if row[:1] == [label])


def test_figures_stand_side_by_side_with_their_ratio_or_difference(tmp_path):
    first = {"x": trials(0.2, 0.2, accuracy=0.5, megabytes=4), "old": trials(0.1)}
    second = {"x": trials(0.1, 0.1, accuracy=0.6, megabytes=1), "new": trials(0.1)}
    text = compared(tmp_path, first, second)
    assert cells(text, "x") == [
        *("200.0", "100.0", "2.00 [2.00, 2.00]", "faster", "4.00", "1.00", "0.25"),
        *("0.5000", "0.6000", "+0.1000 [+0.1000, +0.1000]"),
    ]
    assert (cells(text, "old")[3], cells(text, "new")[3]) == ("only in A", "only in B")
    assert "Code: same.\nSettings: same.\nData: same.\nHosts: same.\n" in text


@pytest.mark.parametrize(
    ("second", "finding"),
    [
        (trials(0.2, 0.21, 0.19), "slower"),
        (trials(0.3, 0.09, 0.2), "inconclusive"),
        (trials(0.9), "inconclusive"),
        ([failure()], "not measured"),
    ],
)
def test_only_an_interval_calls_times_different(tmp_path, second, finding):
    assert cells(compared(tmp_path, {"x": trials(0.1, 0.1, 0.1)}, {"x": second}), "x")[3] == finding


def test_a_disturbed_time_is_marked_and_decides_nothing(tmp_path):
    busy = {"disturbed": True, "disturbance": {"reasons": ["Others used the cores."]}}
    text = compared(tmp_path, {"x": trials(0.1, 0.1)}, {"x": trials(0.5, 0.5, record=busy)})
    assert cells(text, "x")[:4] == ["100.0", "500.0 !", "disturbed", "inconclusive"]
    assert "Disturbed: x in B. Others used the cores." in text


def test_reused_runs_are_no_evidence_and_a_logs_folder_means_its_newest_sweep(tmp_path):
    first = write_sweep(tmp_path, {"x": trials(0.1, 0.2)})
    path = write_sweep(tmp_path, {"x": trials(9, 9)}, created=2) / "sweep.json"
    path.write_text(path.read_text().replace('"folder": "', '"folder": "../sweep1/'))
    text = compare_sweeps(first, tmp_path)
    assert f"B: {path.parent}" in text and cells(text, "x")[3] == "the same runs"


def test_differences_are_named_with_their_rows(tmp_path):
    where = {"workers": [1, 1], "torch": "2.99", "commit": "abc", "link_bits_per_second": 10**9}
    edited = {"code": CODE | {"method": "m2"}, "dataset": {"key": "other", "num_vertices": 7}}
    first = {"x": trials(0.1), "y": trials(0.1)}
    second = {
        "x": trials(0.1, record=edited, environment=where),
        "y": trials(0.1, lr=0.5, environment=where),
    }
    text = compared(tmp_path, first, second)
    for line in (
        "method differs (AE1 g x)",
        "commit: unknown in A, abc in B (all rows)",
        "--lr: 0.01 in A, 0.5 in B (AE1 g y)",
        "num_vertices: 1000 in A, 7 in B (AE1 g x)",
        "workers: 2, 2 in A, 1, 1 in B (all rows)",
        "link: unshaped in A, 1 Gbit/s in B (all rows)",
        "torch: unknown in A, 2.99 in B (all rows)",
    ):
        assert f"\n  {line}\n" in text
    assert "core differs" not in text


def test_an_older_release_compares_but_its_code_is_never_the_same(tmp_path):
    dataset = json.loads((STORED / "sweep.json").read_text())["cells"][0]["dataset"]
    new = write_sweep(tmp_path, {"FB": trials(0.01)}, "AE2", dataset)
    text = compare_sweeps(STORED, new)
    assert cells(text, "FB")[:4] == ["28.5", "10.0", "2.85", "inconclusive"]
    assert "unknown: the records of A have no fingerprint" in text
    assert "unknown: the records of A and B have no fingerprint" in compare_sweeps(STORED, STORED)


def test_a_folder_without_a_sound_sweep_is_refused(tmp_path):
    with pytest.raises(UserError, match="There is no sweep in"):
        compare_sweeps(tmp_path, STORED)
    write_sweep(tmp_path, {"x": trials(0.1)})
    (write_sweep(tmp_path, {"x": trials(0.1)}, created=2) / "sweep.json").write_text("{")
    with pytest.raises(UserError, match=r"sweep2/sweep\.json is damaged"):
        compare_sweeps(STORED, tmp_path)


def test_the_evidence_of_one_trial_among_several_says_whose_it_is(tmp_path):
    busy = trials(0.5, 0.5)
    for record, share in zip(busy, (60, 70), strict=True):
        reasons = [f"On vm, others took {share}%."]
        record.disturbed = True
        record.disturbance = {"reasons": reasons, "machines": [{"host": "vm"}]}
    text = compared(tmp_path, {"x": trials(0.1, 0.1)}, {"x": busy})
    assert "Disturbed: x in B. Trial 1: On host vm, others took 60%." in text
