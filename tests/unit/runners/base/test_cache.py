"""Which failures cost the cache an entry."""

import errno
import os

import numpy as np
import pytest

from runners.base import cache as caching
from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.locks import building


def build():
    return {"rows": np.arange(3)}


@pytest.mark.parametrize("code", [errno.EIO, errno.ESTALE, errno.ENOENT])
def test_a_read_that_fails_once_removes_nothing(tmp_path, monkeypatch, code):
    def fail(path):
        raise OSError(code, "a passing fault", str(path))

    name = Cache(tmp_path).entry("test", 0, build)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"[Rr]un again"):
        patch.setattr(caching, "file_crc32", fail)
        Cache(tmp_path).open(name)
    assert Cache(tmp_path).open(name)["rows"].tolist() == [0, 1, 2]


def test_an_entry_with_a_wrong_checksum_is_removed(tmp_path):
    name = Cache(tmp_path).entry("test", 0, build)
    np.save(tmp_path / name / "rows.npy", np.arange(3) + 1)
    with pytest.raises(UserError, match="damaged"):
        Cache(tmp_path).open(name)
    assert not (tmp_path / name).exists()


def test_a_large_entry_is_checked_again_only_after_a_change_or_a_day(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "_MAX_BYTES_ALWAYS_CHECKED", 0)
    read, checksum = [], caching.file_crc32
    monkeypatch.setattr(caching, "file_crc32", lambda path: read.append(path) or checksum(path))
    name = Cache(tmp_path).entry("test", 0, build)
    Cache(tmp_path).open(name)
    assert not read
    with monkeypatch.context() as patch:
        patch.setattr(caching, "_SECONDS_TRUSTED", 0)
        Cache(tmp_path).open(name)
    assert len(read) == 1
    file = tmp_path / name / "rows.npy"
    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        np.save(file, np.arange(3) + 1)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UserError, match="damaged"):
        Cache(tmp_path).open(name)


def test_arrays_of_any_layout_are_stored_as_numpy_stores_them(tmp_path, monkeypatch):
    monkeypatch.setattr("runners.base.spilling._CELLS_PER_BLOCK", 5)
    table = np.arange(24.0).reshape(6, 4)
    arrays = {"a": table.T, "b": table[:, 1] > 5, "c": table[:0], "d": table[:, :0]}
    name = Cache(tmp_path).entry("test", 0, lambda: arrays)
    assert Cache(tmp_path).is_whole(name)
    for key, array in arrays.items():
        np.save(tmp_path / "expected.npy", np.ascontiguousarray(array))
        stored = tmp_path / name / f"{key}.npy"
        assert stored.read_bytes() == (tmp_path / "expected.npy").read_bytes()


def test_a_full_disk_loses_no_entry_and_leaves_no_part(tmp_path, monkeypatch):
    kept = Cache(tmp_path).entry("test", 0, build)

    def fill(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fill)
        Cache(tmp_path).entry("test", 1, build)
    huge = np.broadcast_to(np.uint8(0), 2**50)
    with pytest.raises(UserError, match=r"Storing the test needs .* HALOGRAPH_CACHE"):
        Cache(tmp_path).entry("test", 2, lambda: {"rows": huge})
    assert [path for path in tmp_path.glob("prepared/*") if path.is_dir()] == [tmp_path / kept]


def test_what_a_killed_builder_left_is_removed_but_not_what_another_is_writing(tmp_path):
    killed, busy = (tmp_path / f"prepared/.graph-{name}.partial" for name in ("killed", "busy"))
    killed.mkdir(parents=True)
    busy.mkdir()
    (tmp_path / Cache.name("test", 0).replace("/", "/.")).with_suffix(".partial").mkdir()
    with building(tmp_path / "prepared/graph-busy"):
        Cache(tmp_path).entry("test", 0, build)
    assert list(tmp_path.glob("prepared/.*.partial")) == [busy]
