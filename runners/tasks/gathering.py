"""Comparing the workers' results."""

import zlib

import numpy as np

from runners.base.errors import UserError
from runners.comm.topology import Topology
from runners.tasks.base import Array

_ROWS_AT_ONCE = 1 << 12


def gather_arrays(topology: Topology, values: Array) -> list[Array]:
    """Return every rank's flat `values`. Collective."""
    if values.dtype.kind == "i":  # A few counts per class.
        return [np.array(counts, values.dtype) for counts in topology.all_gather(values.tolist())]
    words = values.view(np.int32)
    others = topology.swap_ids(dict.fromkeys(topology.ranks, words), topology.ranks)
    return [others.get(rank, words).view(values.dtype) for rank in topology.ranks]


def count_distinct(topology: Topology, *arrays: Array) -> list[int]:
    """Return 0, 1 or more for each array: how many different rows all ranks have. Collective."""
    of_ranks = topology.all_gather([_two_checksums(rows) for rows in arrays])
    return [len(set().union(*checksums)) for checksums in zip(*of_ranks, strict=True)]


def _two_checksums(rows: Array) -> list[int]:
    """Return those of the first row, and of the first that differs from it."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = rows[start : start + _ROWS_AT_ONCE]
        if (differs := (block != rows[0]).any(axis=tuple(range(1, rows.ndim)))).any():
            return [zlib.crc32(row.tobytes()) for row in (rows[0], block[differs.argmax()])]
    return [zlib.crc32(row.tobytes()) for row in rows[:1]]


def refuse_non_finite(topology: Topology, outputs: Array) -> None:
    """Stop all workers if any has an output that is NaN or infinite."""
    if topology.any(not np.isfinite(outputs).all(), topology.ranks):
        raise UserError(
            "The model's outputs are not finite, so they can be neither scored nor written. "
            "Train with a lower --lr or with --norm layer, or scale down the input features."
        )
