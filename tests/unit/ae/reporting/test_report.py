import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import logs
from support.logs import failure, made_up, write_summary

from ae.experiments.columns import epoch_parts
from ae.reporting.report import make_report
from runners.base.errors import UserError


def write_sweep(folder, created, dataset, seconds):
    """`seconds` maps each row to its steady epoch time, or to None for a failure."""
    rows = {row: made_up(value) if value else failure() for row, value in seconds.items()}
    return logs.write_sweep(folder, rows, dataset=dataset, created=created)


def trials(*seconds, **settings):
    return [made_up(value, seed=seed, **settings) for seed, value in enumerate(seconds)]


def cells(folder, experiment="AE1"):
    """By row."""
    lines = make_report(folder).texts[experiment].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:1] == "|"]
    return {label: row_cells for label, *row_cells in rows}


def test_the_table_has_the_artifact_layout_and_leaves_out_the_warm_up(tmp_path):
    write_sweep(tmp_path, 1, "reddit", {"Opt_FB": 0.44927, "FLX": 0.08755})
    lines = make_report(tmp_path).texts["AE1"].splitlines()
    assert lines[:7] == [
        "Throughput Results for Reddit",
        "+--------+------------------+-----------------+---------+",
        "| Method | Total Time (sec) | Comm Time (sec) | Speedup |",
        "+--------+------------------+-----------------+---------+",
        "| Opt_FB |      449.27      |      20.00      |  1.00   |",
        "|  FLX   |      87.55       |      20.00      |  5.13   |",
        "+--------+------------------+-----------------+---------+",
    ]
    assert "seconds per 1,000 epochs" in lines[7]
    assert lines[8].endswith("Opt_FB 3.00, FLX 3.00")
    assert lines[9].startswith("Cluster: a, b; 2 x 2")


def test_a_failed_or_damaged_run_costs_only_its_own_row(tmp_path):
    sweep = write_sweep(tmp_path, 1, "g", {"Opt_FB": None, "FLX": 0.1, "CoB": 0.1, "EAS": 0.1})
    (sweep / "2-0/result.json").write_text("{")
    (sweep / "3-0/result.json").unlink()
    report = make_report(tmp_path)
    text = report.texts["AE1"]
    assert report.num_missing == 3
    assert "|  FLX   |      100.00      |      20.00      |   n/a   |" in text
    assert all(words in text for words in ("failed: Rank 1 was killed.", "is damaged", "not run"))


def test_each_dataset_comes_from_its_newest_sweep_and_old_typos_are_forgotten(tmp_path):
    write_sweep(tmp_path, 1, "first", {"Opt_FB": 0.111})
    write_sweep(tmp_path, 2, "second", {"Opt_FB": 0.222})
    write_sweep(tmp_path, 3, "typo", {"Opt_FB": None})
    write_sweep(tmp_path, 4, "first", {"Opt_FB": 0.444})
    report = make_report(tmp_path)
    assert [n in report.texts["AE1"] for n in ("111.00", "222.00", "444.00")] == [False, True, True]
    assert report.num_missing == 0
    assert "111.00" in make_report(tmp_path / "sweep1").texts["AE1"]


def test_earlier_files_are_kept_and_equal_ones_are_left_alone(tmp_path):
    write_sweep(tmp_path, 1, "g", {"Opt_FB": 0.1})
    plot = "report_plots/AE1-g-epoch-time.pdf"
    names = ["AE1_results.log", "AE1_results.csv", "claims.log", "report.html", plot]
    (tmp_path / plot).parent.mkdir()
    for name in names:
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        make_report(tmp_path).write(tmp_path, ["csv"], max_plots=1)
    kept = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*.[0-9]")}
    assert kept == {f"{name}.1": "mine" for name in names}
    assert (tmp_path / plot).read_bytes().startswith(b"%PDF")
    assert "2 plots were left out" in (tmp_path / "report.html").read_text()


