"""Checkpoints: one file on the first host, with a part for each rank.

A rank that sees the file writes its part itself. Any other streams it through rank 0, so hosts need
no shared folder, and only the loss of the first one loses a checkpoint.
"""

import os
import warnings
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.base import events
from runners.comm.topology import Topology
from runners.formats.checkpoint_file import (
    HEADER_BYTES,
    Checkpoint,
    Part,
    read_checkpoint,
    write_checkpoint,
)
from runners.formats.records import RunFiles
from runners.training.state_stream import (
    StateStream,
    deserialise,
    handed_out,
    receive_block,
    send_block,
    serialise,
    state_in,
)

_NUM_KEPT = 2
# A network file system writes whole pages back, so no two ranks may write to the same one.
_LARGEST_PAGE = 1 << 16

State = dict[str, Any]


@dataclass(frozen=True)
class Saved:
    """A checkpoint that is being resumed. Only rank 0 has opened it."""

    topology: Topology
    common_state: State
    per_rank: list[State]
    """On rank 0, the `local` state of each rank that saved. Its tensors lie in the mapped file."""

    def common(self, name: str) -> Any:
        """Return an entry of the common state on every rank, or None. Collective."""
        return handed_out(self.topology, lambda _: self.common_state.get(name))

    def local(self, without: str) -> State:
        """Return this rank's state but for one entry, on the shape that saved it. Collective."""
        state: State = handed_out(
            self.topology,
            lambda rank: {name: v for name, v in self.per_rank[rank].items() if name != without},
        )
        return state


class Checkpoints:
    """`identity` is all that must match for a checkpoint to continue this run."""

    def __init__(self, files: RunFiles, topology: Topology, identity: dict[str, Any]) -> None:
        self._files, self._topology, self._identity = files, topology, identity

    def save(self, epoch: int, facts: State, common: State, local: State) -> None:
        """Save plain `facts` and a state that are the same on all ranks, and each rank's `local`
        state. Collective."""
        if self._topology.rank != 0:
            self._write_parts(StateStream({"local": local}) if local else None, None)
            return
        path, stream = self._files.checkpoint(epoch), StateStream({"local": local} | common)
        body = serialise({"common": facts})
        write_checkpoint(path, self._identity, body, partial(self._write_parts, stream))
        for old in [file for file in self._files.saved_checkpoints() if file <= path][_NUM_KEPT:]:
            old.unlink()

    def load(self) -> Saved | None:
        """Open the newest sound one. Its facts join the common state. Collective."""
        topology = self._topology
        found = self._newest_sound() if topology.rank == 0 else None
        if not topology.all_gather(found is not None)[0]:
            return None
        return Saved(topology, *(_states_in(*found) if found else ({}, [])))

    def _write_parts(self, stream: StateStream | None, unfinished: Path | None) -> list[Part]:
        """Write into the file that rank 0 has made and names. Collective."""
        topology, rank = self._topology, self._topology.rank
        sizes, names = zip(
            *topology.all_gather([len(stream or ()), unfinished and unfinished.name]), strict=True
        )
        starts = _starts(sizes)
        path, size = self._files.checkpoints / names[0], starts[rank + 1] - starts[rank]
        blocks = _padded(stream, size) if stream else iter(())
        sees_file = topology.all_gather(os.access(path, os.W_OK))
        checksums, failure = {}, None
        if sees_file[rank]:
            try:
                checksums[rank] = _write_at(path, starts[rank], blocks)
            except OSError as error:  # Rank 0 reports it, once it has deleted the file.
                failure = error.errno, error.strerror
        of_ranks = topology.all_gather([checksums.get(rank), failure])
        if failures := [failure for _, failure in of_ranks if failure]:
            if rank == 0:
                raise OSError(*failures[0])
            return []

        parts = []
        for other, (checksum, _) in enumerate(of_ranks):
            start, size = starts[other], starts[other + 1] - starts[other]
            if rank == 0 and not sees_file[other]:
                checksum = _write_at(path, start, self._arriving(other, size))
            parts.append(Part(start, size, checksum))
        for block in () if sees_file[rank] else blocks:
            if len(block):
                send_block(topology, 0, block)
        return parts

    def _arriving(self, rank: int, size: int) -> Iterator[Tensor]:
        while size:
            block = receive_block(self._topology, rank)
            size -= len(block)
            yield block

    def _newest_sound(self) -> tuple[Path, Checkpoint] | None:
        for unfinished in self._files.checkpoints.glob(".*.partial"):
            unfinished.unlink()
        for path in self._files.saved_checkpoints():
            if checkpoint := read_checkpoint(path, self._identity):
                events.note(f"Resuming from {path.name}")
                return path, checkpoint
            events.note(f"Checkpoint {path.name} is damaged: falling back to the one before")
            path.rename(path.with_suffix(".damaged"))
        events.note("No checkpoint to resume from: starting at the first epoch")
        return None


def _starts(sizes: tuple[int, ...]) -> list[int]:
    """Return where each part starts, and where the last one ends."""
    page = _LARGEST_PAGE if any(sizes[1:]) else 1
    ends = accumulate(
        sizes, lambda end, size: end + size + -(end + size) % page, initial=HEADER_BYTES
    )
    return list(ends)


def _padded(stream: StateStream, size: int) -> Iterator[Tensor]:
    return chain(stream.blocks(), [torch.zeros(size - len(stream), dtype=torch.uint8)])


def _write_at(path: Path, start: int, blocks: Iterable[Tensor]) -> int:
    """Return the CRC-32 of `blocks`, once they are on disk."""
    checksum = 0
    with path.open("r+b") as file:
        file.seek(start)
        for block in blocks:
            file.write(block.numpy().data)
            checksum = zlib.crc32(block.numpy().data, checksum)
        file.flush()
        os.fsync(file.fileno())
    return checksum


def _states_in(path: Path, checkpoint: Checkpoint) -> tuple[State, list[State]]:
    """Return the common state, and each rank's."""
    content = deserialise(checkpoint.body)
    if "per_rank" in content:  # Formats 1 and 2 have no parts: their archive holds everything.
        return content["common"], [deserialise(saved.numpy()) for saved in content["per_rank"]]
    mapped = np.memmap(path, mode="r")
    with warnings.catch_warnings(action="ignore"):  # torch has no tensors that are only read.
        data = torch.from_numpy(mapped)
    streams = (data[part.start : part.start + part.size] for part in checkpoint.parts)
    states: list[State] = [state_in(stream) if len(stream) else {"local": {}} for stream in streams]
    per_rank = [state.pop("local") for state in states]
    return content["common"] | states[0], per_rank
