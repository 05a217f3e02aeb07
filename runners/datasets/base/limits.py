"""Size limits on datasets. Each check comes before the memory or disk would be used."""

import shutil
from pathlib import Path

from runners.base import mapped
from runners.base.errors import UserError
from runners.base.spilling import MORE_DISK, spill_folder
from runners.graph.csr import MAX_VERTICES
from runners.machine.limits import usable_memory

MAX_CLASSES = 1_000_000
MAX_FEATURES = 10_000_000
MAX_LINE_BYTES = 64 << 20

_MORE_DISK = MORE_DISK[0].lower() + MORE_DISK[1:]
_BYTES_PER_VERTEX = 64  # Offsets, labels and owners, and their temporary copies.


def require_memory(num_bytes: int, what: object, fix: str = "If that size is right,") -> None:
    if num_bytes > (memory := usable_memory()):
        raise UserError(
            f"{what} needs {num_bytes / 1e9:,.1f} GB of memory to be read, but this machine has "
            f"{memory / 1e9:,.1f} GB. {fix} prepare it on a larger machine."
        )


def require_room(num_bytes: int, what: object, fix: str = "If that size is right,") -> None:
    """Refuse arrays that `large_array` would find no room for: on disk, or else in memory."""
    if folder := spill_folder(num_bytes):
        mapped.require_disk(folder, num_bytes, str(what), f"{fix} {_MORE_DISK}")
    else:
        require_memory(num_bytes, what, fix)


def require_vertices(num_vertices: int, origin: object) -> None:
    if not 0 < num_vertices <= MAX_VERTICES:
        raise UserError(
            f"{origin} has {num_vertices:,} vertices; a graph has from 1 to {MAX_VERTICES:,}."
        )
    require_memory(num_vertices * _BYTES_PER_VERTEX, f"{origin}, with {num_vertices:,} vertices,")


def require_disk(num_bytes: int, folder: Path, what: str) -> None:
    """Refuse more than `folder` has free. `what` ends in a verb, as in "a.zip unpacks to"."""
    if num_bytes > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what} {num_bytes:,} bytes, but its disk has {free:,} free. "
            "Free some space, or choose another --dataset-path."
        )
