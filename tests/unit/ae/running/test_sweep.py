"""Sweeps with made-up runs: what is skipped, redone and repeated."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
from support.logs import CONDITIONS, failure, made_up

from ae.console.display import Display
from ae.experiments.run_specs import PlannedRun
from ae.hosts.config import default_config
from ae.hosts.staging import Staged
from ae.results.manifest import find_sweeps
from ae.running import queues, sweep
from ae.running.queues import Executor, QueueOptions
from ae.running.redoing import Redo
from runners.base.errors import UserError
from runners.formats import fingerprint
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles, RunRecord
from runners.settings.spec import make_spec

ROWS = {"FB": "full-batch", "FLX": "flx", "auto": "auto", "CoB": "cob", "EAS": "eas"}
FLX = "methods/granndis/flx.py"


def planned(row, series=None, trial=0):
    spec = make_spec(dataset="g", method=ROWS[series or row], seed=trial)
    return PlannedRun("own", row, trial, spec, (1,), series=series)


class Sweeps:
    """Runs sweeps whose runs take `seconds`, and end as the letters of `outcomes` say in turn:
    quiet (the default), disturbed, failed with a checkpoint, or without a fingerprint (old)."""

    def __init__(self, logs, monkeypatch):
        self.logs, self.seconds, self._now, self._numbers = logs, 1, 0, count()
        data = PreparedData.model_construct(split="split")
        staged = Staged.model_construct(data=(data,), workers=(1,), seconds=0)
        stager = SimpleNamespace(stage=lambda *_: staged)
        monkeypatch.setattr(sweep, "Stager", lambda *_: stager)
        monkeypatch.setattr(sweep, "site_on", lambda site, _: nullcontext(site))
        monkeypatch.setattr(queues, "execute", self._execute)
        monkeypatch.setattr(queues, "time", SimpleNamespace(monotonic=lambda: self._now))
        monkeypatch.setattr(fingerprint, "_hashes", dict(fingerprint._hashes))

    def edit(self, file):
        fingerprint._hashes[file] += "edited"

    def run(self, rows=ROWS, outcomes="", redo=(), max_repeats=2):
        """Return the names of the folders that were run."""
        self._outcomes, self.queued, lines = iter(outcomes), [], []
        site = SimpleNamespace(
            config=default_config(1, 1), conditions=lambda: CONDITIONS, has_usable_gpus=False
        )
        runs = [planned(row) if isinstance(row, str) else row for row in rows]
        folder, display = self.logs / f"sweep{next(self._numbers)}", Display(lines.append)
        (queue,), run_sizes, _ = sweep.prepare_sweep(
            site, runs, [], folder, Redo(labels=redo), 0, display
        )
        executor = Executor(QueueOptions(max_repeats=max_repeats, run_sizes=run_sizes), display)
        self.errors, self.output = executor.execute_all(site, queue.runs), "\n".join(lines)
        return [queued.out.name.replace("-0", "") for queued in self.queued]

    def attempts(self):
        """Return the used attempt of the newest sweep's first run, and then the others."""
        cell = find_sweeps(self.logs, [])[0][1].cells[0]
        return [name.rpartition("/")[2] for name in (cell.folder, *cell.attempts)]

    def _execute(self, site, queued, display):
        self.queued.append(queued)
        self._now += self.seconds
        outcome, files = next(self._outcomes, "q"), RunFiles(queued.out)
        record = failure() if outcome == "f" else made_up(method=queued.spec.method)
        if outcome in "qd":
            record.disturbed, record.code = outcome == "d", fingerprint.fingerprint(queued.spec)
        files.checkpoints.mkdir(parents=True, exist_ok=True)
        files.checkpoint(5).touch()
        record.epoch_seconds = [self.seconds / 10] * 10
        record.write(files.result)
        return record


@pytest.fixture
def sweeps(tmp_path, monkeypatch):
    return Sweeps(tmp_path, monkeypatch)


def test_an_edit_runs_the_rows_that_it_reaches_again_from_their_start(sweeps):
    assert sweeps.run() == list(ROWS)
    assert sweeps.run() == []
    sweeps.edit(FLX)
    assert sweeps.run() == ["FLX", "auto"]
    assert "own g FLX: runs again, as its method's code changed since" in sweeps.output
    assert not any(queued.resume for queued in sweeps.queued)
    assert sweeps.run() == []
    sweeps.edit("worker.py")
    assert sweeps.run() == list(ROWS)


def test_a_run_on_the_slow_link_does_not_stand_for_one_without_it(sweeps, monkeypatch):
    monkeypatch.setitem(CONDITIONS, "link_bits_per_second", 10**8)
    unshaped = replace(planned("FB"), link=None)
    assert [sweeps.run([run]) for run in ("FB", unshaped, unshaped)] == [["FB"], ["FB"], []]


