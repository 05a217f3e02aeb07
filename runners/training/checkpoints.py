"""Checkpoints: one file for the whole cluster, written and read by rank 0."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from runners.base import events
from runners.comm.topology import Topology
from runners.formats.checkpoint_file import read_checkpoint, write_checkpoint
from runners.formats.records import RunFiles

_NUM_KEPT = 2

State = dict[str, Any]


class Checkpoints:
    """`identity` is all that must match for a checkpoint to continue this run."""

    def __init__(self, files: RunFiles, topology: Topology, identity: dict[str, Any]) -> None:
        self._files, self._topology, self._identity = files, topology, identity

    def save(self, epoch: int, common: State, local: State) -> None:
        """Save the state that is `common` to all ranks, and each rank's `local`. Collective."""
        per_rank = self._collect(serialise(local))
        if self._topology.rank != 0:
            return
        path = self._files.checkpoint(epoch)
        write_checkpoint(path, self._identity, serialise({"common": common, "per_rank": per_rank}))
        for old in [file for file in self._files.saved_checkpoints() if file <= path][_NUM_KEPT:]:
            old.unlink()

    def load(self) -> tuple[State, list[Callable[[], State]]] | None:
        """Return the newest sound checkpoint's common state, and what reads each rank's.

        Collective.
        """
        topology = self._topology
        body = topology.broadcast_bytes(self._newest_sound() if topology.rank == 0 else b"")
        if not body:
            return None
        content = _deserialise(body)
        return content["common"], [
            partial(_deserialise, saved.numpy()) for saved in content["per_rank"]
        ]

    def _collect(self, local: bytes) -> list[torch.Tensor]:
        topology = self._topology
        sizes = topology.all_gather(len(local))
        data = torch.from_numpy(np.frombuffer(local, dtype=np.uint8).copy())
        if topology.rank != 0:
            topology.transfer({0: data}, {})
            return []
        others = {rank: torch.empty(sizes[rank], dtype=torch.uint8) for rank in topology.ranks[1:]}
        topology.transfer({}, others)
        return [data, *others.values()]

    def _newest_sound(self) -> bytes:
        for unfinished in self._files.checkpoints.glob(".*.partial"):
            unfinished.unlink()
        for path in self._files.saved_checkpoints():
            if body := read_checkpoint(path, self._identity):
                events.note(f"Resuming from {path.name}")
                return body
            events.note(f"Checkpoint {path.name} is damaged: falling back to the one before")
            path.rename(path.with_suffix(".damaged"))
        events.note("No checkpoint to resume from: starting at the first epoch")
        return b""


def serialise(value: Any) -> bytes:
    """Return the bytes of `torch.save`, which would report a full disk obscurely."""
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def _deserialise(data: Any) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
