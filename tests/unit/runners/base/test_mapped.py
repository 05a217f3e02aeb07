import errno
import os
from pathlib import Path

import numpy as np
import pytest

from runners.base.errors import UserError
from runners.base.mapped import require_disk, scratch_array


def open_files_in(folder):
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return [link for link in links if os.readlink(link).startswith(str(folder))]


def test_a_scratch_file_is_private_reserved_and_nameless_and_goes_with_its_array(tmp_path):
    array = scratch_array(tmp_path, (1000, 64), np.float32)
    assert array.shape == (1000, 64)
    assert not array.any()
    array[-1] = 1
    (status,) = [link.stat() for link in open_files_in(tmp_path)]
    assert (status.st_nlink, status.st_mode & 0o077) == (0, 0)
    assert status.st_blocks * 512 >= array.nbytes
    del array
    assert not open_files_in(tmp_path)


def test_too_little_disk_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"needs 1,125,899.91 GB of disk in .* free. Move it."):
        scratch_array(tmp_path, 2**50, np.uint8, "Move it.")
    with pytest.raises(UserError, match="The graph needs"):
        require_disk(tmp_path / "not" / "made", 2**50, "The graph", "Move it.")


def test_a_disk_that_fills_meanwhile_gives_an_error_and_keeps_no_file(tmp_path, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", fill)
    with pytest.raises(UserError, match="the disk is full"):
        scratch_array(tmp_path, 10**6, np.uint8)
    assert not open_files_in(tmp_path)
