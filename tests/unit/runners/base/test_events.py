from itertools import count

from runners.base import events


def test_a_phase_shows_its_progress_only_if_it_is_long(monkeypatch, capsys):
    monkeypatch.setattr(events.time, "monotonic", count(step=0.01).__next__)
    assert list(events.in_phase("Sorting", range(100))) == list(range(100))
    assert not capsys.readouterr().out
    list(events.in_phase("Sorting", range(10_000)))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:] == [f"Sorting: {percent}%" for percent in range(10, 101, 10)]
