"""What release 1a3f546 wrote opens, resumes and predicts as it did. All runs in this process.

The files under stored/ are never regenerated. The bundle lacks only its copy of the code.
"""

import json
import shutil
import tarfile
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from support.shell import ROOT

import halograph
from ae.hosts.config import default_config
from ae.hosts.staging import Staged, Stager
from ae.reporting.report import make_report
from ae.running.execution import _send_inputs
from ae.sharing.bundle import make_bundle
from ae.sharing.side_by_side import compare_sweeps
from halograph.actions import single_runs
from halograph.actions.chosen_settings import chosen_spec
from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets.prepare import prepare
from runners.formats.job import Job
from runners.formats.records import RunFiles, read_record
from runners.worker import run_job

STORED = ROOT / "tests/e2e/stored/1a3f546"
EXPECTED = json.loads((STORED / "expected.json").read_text())
"""Each run's settings, and what the release itself computed from its files."""
CONFIG = default_config(1, 1)
HERE = {"dataset_path": "data", "device": "cpu", "threads": 1}


@pytest.fixture(autouse=True)
def _launch_in_this_process(tmp_path, monkeypatch):
    """Replace the hosts of `train` and `predict`, and work in a copy of the stored files."""

    def stage(_, spec, workers, for_training=True, encoding=None, trained_on=None):
        data = prepare(spec, workers, Cache(), for_training, encoding, trained_on)
        return Staged(data=[data], workers=workers, seconds=0)

    def carry_out(queues, _):
        ((queued,),) = (queue.runs for queue in queues)
        queued.out.mkdir(exist_ok=True)
        if queued.prediction:
            _send_inputs(None, queued.prediction, RunFiles(queued.out), None)
        how = {"resume": queued.resume, "for_training": not queued.prediction}
        run_job(Job(spec=queued.spec, data=queued.staged.data[0], out=str(queued.out), **how))

    site = Mock(**{"session.workers": (1,)})
    started = SimpleNamespace(site=site, display=Mock(), carry_out=carry_out)
    monkeypatch.setattr(single_runs, "start", lambda *_: nullcontext(started))
    monkeypatch.setattr(Stager, "stage", stage)
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def resume(name, n_epochs=5, **changes):
    settings = EXPECTED[name]["settings"] | HERE | {"n_epochs": n_epochs} | changes
    return halograph.train(out=f"runs/{name}", resume=True, **settings).result


def assert_losses_of_the_release(name, losses):
    expected = EXPECTED[name]["resumed_losses"]
    assert losses[:2] == expected[:2]
    # The release counted negatives that are edges in the loss of links.
    assert losses == pytest.approx(expected, rel=0.05 if name == "links" else 1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_checkpoint_resumes_to_the_losses_of_the_release_and_so_does_its_next(name):
    def split():
        table = halograph.Run(f"runs/{name}").predictions()
        return table.filter(["id", "source", "target", "split"]).to_numpy().tolist()

    before = split()
    resume(name, n_epochs=4)
    assert_losses_of_the_release(name, resume(name)["loss"])
    assert split() == before
    test_scores = halograph.Run(f"runs/{name}").result.items()
    again = halograph.predict(f"runs/{name}", out="out", **HERE).result
    assert all(again[key] == pytest.approx(v) for key, v in test_scores if key.startswith("test_"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_checkpoint_resumes_without_our_launcher(name, tmp_path):
    spec = chosen_spec(CONFIG, EXPECTED[name]["settings"] | HERE | {"n_epochs": 5})
    record = run_job(Job(spec=spec, out=f"runs/{name}", resume=True))
    assert_losses_of_the_release(name, record.loss)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_predicts_as_it_did_on_the_same_test_set(name):
    run = halograph.predict(f"runs/{name}", out="out", **HERE)
    outputs = run.embeddings() if name == "links" else run.logits()
    np.testing.assert_allclose(outputs, np.load(f"runs/{name}/predicted.npy"), atol=1e-5)
    expected = {key: v for key, v in EXPECTED[name]["test_scores"].items() if "hits" not in key}
    assert {key: run.result[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_a_checkpoint_does_not_resume_on_other_files(tmp_path):
    nodes = tmp_path / "stored/data/numbers/nodes.csv"
    nodes.write_text(nodes.read_text().replace("\nv1,2", "\nv1,3"))
    with pytest.raises(halograph.HalographError, match="was made with data"):
        resume("numbers")


def test_a_run_whose_files_are_now_read_differently_does_not_predict(tmp_path):
    path = RunFiles(tmp_path / "stored/runs/numbers").result
    record = read_record(path)
    record.dataset["num_test"] += 1
    record.write(path)
    with pytest.raises((UserError, halograph.HalographError), match="num_test was 9, and is now 8"):
        halograph.predict("runs/numbers", out="out", **HERE)


def test_a_sweep_and_its_bundle_give_the_tables_of_the_release(tmp_path):
    folder = tmp_path / "stored"
    with tarfile.open("bundle.tar.gz") as archive:
        for member in (member for member in archive if "/Logs/" in member.name and member.isfile()):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    expected = (folder / "tiny.txt").read_text().splitlines()[:7]
    for logs in (folder / "sweep", folder / "bundle/Logs"):
        assert make_report(logs).texts["tiny"].splitlines()[:7] == expected
    assert "Settings: same." in compare_sweeps(folder / "sweep", folder / "bundle/Logs")


def test_a_sweep_is_bundled_again_with_its_timelines(tmp_path):
    out, _ = make_bundle(tmp_path / "stored/sweep", tmp_path / "new.tar.gz", tmp_path / "none.py")
    with tarfile.open(out) as archive:
        timeline = archive.extractfile("new/Logs/sweep/tiny/mixed/flx-0/timeline.json").read()
    assert timeline == (STORED / "sweep/tiny/mixed/flx-0/timeline.json").read_bytes()
