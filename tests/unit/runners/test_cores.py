import os

import pytest

from runners import cores


@pytest.mark.parametrize(("limit", "share"), [("max 100000", 32), ("350000 100000", 2), ("1 9", 1)])
def test_workers_share_a_containers_quota(tmp_path, monkeypatch, limit, share):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr(cores, "_GROUP_LIMIT", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert cores.share_of_cores(2) == share
