import pytest

from ae.manifest import Cell, Manifest
from ae.report import make_report
from runners.errors import UserError
from runners.records import RunRecord

CONDITIONS = {
    "cluster": "ssh",
    "hosts": ["a", "b"],
    "workers": [4, 4],
    "link_bits_per_second": None,
}


def write_sweep(logs, created, dataset, seconds):
    """`seconds` maps each row to its steady epoch time, or to None for a failure."""
    folder, cells = logs / f"sweep{created}", []
    for row, value in seconds.items():
        (folder / row).mkdir(parents=True)
        record = RunRecord(status="failed", error="Rank 1 was killed.\nMore.", spec={})
        if value is not None:
            times = [9.0] * 5 + [value] * 5
            record = RunRecord(status="ok", spec={}, loss=times, epoch_seconds=times)
            record.comm_seconds, record.inter_server_bytes = (
                [0.02] * 10,
                [3_000_000] * 10,
            )
        record.write(folder / row / "result.json")
        cells.append(
            Cell(experiment="AE1", dataset=dataset, row=row, trial=0, folder=row, key=None)
        )
    Manifest(id=folder.name, created=created, conditions=CONDITIONS, cells=cells).write(folder)
    return folder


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
    assert lines[9].startswith("Cluster: a, b; 2 x 4")


def test_a_failed_or_damaged_run_costs_only_its_own_row(tmp_path):
    sweep = write_sweep(tmp_path, 1, "g", {"Opt_FB": None, "FLX": 0.1, "CoB": 0.1, "EAS": 0.1})
    (sweep / "CoB/result.json").write_text("{")
    (sweep / "EAS/result.json").unlink()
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


def test_an_earlier_table_is_kept(tmp_path):
    write_sweep(tmp_path, 1, "g", {"Opt_FB": 0.1})
    (tmp_path / "AE1_results.log").write_text("mine")
    for _ in range(2):
        make_report(tmp_path).write(tmp_path)
    assert [path.read_text() for path in tmp_path.glob("AE1_results.log.*")] == ["mine"]


def test_an_empty_folder_says_what_to_do(tmp_path):
    with pytest.raises(UserError, match=r"run_ae\.sh"):
        make_report(tmp_path)
