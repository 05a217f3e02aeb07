"""Each rank's part of a checkpoint, with and without a shared folder."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.thread_ranks import on_ranks

from runners.context import Context
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.step import embeddings
from runners.step.trained_table import TrainedTable
from runners.training import checkpoints, state_stream

SPEC = make_spec(dataset="d", learned_embeddings=3, dtype="float64")
COMMON = {"model": {"weight": torch.arange(70.0).view(7, 10).T, "count": torch.tensor(3)}}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(state_stream, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(embeddings, "_NUMBERS_AT_ONCE", 12)


def opened(folder, topology):
    """Only the first server sees the run's folder."""
    files = RunFiles(folder / f"server-{topology.server}")
    return checkpoints.Checkpoints(files, topology, {"method": "flx"})


def local_state(rank):
    odd = [torch.ones(rank, 5, dtype=torch.bfloat16), torch.arange(3 + rank) > 1]
    return {"odd": odd, "plain": {rank: (1.5, None)}, "sparse": torch.eye(2).to_sparse()}


def save(folder, topology, epoch):
    opened(folder, topology).save(epoch, {"epoch": epoch}, COMMON, local_state(topology.rank))


def test_every_rank_gets_its_state_back_and_only_the_unseeing_send_theirs(tmp_path):
    def program(topology):
        save(tmp_path, topology, 1)
        sent = topology.meter.collect()[1].get(0, 0)
        saved = opened(tmp_path, topology).load()
        torch.testing.assert_close(saved.common("model"), COMMON["model"])
        torch.testing.assert_close(saved.local(without=""), local_state(topology.rank))
        return sent > 0

    assert on_ranks((2, 2), program) == [False, False, True, True]
    assert [path.name for path in tmp_path.glob("*/*/*")] == ["epoch-00000001.pt"]


@pytest.mark.parametrize("workers", [(1,), (1, 2)])
def test_another_shape_is_sent_only_its_rows(tmp_path, workers):
    def table(topology):
        owners = np.random.default_rng(0).integers(min(len(topology.ranks), 3), size=200)
        dataset = SimpleNamespace(schema=None, train=SimpleNamespace(schema=None, owners=owners))
        share = embeddings.Embeddings(Context(SPEC, dataset, topology, 0))
        return share, TrainedTable(share, SPEC)

    def saving(topology):
        state = table(topology)[1].state()
        state["mean"].copy_(state["vertices"][:, None])
        opened(tmp_path, topology).save(1, {}, {}, {"embeddings": state})

    def restoring(topology):
        share, trained = table(topology)
        trained.optimizer.weights.zero_()
        shares = [state["embeddings"] for state in opened(tmp_path, topology).load().per_rank]
        trained.restore(shares, torch.tensor(1.0))
        assert share.table.float().equal(embeddings.initial_rows(SPEC, share.vertices, 3))
        assert trained.state()["mean"][:, 2].tolist() == share.vertices.tolist()
        return topology.meter.collect()[1], 4 * share.table.nbytes

    on_ranks((2, 2), saving)  # The last rank has no row.
    (sent, _), *others = on_ranks(workers, restoring)
    assert dict(sent) == {rank: size for rank, (_, size) in enumerate(others, 1)}


def test_a_damaged_part_and_a_full_disk_leave_the_checkpoint_before(tmp_path, monkeypatch):
    on_ranks((2, 1), lambda topology: [save(tmp_path, topology, epoch) for epoch in (1, 2)])
    newest = RunFiles(tmp_path / "server-0").checkpoint(2)
    content = bytearray(newest.read_bytes())
    content[2 * checkpoints._LARGEST_PAGE + 100] ^= 1
    newest.write_bytes(content)

    def write_at(path, start, blocks, write=checkpoints._write_at):
        if start == checkpoints._LARGEST_PAGE:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, start, blocks)

    def program(topology):
        if topology.rank == 0:
            with pytest.raises(OSError, match=r"No space left.*epoch-00000003\.pt'"):
                save(tmp_path, topology, 3)
            assert len(list(newest.parent.iterdir())) == 2
        else:
            save(tmp_path, topology, 3)
        return opened(tmp_path, topology).load().common("epoch")

    monkeypatch.setattr(checkpoints, "_write_at", write_at)
    assert on_ranks((2, 1), program) == [1, 1, 1]
