"""What identifies a source, and the checks that all formats share."""

import shutil

import numpy as np
import pytest
from support.edge_tables import random_pairs, read_files

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets import sources
from runners.datasets.base.raw import reading

EDGES = np.array(random_pairs()).T


def test_a_large_file_is_known_by_its_content_and_hashed_once(tmp_path, monkeypatch):
    hashed, sha256 = [], sources.file_sha256
    monkeypatch.setattr(sources, "_MAX_BYTES_HASHED_AGAIN", 0)
    monkeypatch.setattr(sources, "file_sha256", lambda file: hashed.append(file) or sha256(file))

    def fingerprint(name):
        return sources.find_source(name, tmp_path, cache=Cache(tmp_path / "cache")).fingerprint

    np.savez(tmp_path / "g.npz", edge_index=EDGES)
    first = fingerprint("g.npz")
    assert fingerprint("g.npz") == first and len(hashed) == 1
    shutil.copy(tmp_path / "g.npz", tmp_path / "copy.npz")
    (tmp_path / "g.npz").chmod(0o600)
    assert fingerprint("g.npz") == fingerprint("copy.npz") == first
    np.savez(tmp_path / "other.npz", edge_index=EDGES[::-1])
    assert fingerprint("other.npz") != first


def test_running_out_of_memory_is_no_damaged_file():
    with (
        pytest.raises(UserError, match=r"ran out of memory while reading g\.npz"),
        reading("g.npz"),
    ):
        np.empty(2**60, np.uint8)


def test_labels_of_minus_one_and_one_are_two_classes(tmp_path):
    def read(labels):
        np.savez(tmp_path / "g.npz", edge_index=EDGES, y=np.resize(labels, 40))
        return read_files(tmp_path, "g.npz", task=None)

    signs = read([1, -1, np.nan])
    assert (signs.labels[:3].tolist(), signs.class_names.strings()) == ([1, 0, -1], ["-1", "1"])
    assert read([1, -1, 0]).labels[:3].tolist() == [1, -1, 0]
    with pytest.raises(UserError, match="labels -2 and -1, but a negative one means unknown"):
        read([-2, -1, 0, 1, 2])


@pytest.mark.parametrize("name", ["edge_year", "test_edge_index", "t"])
def test_an_array_that_may_split_the_edges_is_not_ignored(tmp_path, name):
    np.savez(tmp_path / "g.npz", edge_index=EDGES, **{name: np.arange(120)})
    with pytest.raises(UserError, match=f"'{name}' may say which are held out"):
        read_files(tmp_path, "g.npz")
    assert len(read_files(tmp_path, "g.npz", task=None).sources) == 120