def test_only_checkpoints_of_the_same_code_are_continued(sweeps):
    sweeps.run(["FB", "FLX"], "ff")
    sweeps.edit(FLX)
    sweeps.run(["FB", "FLX"])
    assert [queued.resume for queued in sweeps.queued] == [True, False]


@pytest.mark.parametrize("redo", [(), ["FB"]])
def test_a_run_of_unknown_code_is_never_kept(sweeps, redo):
    sweeps.run(["FB", "FLX"], "qo")
    assert sweeps.run(["FB", "FLX"], redo=redo) == [*redo, "FLX"]


def test_redo_repeats_its_rows_and_keeps_all_others(sweeps):
    sweeps.run()
    sweeps.edit(FLX)
    assert sweeps.run(redo=["cob", "Flx"]) == ["FLX", "CoB"]
    assert not any(queued.resume for queued in sweeps.queued)
    assert "but its method's code changed since (--redo auto repeats it)" in sweeps.output
    assert sweeps.run() == ["auto"]


def test_redo_takes_a_grids_method_and_refuses_other_labels():
    runs = [planned(f"lr={lr}, {series}", series) for lr in (1, 2) for series in ("FB", "FLX")]
    redo = Redo(labels=["flx", "LR=1, fb"])
    redo.check(runs)
    assert [redo.names(run) for run in runs] == [True, True, False, True]
    with pytest.raises(UserError, match=r"'EAS' is no row.*'FB', 'FLX', 'lr=1, FB'"):
        Redo(labels=["FB", "EAS"]).check(runs)
    with pytest.raises(UserError, match="Give one of them"):
        Redo(fresh=True, labels=["FB"]).check(runs)


@pytest.mark.parametrize(
    ("outcomes", "used", "num_attempts"),
    [
        ("q", 0, 1),
        ("dq", 1, 2),
        ("ddq", 2, 3),
        ("dddq", 2, 3),
        ("df", 0, 2),
        ("ddf", 1, 3),
    ],
)
def test_tables_get_the_first_quiet_attempt_or_the_last_that_finished(
    sweeps, outcomes, used, num_attempts
):
    names = ["FB-0", "FB-0+repeat-1", "FB-0+repeat-2"][:num_attempts]
    expected = [names.pop(used), *names]
    assert len(sweeps.run(["FB"], outcomes)) == num_attempts
    assert (sweeps.attempts(), sweeps.errors) == (expected, [])
    assert sweeps.run(["FB"]) == []
    assert sweeps.attempts() == expected
    assert ("stayed disturbed (--redo FB" in sweeps.output) == (outcomes[used] == "d")


def test_no_repeats_are_made_if_none_are_wanted(sweeps):
    assert sweeps.run(["FB"], "d", max_repeats=0) == ["FB"]


def test_repeats_stop_on_a_busy_machine_until_a_run_is_quiet(sweeps):
    rows = [planned("FB", trial=trial) for trial in range(6)]
    ran = sweeps.run(rows, "ddd" * 3 + "d" + "q" + "dq")
    assert ran[9:] == ["FB-3", "FB-4", "FB-5", "FB-5+repeat-1"]
    assert "The 3 runs before it stayed disturbed too" in sweeps.output


def test_repeats_of_long_runs_add_at_most_half(sweeps):
    sweeps.seconds = 3600
    rows = [planned("FB", trial=trial) for trial in range(4)]
    assert len(sweeps.run(rows, "dq" * 2 + "dd")) == 6
    assert sweeps.output.count("would add over 50%") == 2


def test_headings_estimate_the_time_left(sweeps):
    def headings():
        return [line.partition("(")[2] for line in sweeps.output.splitlines() if line[0] == "["]

    sweeps.seconds = 600
    sweeps.run([planned("FB", trial=trial) for trial in range(3)])
    assert headings()[0] == ""
    assert headings()[1].endswith("(estimate: 20 min left in the sweep)")
    sweeps.run([planned("FB", trial=trial) for trial in range(3)], redo=["FB"])
    assert headings()[0] == "rough estimate: 5.0 h left in the sweep)"  # 3 runs of 100 epochs.


def test_a_commands_record_has_a_summary():
    record = RunRecord(status="ok", spec={"method": "command"}, epoch_seconds=[1, 2])
    assert queues._summary(record) == "Done, 1.500 s per epoch"


def test_a_summary_leaves_out_the_warm_up_as_tables_do():
    assert queues._summary(made_up(0.0013)).startswith("Done, 1.30 ms per epoch")


def test_a_trial_that_runs_again_names_its_own_earlier_folder(sweeps, monkeypatch):
    runs = [planned("FLX", trial=trial) for trial in range(2)]
    sweeps.run(runs)
    sweeps.edit(FLX)
    monkeypatch.setattr(sweep, "run_key", lambda *_: "new")  # As after an edit to a user's file.
    sweeps.run(runs)
    lines = [line for line in sweeps.output.splitlines() if "runs again" in line]
    assert [line.rpartition("/")[2] for line in lines] == ["FLX-0", "FLX-1"]
