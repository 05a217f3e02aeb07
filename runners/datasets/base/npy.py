"""Reads npy and npz files in pieces, refusing pickles and sizes that a file cannot hold."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base import events
from runners.base.errors import UserError
from runners.base.spilling import large_array
from runners.datasets.base.limits import require_room, require_vertices
from runners.datasets.base.raw import LARGEST_FLOAT, reading
from runners.graph.csr import MAX_VERTICES, rows_of_entries

CSR_PARTS = ("data", "indices", "indptr", "shape")

_PIECE_BYTES = 16 << 20


class Archive:
    """The arrays of an npz file, by name."""

    def __init__(self, path: Path, members: zipfile.ZipFile) -> None:
        self.path, self._members = path, members
        self.names = {name.removesuffix(".npy") for name in members.namelist()}

    def read(self, name: str, narrow: bool = False) -> NDArray[Any]:
        """Read one array. With `narrow`, 64-bit numbers become 32-bit, in half the memory."""
        self.require(name)
        member = self._members.getinfo(f"{name}.npy")
        with self._members.open(member) as file:
            return _read_array(file, member.file_size, f"{self.path} ({name})", narrow)

    def require(self, *names: str, hint: str = "") -> None:
        if missing := [name for name in names if name not in self.names]:
            raise UserError(
                f"{self.path} lacks the arrays {', '.join(missing)}. {hint}See docs/data.md."
            )

    def csr(self, prefix: str) -> sparse.csr_array:
        data, indices, indptr, shape = (self.read(prefix + part) for part in CSR_PARTS)
        matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
        matrix.check_format(full_check=True)
        matrix.eliminate_zeros()
        return matrix

    def entries(self) -> tuple[NDArray[Any], NDArray[Any], int]:
        """Return the rows, columns and size of a square matrix from `scipy.sparse.save_npz`."""
        kind, shape = self.read("format").item(), self.read("shape").tolist()
        kind = kind.decode() if isinstance(kind, bytes) else kind
        if kind not in ("coo", "csr", "csc") or len(shape) != 2 or shape[0] != shape[1]:
            raise UserError(
                f"{self.path} holds a {kind} matrix of shape {tuple(shape)}. "
                "An adjacency matrix is square, and saved as coo, csr or csc."
            )
        require_vertices(shape[0], self.path)
        if kind == "coo" and "coords" in self.names:
            rows, columns = self.read("coords", narrow=True)
        elif kind == "coo":
            rows, columns = self.read("row", narrow=True), self.read("col", narrow=True)
        else:
            columns = self.read("indices", narrow=True)
            rows = expanded(self.read("indptr"), len(columns))
        return (columns, rows, shape[0]) if kind == "csc" else (rows, columns, shape[0])


def expanded(indptr: NDArray[Any], num_entries: int) -> NDArray[np.int32]:
    """Return the row of each entry of a CSR matrix."""
    if indptr[0] != 0 or indptr[-1] != num_entries or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("its row offsets do not fit its entries")
    return rows_of_entries(indptr)


@contextmanager
def open_npz(path: Path) -> Iterator[Archive]:
    with reading(path), zipfile.ZipFile(path) as members:
        yield Archive(path, members)


def read_npy(path: Path) -> NDArray[Any]:
    with reading(path), path.open("rb") as file:
        return _read_array(file, path.stat().st_size, str(path), narrow=True)


def _read_array(file: IO[bytes], num_bytes: int, what: str, narrow: bool) -> NDArray[Any]:
    is_old = np.lib.format.read_magic(file) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
    shape, is_fortran, stored = header(file)
    if stored.hasobject:
        raise UserError(
            f"Cannot read {what}: it holds Python objects, which could run code. Save numbers."
        )
    count = math.prod(shape)
    if min(shape, default=0) < 0 or not 0 <= count * stored.itemsize <= num_bytes:
        raise UserError(
            f"{what} claims an array of shape {shape}, but has only {num_bytes:,} bytes. "
            "It is damaged or cut short: download or write it again."
        )
    narrow = narrow and stored.kind in "iuf" and stored.itemsize == 8
    dtype = stored.newbyteorder("=")
    if narrow:
        dtype = np.dtype("f4" if stored.kind == "f" else "i4")
    require_room(count * dtype.itemsize, what)
    values = large_array(count, dtype)
    progress = events.Progress(Path(what).name, count * stored.itemsize)
    step = max(_PIECE_BYTES // stored.itemsize, 1)
    for start in range(0, count, step):
        size = min(step, count - start)
        piece = np.frombuffer(file.read(size * stored.itemsize), stored, size)
        if narrow:
            _check_range(piece, what)
        values[start : start + size] = piece
        progress.update((start + size) * stored.itemsize)
    return values.reshape(shape, order="F" if is_fortran else "C")


def _check_range(piece: NDArray[Any], what: str) -> None:
    limit = LARGEST_FLOAT if piece.dtype.kind == "f" else MAX_VERTICES
    for extreme in (piece.min().item(), piece.max().item()):
        if not abs(extreme) <= limit and piece.dtype.kind == "f":
            raise UserError(f"{what}: a value is NaN or infinite. Fill or drop such values.")
        if abs(extreme) > limit:
            raise UserError(
                f"{what} holds {extreme}, but its integers must lie within ±{limit:,}. "
                "Number the vertices from 0, or use tables, whose ids are any text."
            )
