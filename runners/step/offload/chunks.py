"""What a layer is given in place of its block, to run on some of its rows.

A layer treats each row by itself, except at its *barriers*: where it sums or gathers neighbours,
or takes statistics over all rows. A chunk's block hands each of those to its `replay`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from runners.blocks.block import Block, Rows, WholeRowBlock
from runners.comm.topology import Topology
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.host import upload
from runners.kernels.dense import linear
from runners.kernels.sparse_rows import Inputs
from runners.kernels.streaming import Offload

MATRICES_PER_CHUNK = 16
"""At most, of a layer's widest rows: for a pass forward and backward, and the next chunk."""


class Kind(Enum):
    SUM = auto()
    GATHER = auto()
    MOMENTS = auto()


Replay = Callable[[Kind, Callable[[], Tensor]], Tensor]
"""Returns a chunk's share of a barrier's result. It computes the operand only if it needs it."""


@dataclass(frozen=True)
class _ChunkRows(Rows):
    replay: Replay

    def over_cluster(self, sums: Callable[[], Tensor]) -> Tensor:
        return self.replay(Kind.MOMENTS, sums)


@dataclass(frozen=True)
class _SummingChunk(Block):
    replay: Replay
    sends_raw_rows: bool

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return self.replay(Kind.SUM, lambda: x)

    def sum_narrowed(self, x: Inputs, weight: Tensor) -> Tensor:
        return self.replay(Kind.SUM, partial(linear, x, weight))

    def _sums_first(self, x: Inputs, weight: Tensor) -> bool:
        return self.sends_raw_rows or super()._sums_first(x, weight)


@dataclass(frozen=True)
class _GatheringChunk(WholeRowBlock):
    replay: Replay

    def gather(self, x: Tensor) -> Tensor:
        return self.replay(Kind.GATHER, lambda: x)


@dataclass(frozen=True)
class Chunk:
    inputs: range
    outputs: range
    """The same rows, or none."""
    block: Block
    columns: Tensor | None
    """The rows of a gathered table that it reads, on the host."""


class Chunks:
    """Cuts a block's rows into chunks that fit the device."""

    def __init__(self, block: Block, gathers_rows: bool, row_bytes: int, offload: Offload) -> None:
        """`row_bytes` is the size of the layer's widest row."""
        self._block, self._offload = block, offload
        chunk_row_bytes, num_outputs = MATRICES_PER_CHUNK * row_bytes, len(block.outputs)
        size = max(offload.chunk_bytes // chunk_row_bytes, 1)
        self._slicer = None
        if gathers_rows:
            assert isinstance(block, WholeRowBlock) and isinstance(block.adjacency, Adjacency)
            self._slicer = block.adjacency.slicer
            self._places = self._slicer.new_places()
            of_outputs = self._slicer.ranges(chunk_row_bytes // 2, offload.chunk_bytes)
        else:
            of_outputs = _cut(range(num_outputs), size)
        # Even a worker without rows runs each pass once, to learn the widths of its tables.
        self.of_outputs = of_outputs or [range(0)]
        self.of_inputs = self.of_outputs + _cut(range(num_outputs, len(block.inputs)), size)

    def chunk(self, rows: range, replay: Replay, with_edges: bool) -> Chunk:
        """Without `with_edges`, a layer that gathers must stop before it reads an edge."""
        block, conveyor, device = self._block, self._offload.conveyor, self._offload.device
        outputs = rows if rows.stop <= len(block.outputs) else range(0)
        on_host = block.inputs.ids[rows.start : rows.stop].numpy()
        ids = conveyor.fetch(partial(upload, on_host, device))
        num_targets = min(max(block.inputs.num_targets - rows.start, 0), len(rows))
        topology: Topology = block.inputs.topology
        parts = (
            _ChunkRows(ids, num_targets, topology, replay, on_host=on_host),
            _ChunkRows(
                ids[: len(outputs)], num_targets, topology, replay, on_host=on_host[: len(outputs)]
            ),
            block.degrees[rows.start : rows.stop],
            block.num_kept[outputs.start : outputs.stop],
        )
        if self._slicer is None:
            sends_raw_rows = getattr(block, "sends_raw_rows", False)
            return Chunk(rows, outputs, _SummingChunk(*parts, replay, sends_raw_rows), None)
        read = outputs if with_edges else range(0)
        part = self._slicer.slice(read, self._places, True)
        arrays = part.indptr, part.indices, len(part.columns), device, part.values
        adjacency = conveyor.fetch(partial(Adjacency, *arrays))
        typed_edges = block.typed_edges and block.typed_edges.rows(read, adjacency)
        gathering = _GatheringChunk(*parts, adjacency, replay, typed_edges=typed_edges)
        return Chunk(rows, outputs, gathering, torch.from_numpy(part.columns))


def _cut(rows: range, size: int) -> list[range]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
