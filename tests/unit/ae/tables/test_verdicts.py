import json

import pytest
from click.testing import CliRunner
from support.logs import failure, made_up, write_sweep

from ae.reporting.report import make_report
from ae.tables.verdicts import advice
from halograph.commands.report import report
from runners.settings.metrics import METRICS, Metric


def twice(*figures, **settings):
    """Two trials with the same figures, whose interval is therefore a point."""
    return [made_up(*figures, seed=seed, **settings) for seed in range(2)]


def statuses(folder):
    return [verdict.status for verdict in make_report(folder).verdicts]


@pytest.mark.parametrize(
    ("eas", "status", "code"),
    [
        ([0.1, 0.11], "holds", 0),
        ([0.8, 0.81], "does not hold", 3),
        ([0.2, 0.55], "inconclusive", 4),
        ([None, None], "not measured", 4),
    ],
)
def test_check_follows_the_records(tmp_path, eas, status, code):
    seconds = {"Opt_FB": [0.4, 0.41], "FLX": [0.1, 0.1], "CoB": [0.2, 0.2], "EAS": eas}
    rows = {
        label: [
            made_up(value, seed=seed) if value else failure() for seed, value in enumerate(epochs)
        ]
        for label, epochs in seconds.items()
    }
    write_sweep(tmp_path, rows)
    assert statuses(tmp_path) == ["holds", "holds", status]
    words = [str(tmp_path), "--out", str(tmp_path), "--max-plots", "0"]
    checked = CliRunner().invoke(report, [*words, "--check"], standalone_mode=False)
    assert checked.return_value == code
    assert "A6000" in (tmp_path / "claims.log").read_text()
    assert CliRunner().invoke(report, words, standalone_mode=False).return_value == (None in eas)


@pytest.mark.parametrize(
    ("full", "sampled", "status"),
    [(0.9, 0.89, "holds"), (0.9, 0.88, "does not hold"), (0.11, 0.11, "not measured")],
)
def test_accuracy_is_kept_only_if_there_is_some_to_keep(tmp_path, full, sampled, status):
    write_sweep(tmp_path, {"FB": twice(accuracy=full), "EAS": twice(accuracy=sampled)}, "AE2")
    assert statuses(tmp_path) == [status]


@pytest.mark.parametrize(("sampled", "status"), [(0.5, "holds"), (0.92, "does not hold")])
def test_a_score_is_kept_in_the_direction_of_its_metric(tmp_path, monkeypatch, sampled, status):
    monkeypatch.setitem(METRICS, "accuracy", Metric("error", higher_is_better=False))
    write_sweep(tmp_path, {"FB": twice(accuracy=0.9), "EAS": twice(accuracy=sampled)}, "AE2")
    assert statuses(tmp_path) == [status]


def test_naming_the_commonest_class_is_no_accuracy_to_keep(tmp_path):
    record = made_up(accuracy=0.4).model_copy(update={"test_macro_f1": 0.06})
    write_sweep(tmp_path, {"FB": record, "EAS": record}, "AE2")
    assert statuses(tmp_path) == ["not measured"]


@pytest.mark.parametrize(("megabytes", "status"), [(4.1, "holds"), (8, "does not hold")])
def test_the_pipeline_is_judged_at_its_deepest(tmp_path, megabytes, status):
    rows = {
        "8 layers, graph": twice(0.1, 0.8, 3, n_layers=8),
        "8 layers, pipeline": twice(0.2, 0.5, 4, n_layers=8, method="pipeline"),
        "32 layers, graph": twice(0.9, 0.8, 50, n_layers=32),
        "32 layers, pipeline": twice(0.3, 0.8, megabytes, n_layers=32, method="pipeline"),
    }
    write_sweep(tmp_path, rows, "AE3")
    assert statuses(tmp_path) == ["holds", "holds", status, "holds"]
    assert make_report(tmp_path).verdicts[0].measured == "3.00× as fast [3.00, 3.00]"


@pytest.mark.parametrize(("num_train", "status"), [(4096, "not measured"), (9000, "holds")])
def test_sampling_in_bulk_needs_several_steps(tmp_path, num_train, status):
    rows = {f"SAGE, k={k}": twice(method="bulk-sampling", bulk=k) for k in (1, 16)}
    for records, seconds in zip(rows.values(), (0.02, 0.01), strict=True):
        for record in records:
            record.dataset["num_train"], record.phase_seconds = num_train, {"sampling": [seconds]}
    write_sweep(tmp_path, rows, "AE5")
    assert statuses(tmp_path) == [status, "not measured"]


@pytest.mark.parametrize("cluster", [{"workers": [4]}, {"link_bits_per_second": 10**9}])
def test_one_server_or_another_link_proves_nothing(tmp_path, cluster):
    write_sweep(tmp_path, {"Opt_FB": made_up(0.4), "FLX": made_up(0.1, environment=cluster)})
    assert statuses(tmp_path) == ["not measured"] * 3


def test_a_suggested_command_keeps_the_flags_of_its_sweep(tmp_path):
    for created, dataset in enumerate(["my graph", "other"]):
        rows = {"Opt_FB": made_up(0.4), "FLX": made_up(0.1)}
        sweep = write_sweep(tmp_path, rows, dataset=dataset, created=created)
        flags = {"datasets": ["--datasets", dataset], "trials": ["--trials", "1"]}
        (sweep / "started.json").write_text(json.dumps({"format_version": 1, "flags": flags}))
    assert [line.partition(": ")[2] for line in advice(make_report(tmp_path).verdicts)] == [
        "halograph run --datasets other --experiments AE1 --trials 5",
        "halograph run --datasets 'my graph' --experiments AE1 --trials 5",
    ]


@pytest.mark.parametrize(("folder", "script"), [(".", "run_ae.sh"), ("../h", "../h/run_ae.sh")])
def test_a_suggested_command_names_the_script_as_it_was_typed(
    tmp_path, monkeypatch, folder, script
):
    monkeypatch.setenv("HALOGRAPH_SCRIPTS", folder)
    write_sweep(tmp_path, {"Opt_FB": made_up(0.4), "FLX": made_up(0.1)})
    (line,) = advice(make_report(tmp_path).verdicts)
    assert line.endswith(f": sh {script} --experiments AE1 --trials 5")
