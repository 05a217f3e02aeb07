"""Which clusters and flags a checkpoint goes on with."""

import pytest
from support.shell import ROOT

from runners.base.errors import UserError
from runners.formats.checkpoint_file import read_checkpoint, run_identity, write_checkpoint
from runners.formats.job import PreparedData
from runners.settings.flags import as_flags
from runners.settings.spec import make_spec

FOLDERS = ("labels", "split", "graph", "train_graph", "train_owners", "val_graph", "eval_owners")
DATA = PreparedData(features=(), source="files", **dict.fromkeys(FOLDERS, "x"))
MODEL = f"{ROOT / 'examples/gat.py'}:Net"


def identity(workers, **settings):
    return run_identity(make_spec(dataset="d", **settings).fitted(workers), DATA, workers)


@pytest.mark.parametrize("method", ["auto", "full-batch", "flx", "min-cover", "vertex-cut"])
def test_an_exact_run_goes_on_with_any_cluster(tmp_path, method):
    write_checkpoint(tmp_path / "saved", identity([2, 2], method=method), b"state")
    assert read_checkpoint(tmp_path / "saved", identity([1], method=method)).body == b"state"


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "bulk-sampling", "learned_embeddings": 4, "replication": 1},
        {"method": "eas", "learned_embeddings": 4},
        {"method": "flx", "wire": "int8"},
        {"method": "pipegcn"},
    ],
    ids=str,
)
def test_any_other_needs_its_own_cluster(tmp_path, settings):
    write_checkpoint(tmp_path / "saved", identity([2, 2], **settings), b"state")
    assert read_checkpoint(tmp_path / "saved", identity([2, 2], **settings)).body == b"state"
    with pytest.raises(UserError, match=r"with workers \[2, 2\], not \[1, 1\]"):
        read_checkpoint(tmp_path / "saved", identity([1, 1], **settings))


def test_a_flag_for_a_users_model_counts_even_at_its_default(tmp_path):
    write_checkpoint(tmp_path / "saved", identity([1], model=MODEL), b"state")
    with pytest.raises(UserError, match="with no flag for its model, not with --n-hidden"):
        read_checkpoint(tmp_path / "saved", identity([1], model=MODEL, n_hidden=64))
    flags = as_flags(make_spec(dataset="d", model=MODEL, task="link", n_hidden=64))
    assert "--n-hidden 64" in flags and "--dropout" not in flags