def test_an_empty_folder_says_what_to_do(tmp_path):
    with pytest.raises(UserError, match=r"run_ae\.sh"):
        make_report(tmp_path)


def test_trials_show_their_spread_and_mark_a_difference_within_it(tmp_path):
    rows = {
        "Opt_FB": trials(0.4, 0.5, 0.6),
        "FLX": trials(0.1, 0.1, 0.1),
        "CoB": trials(0.3, 0.5, 0.5),
    }
    logs.write_sweep(tmp_path, rows | {"EAS": [*trials(0.1, 0.1), failure()]})
    found = cells(tmp_path)
    assert found["Opt_FB"][0] == "500.00 ± 100.00"
    assert found["FLX"][::2] == ["100.00 ± 0.00", "4.93 [2.98, 8.17]"]
    assert found["CoB"][::2] == ["433.33 ± 115.47 ~", "1.17 [0.81, 1.68] ~"]
    assert found["EAS"][::2] == ["100.00 ± 0.00 *", "4.47 [1.08, 18.46] *"]
    assert "EAS on g (trial 3): failed: Rank 1" in make_report(tmp_path).texts["AE1"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"environment": {"link_bits_per_second": 10**9}}, "link rate"),
        ({"environment": {"hosts": ["a", "c"]}}, "hosts"),
        ({"environment": {"devices": ["A100"] * 4}}, "devices"),
        ({"n_hidden": 8}, "--n-hidden"),
        ({}, "data"),
    ],
)
def test_unlike_runs_are_neither_averaged_nor_divided(tmp_path, change, words):
    strays = trials(7, 7, 7, **change)
    for record in strays if not change else []:
        record.dataset["num_edges"] += 1
    logs.write_sweep(tmp_path, {"Opt_FB": [strays[0], *trials(1, 1, 1)[1:]], "FLX": strays})
    found, text = cells(tmp_path), make_report(tmp_path).texts["AE1"]
    assert (found["Opt_FB"][0], found["FLX"][2]) == ("1000.00 ± 0.00 *", "n/a")
    assert f"differs from trial 2 in {words}" in text
    assert f"FLX is not compared with Opt_FB: they differ in {words}." in text


def test_notes_name_approximate_rows_and_the_choice_of_auto(tmp_path):
    auto = made_up(method="auto")
    chosen = {"settings": {"method": "flx", "flexible_hop": 2}, "is_exact": True, "replication": 1}
    chosen |= {"inter_server_bytes": 0, "memory_bytes": [], "memory_share": 0}
    auto.plan = {"chosen": chosen, "reason": "It is the fastest."}
    rows = {
        "Opt_FB": made_up(),
        "FLX": made_up(wire="int8"),
        "EAS": made_up(method="eas"),
        "CoB": made_up(gradient_wire="bfloat16"),
        "auto": auto,
    }
    logs.write_sweep(tmp_path, rows)
    logs.write_sweep(tmp_path, rows, experiment="own", created=2)
    assert list(cells(tmp_path)) == ["Method", *rows]
    marked = ["Opt_FB", "FLX (approx.)", "EAS", "CoB (approx.)", "auto"]
    assert list(cells(tmp_path, "own")) == ["Method", *marked]
    assert make_report(tmp_path).texts["AE1"].splitlines()[-4:] == [
        "Approximate, because --wire rounds what crosses servers: FLX (int8).",
        "Approximate, because --gradient-wire rounds the gradients: CoB (bfloat16).",
        "Approximate, by sampling or stale history: EAS.",
        "auto chose flx --flexible-hop 2.",
    ]


ODD = st.sampled_from(
    [None, -1, 0, 1e308, float("nan"), 10**400, "x", [], [0], [[1, 2]], {}, {"a": 1}]
)
PLACES = [(key,) for key in made_up().model_dump()] + [
    *(("environment", key) for key in ("workers", "hosts", "link_bits_per_second", "commit")),
    *(("spec", key) for key in ("method", "seed", "wire", "n_layers", "fanout")),
    *(("method_details", key) for key in ("rows_per_layer", "num_proxies")),
    *(("dataset", "num_classes"), ("epoch_seconds", 7), ("val_epochs", 1)),
]


