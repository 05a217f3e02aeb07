"""What one rank checks before it trains, and what it leaves if it is cut short."""

from dataclasses import replace
from unittest.mock import MagicMock

import pytest
from support.graphs import random_graph, write_npz
from support.logs import made_up

from ae.running import execution
from launcher.jobs.failures import Failure
from runners import worker
from runners.base.errors import UserError
from runners.comm.rendezvous import join
from runners.formats.job import Job
from runners.formats.records import RunFiles, read_record
from runners.settings.spec import make_spec
from runners.tasks.vertices.task import VertexTask
from runners.training.resuming import TrainingState

TOY = random_graph(60)


def job_on(path, graph=TOY, **settings):
    usual = {"method": "full-batch", "n_epochs": 1, "n_hidden": 4, "threads": 1, "device": "cpu"}
    spec = make_spec(dataset=str(write_npz(path, graph)), **usual | settings)
    return Job(spec=spec, out=str(path.parent / "out"))


def test_a_server_with_other_features_stops_the_run(tmp_path, monkeypatch):
    topology, seats = join("alone", "cpu")
    told = []
    monkeypatch.setattr(topology, "all_gather", lambda facts: told.append(facts) or told)
    for _ in range(2):
        worker.make_context(job_on(tmp_path / "g.npz"), topology, seats)
    other = job_on(tmp_path / "g.npz", replace(TOY, features=-TOY.features))
    with pytest.raises(UserError, match="The servers hold different data"):
        worker.make_context(other, topology, seats)


def test_epochs_on_other_hardware_are_left_out_of_the_means(tmp_path, monkeypatch):
    job = job_on(tmp_path / "g.npz", checkpoint_every=1, no_baselines=True)

    def run(n_epochs):
        spec = job.spec.model_copy(update={"n_epochs": n_epochs})
        return worker.run_job(job.model_copy(update={"spec": spec, "resume": True}))

    run(1)
    assert run(2).timed_after_epoch == 0
    monkeypatch.setattr(TrainingState, "_hardware", lambda _: "the CPU with gloo, on 2+2 workers")
    record = run(3)
    assert record.steady(record.epoch_seconds) == record.epoch_seconds[2]


def test_a_run_is_complete_before_its_baselines(tmp_path, monkeypatch):
    monkeypatch.setattr(VertexTask, "baselines", MagicMock(side_effect=MemoryError))
    with pytest.raises(UserError, match=r"while scoring the baselines\. Give --no-baselines"):
        worker.run_job(job_on(tmp_path / "g.npz"))
    files = RunFiles(tmp_path / "out")
    assert read_record(files.result).test_accuracy is not None and files.model.exists()


def test_the_launcher_keeps_a_record_that_was_written_before_a_failure(tmp_path, monkeypatch):
    def fail_in_the_baselines(*_):
        made_up().write(RunFiles(tmp_path).result)
        return Failure("Rank 0 was killed.")

    monkeypatch.setattr(execution, "supervise", fail_in_the_baselines)
    monkeypatch.setattr(execution, "training_plan", MagicMock())
    staged = {"data": [], "workers": [1], "seconds": 0}
    queued = execution.QueuedRun(title="", spec=make_spec(dataset="g"), staged=staged, out=tmp_path)
    display = MagicMock()
    assert execution.execute(MagicMock(is_remote=False), queued, display).status == "ok"
    assert "may lack its baselines. Rank 0 was killed." in display.complain.call_args.args[0]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "Use more servers, --recompute, --offload disk, or a smaller --n-hidden."),
        ({"recompute": True}, "Use more servers, --offload disk, or a smaller --n-hidden."),
        ({"offload": "disk"}, "Use more servers, or a smaller --n-hidden."),
        ({"method": "bulk-sampling"}, "Use more servers, or a smaller --batch-size or --n-hidden."),
    ],
)
def test_advice_on_memory_names_only_flags_that_would_help(settings, advice):
    assert worker._memory_advice(make_spec(dataset="g", **settings)) == advice
