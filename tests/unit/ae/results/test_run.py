"""Records that lack something: those of the first release, and damaged ones."""

import json

import pytest
from support.logs import made_up

import halograph
from ae.results.manifest import SweepCell
from ae.results.run import SCORES, read_run
from ae.running.earlier import _read
from ae.running.queues import _summary
from runners.settings.metrics import Metric


def write(folder, record, *lacking):
    (folder / "result.json").write_text(json.dumps(record.model_dump(exclude=set(lacking))))
    return folder / "result.json"


@pytest.mark.parametrize(
    ("norm", "num_train", "lacking", "is_suspect"),
    [
        ("batch", 4096, ["warnings"], True),
        ("batch", 4095, ["warnings"], False),
        ("layer", 4096, ["warnings"], False),
        ("batch", 4096, [], False),
    ],
)
def test_a_run_with_the_first_releases_fault_counts_as_damaged(
    tmp_path, norm, num_train, lacking, is_suspect
):
    record = made_up(method="eas", norm=norm)
    record.dataset["num_train"] = num_train
    run = read_run(write(tmp_path, record, *lacking))
    assert (run.status, bool(run.figures)) == (("damaged", False) if is_suspect else ("ok", True))
    assert ("mix up the labels" in str(run.problem)) == is_suspect


def test_a_run_without_a_fingerprint_is_not_reused(tmp_path):
    cell = SweepCell(experiment="AE1", dataset="g", row="EAS", trial=0, folder=".", key="key")
    for code in ({}, {"core": "a"}):
        write(tmp_path, made_up().model_copy(update={"code": code}))
        assert len(list(_read([(tmp_path, cell)], {"core": "a"}))) == len(code)


@pytest.mark.parametrize("stored", [{}, {"task": None}])
def test_a_record_without_a_task_is_of_classification(tmp_path, stored):
    record = made_up().model_dump()
    record["spec"] = {name: record["spec"][name] for name in ("dataset", "method")} | stored
    (tmp_path / "result.json").write_text(json.dumps(record | {"format_version": 1}))
    assert read_run(tmp_path / "result.json").spec["task"] == "classification"
    assert halograph.Run(tmp_path).result["spec"]["task"] == "classification"


def test_a_record_without_its_dataset_is_called_damaged(tmp_path):
    assert read_run(write(tmp_path, made_up(), "dataset")).status == "damaged"
    (tmp_path / "model.pt").touch()
    with pytest.raises(halograph.HalographError, match="damaged: it lacks its dataset"):
        halograph.predict(tmp_path)
    record = made_up()
    del record.spec["dataset"]
    write(tmp_path, record)
    with pytest.raises(halograph.HalographError, match="damaged: it lacks its dataset"):
        halograph.predict(tmp_path)


@pytest.mark.parametrize(("score", "status"), [(-3, "ok"), (-5, "damaged"), (1.5, "damaged")])
def test_a_score_must_lie_in_the_range_of_its_metric(tmp_path, monkeypatch, score, status):
    monkeypatch.setitem(SCORES, "test_fit", Metric("fit", lowest=-4))
    run = read_run(write(tmp_path, made_up().model_copy(update={"test_fit": score})))
    assert (run.status, run.figures.get("test_fit")) == (status, score if status == "ok" else None)


def test_a_score_without_an_epoch_names_none():
    assert _summary(made_up(accuracy=0.5)).endswith("test accuracy 0.5000")


def test_the_closing_line_shows_the_chosen_metric():
    record = made_up(accuracy=0.5).model_copy(update={"metric": "roc-auc", "test_roc_auc": 0.75})
    assert _summary(record).endswith("test ROC-AUC 0.7500")
