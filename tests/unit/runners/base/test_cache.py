"""Which failures cost the cache an entry."""

import errno

import numpy as np
import pytest

from runners.base import cache as caching
from runners.base.cache import Cache
from runners.base.errors import UserError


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
