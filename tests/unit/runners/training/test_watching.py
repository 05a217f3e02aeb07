"""What a run records about its own timing: disturbance, and the timeline."""

import pytest
from support.alone import make_trainer
from support.devices import DEVICES
from support.timelines import read_timeline

from benchmarks.checks.disturbance import spinners
from runners.machine.disturbance import Watch
from runners.training import timeline, watching
from runners.training.finishing import finish


@pytest.fixture
def run(tmp_path, small_graph):
    def run(resume=False, **settings):
        settings = {"method": "full-batch", "n_layers": 2, "n_epochs": 3} | settings
        trainer = make_trainer(tmp_path, dataset=str(small_graph), **settings)
        if resume:
            trainer.resume()
        trainer.train()
        finish(trainer)
        return trainer.record

    return run


def test_a_short_run_beside_a_spinner_per_core_is_disturbed(run, capsys):
    run()  # Loads the kernels while the cores are free.
    capsys.readouterr()
    with spinners():
        record = run(n_epochs=1)
    assert record.disturbed is True and "other processes" in record.disturbance["reasons"][0]
    assert "Warning: The run was disturbed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("lengths", "window"),
    [((3, 2, 1), "steady epochs"), ((3, 2, 0.2), "epochs"), ((0.2, 0.1, 0.1), "whole run")],
)
def test_the_narrowest_window_that_is_long_enough_is_judged(run, monkeypatch, lengths, window):
    real = Watch.lengths
    monkeypatch.setattr(
        Watch, "lengths", lambda watch: dict(zip(real(watch), lengths, strict=True))
    )
    assert run(n_epochs=7).disturbance["machines"][0]["window"] == window


@pytest.mark.parametrize("parts", [([], []), (["Early."], []), ([], ["Late."])])
def test_a_resumed_run_is_disturbed_if_any_part_was(run, tmp_path, monkeypatch, parts):
    for num_epochs, reasons in zip((2, 4, 4), (*parts, ["No epoch ran."]), strict=True):
        evidence = {"reasons": reasons, "machines": [num_epochs]}
        monkeypatch.setattr(watching, "judge", lambda _, evidence=evidence: evidence)
        (tmp_path / "timeline.json").unlink(missing_ok=True)
        record = run(resume=True, n_epochs=num_epochs, checkpoint_every=1)
        assert read_timeline(tmp_path)[0]["epoch"] == num_epochs
    assert record.disturbed is any(parts)
    assert record.disturbance == {"reasons": parts[0] + parts[1], "machines": [2, 4]}


@pytest.mark.parametrize("device", DEVICES)
def test_the_timeline_shows_the_last_epoch_and_adds_no_phase(run, tmp_path, device):
    record = run(device="cpu" if device == "cpu" else "cuda")
    facts, tracks = read_timeline(tmp_path)
    assert facts == {"epoch": 3, "num_spans_left_out": [0]}
    epoch, *steps = tracks["server 0", "rank 0"]
    names = ["forward", "backward", "gradient sync", "optimizer"]
    assert [span["path"] for span in steps] == [f"epoch/{name}" for name in names]
    assert epoch["dur"] == pytest.approx(1e6 * record.epoch_seconds[-1], abs=2)
    assert record.phase_seconds == {}


def test_a_run_that_stops_early_has_its_last_epoch(run, tmp_path):
    record = run(n_epochs=500, patience=3, log_every=2, lr=0.3)
    assert record.stopped_early and read_timeline(tmp_path)[0]["epoch"] == len(record.loss)


def test_many_steps_keep_only_the_longest_spans(run, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_SPANS", 20)
    run(method="bulk-sampling", batch_size=5, n_epochs=1)
    facts, tracks = read_timeline(tmp_path)
    assert sum(map(len, tracks.values())) == 20 and facts["num_spans_left_out"][0] > 20
    assert all(span["path"].startswith("epoch") for span in tracks["server 0", "rank 0"])


def test_a_machines_ranks_share_a_clock_and_machines_start_together():
    starts = [("a", 100.0), ("a", 100.002), ("b", 7.0)]
    spans = [["epoch", 0.0, 0.01, 0, False]]
    ranks = [{"machine": machine, "start": start, "spans": spans} for machine, start in starts]
    events = timeline.trace_events(ranks, [0, 0, 1])
    assert [event["ts"] for event in events if event["ph"] == "X"] == [0, 2000, 0]