@given(st.lists(st.tuples(st.sampled_from(PLACES), ODD), min_size=1, max_size=3))
def test_any_damage_in_a_record_leaves_the_other_rows(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("logs")
    sweep = logs.write_sweep(folder, {"Opt_FB": made_up(0.4), "FLX": made_up(), "CoB": made_up()})
    record = made_up(accuracy=0.5).model_dump()
    for (*outer, key), value in sorted(changes, key=lambda change: -len(change[0])):
        (record[outer[0]] if outer else record)[key] = value
    (sweep / "2-0/result.json").write_text(json.dumps(record))
    assert cells(folder)["FLX"] == ["100.00", "20.00", "4.00"]
    assert make_report(folder).write(folder, ["json", "csv"], max_plots=0)


def test_runs_of_train_are_shown_and_their_failures_spare_a_sweep(tmp_path):
    for name, record in {"train-1": made_up(0.25, method="eas"), "train-2": failure()}.items():
        (tmp_path / name).mkdir()
        record.write(tmp_path / name / "result.json")
    assert cells(tmp_path, "train")["train-1: eas"] == ["250.0", "20.0", "3.00"]
    assert make_report(tmp_path).num_missing == 1
    write_sweep(tmp_path, 1, "g", {"Opt_FB": 0.1})
    assert make_report(tmp_path).num_missing == 0


def test_the_artifact_logs_give_its_published_speedups(tmp_path):
    write_summary(tmp_path, "granndis_flx", 9, time="2024-07-01-10-00-00")
    times = {"opt_baseline": 449.27, "flx": 87.55, "cob": 90.44, "eas": 75.16}
    for name, milliseconds in times.items():
        write_summary(tmp_path, f"granndis_{name}", milliseconds / 1000)
    for name, accuracy in {"fb_acc": 0.9641, "eas_acc": 0.9632}.items():
        write_summary(tmp_path, name, 0.1, test_accuracy=accuracy, val_accs=[0.5, 0.9])
    assert [row_cells[2] for row_cells in cells(tmp_path).values()] == [
        "Speedup",
        "1.00",
        "5.13",
        "4.97",
        "5.98",
    ]
    assert cells(tmp_path, "AE2") == {"Method": ["Reddit"], "FB": ["0.9641"], "EAS": ["0.9632"]}
    report = make_report(tmp_path)
    assert [verdict.status for verdict in report.verdicts] == ["inconclusive"] * 4
    assert report.verdicts[0].cells()[3:5] == ["5.13×", "5.13× as fast"]
    assert tmp_path / "report_plots" in report.write(tmp_path, ["csv"], max_plots=2)

    write_summary(tmp_path, "granndis_cob", 1).write_text('{"dataset": "red')
    assert [row_cells[2] for row_cells in cells(tmp_path).values()][2:] == ["5.13", "n/a", "5.98"]
    assert "is damaged" in make_report(tmp_path).texts["AE1"]


def test_the_parts_of_an_epoch_count_gradient_sync_once(tmp_path):
    split = {"intra_server_sync_seconds": [0.001] * 10, "inter_server_sync_seconds": [0.008] * 10}
    logs.write_sweep(tmp_path, {"new": made_up().model_copy(update=split), "old": made_up()})
    write_summary(tmp_path, "granndis_flx", 0.1)
    groups = make_report(tmp_path).groups["AE1"]
    parts = {row.label: epoch_parts(row.first) for g in groups for row in g.rows if row.first}
    assert parts == {
        "new": pytest.approx({"compute": 79, "inside": 4, "between": 7, "sync": 10}),
        "old": pytest.approx({"compute": 80, "inside": 2.5, "between": 7.5, "sync": 10}),
        "FLX": pytest.approx({"compute": 49, "comm": 50, "sync": 1}),
    }
