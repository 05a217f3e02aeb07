"""Reads the files of `dgl.save_graphs`.

They are parsed here and not by DGL, whose native reader trusts the sizes in a file and ends the
process when they are wrong. The format holds only counts, names and tensors, all little-endian.
"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.base.npy import expanded
from runners.datasets.base.raw import RawGraph, check_ids, reading
from runners.datasets.readers.arrays import FEATURES, NamedArrays, refuse_unread_split
from runners.datasets.tables.files import at_most_one

_FILE, _TENSOR = 0xDD2E4FF046B4A13F, 0xDD5E40F096B4A13F
_GRAPH, _TYPE_GRAPH, _RELATION = 0xDD589FBE35224ABF, 0xDD3C5FFE20046ABF, 0xDD2E60F0F6B4A127
_COO, _CSR = 0xDD61FFD305DFF127, 0xDD6CD31205DFF127
_VERSION, _HEADER_BYTES = 2, 4096
_KINDS = {0: "i", 1: "u", 2: "f", 4: "bfloat"}
_HAS_FORMAT_BITS = 1 << 32


def find_dgl_file(path: Path) -> list[Path] | None:
    files = [path] if path.is_file() else [*path.glob("[!.]*.bin"), *path.glob("[!.]*.dgl")]
    return at_most_one(sorted(filter(_is_dgl_file, files)), path)


def _is_dgl_file(path: Path) -> bool:
    return path.is_file() and np.fromfile(path, "<u8", 1).tolist() == [_FILE]


def read_dgl_file(files: list[Path], chosen: Chosen) -> RawGraph:
    path = files[0]
    with reading(path):
        stream = _Stream(np.asarray(np.memmap(path, mode="r")))
        _, version, _, num_graphs = (stream.number() for _ in range(4))
        if version != _VERSION:
            raise UserError(f"{path} is from before DGL 0.5. Load and save it with a later DGL.")
        if num_graphs != 1:
            raise UserError(f"{path} holds {num_graphs} graphs. Save only the one to train on.")
        stream.position = _HEADER_BYTES + 8
        beside = stream.tensors()  # OGB keeps the labels here.
        stream.expect(_GRAPH)
        if stream.type_graph() != (1, 1) or stream.number() != 1:
            raise UserError(
                f"{path} has several types of vertices or edges. Save dgl.to_homogeneous(graph)."
            )
        sources, targets, order = stream.relation()
        stream.expect(1)
        num_vertices = stream.number()
        stream.expect(1)
        of_vertices = stream.tensors()
        stream.expect(1)
        of_edges = stream.tensors()
        refuse_unread_split(of_edges if chosen.finds_edge_split else (), path)
        edge_arrays = NamedArrays(of_edges, of_edges.get, path)
        weights, warnings = edge_arrays.weights(chosen.weight, of_edges)
        if weights is not None and len(order):
            check_ids(order, len(weights), f"{path}: an edge's number")
            weights = weights[order]
        per_vertex = {
            name: array for name, array in beside.items() if array.shape[:1] == (num_vertices,)
        }
        tensors = per_vertex | of_vertices
        named = NamedArrays(tensors, tensors.get, path)
        raw = named.graph(sources, targets, named.first(FEATURES), weights, num_vertices)
        return replace(raw, warnings=warnings)


class _Stream:
    """Parses the memory-mapped file. Reads are views, so a wrong size allocates nothing."""

    def __init__(self, data: NDArray[np.uint8]) -> None:
        self._data, self.position = data, 0

    def take(self, size: int) -> NDArray[np.uint8]:
        if self.position + size > len(self._data):
            raise ValueError(f"it claims {size:,} bytes at byte {self.position:,}, past its end")
        self.position += size
        return self._data[self.position - size : self.position]

    def number(self, size: int = 8) -> int:
        return int.from_bytes(self.take(size).tobytes(), "little")

    def expect(self, value: int) -> None:
        if self.number() != value:
            raise ValueError(f"byte {self.position - 8:,} is not what DGL writes")

    def tensor(self) -> NDArray[Any]:
        self.expect(_TENSOR)
        self.take(16)  # Reserved, and the device.
        ndim, kind, bits, _ = (self.number(size) for size in (4, 1, 1, 2))
        shape = self.take(8 * ndim).view("<i8").tolist()
        data = self.take(self.number())
        if kind not in _KINDS or len(shape) > 32 or 8 * len(data) != bits * math.prod(shape):
            raise ValueError(f"the tensor before byte {self.position:,} does not fit its header")
        if _KINDS[kind] == "bfloat":
            return (data.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
        values = data.view(f"<{_KINDS[kind]}{bits // 8}").reshape(shape)
        return np.require(values, requirements="A")  # Compiled code needs aligned arrays.

    def tensors(self) -> dict[str, NDArray[Any]]:
        count = self.number()
        return {self.take(self.number()).tobytes().decode(): self.tensor() for _ in range(count)}

    def matrix(self, kind: int) -> tuple[int, list[NDArray[Any]]]:
        """Read a sparse matrix: its number of rows, its two index arrays, and its edge numbers."""
        self.expect(kind)
        num_rows, _ = self.number(), self.number()
        arrays = [self.tensor() for _ in range(3)]
        self.take(2 if kind == _COO else 1)  # Whether it is sorted.
        return num_rows, arrays

    def type_graph(self) -> tuple[int, int]:
        """Read the numbers of vertex types and of edge types."""
        self.expect(_TYPE_GRAPH)
        num_rows, (_, indices, _) = self.matrix(_CSR)
        return num_rows, len(indices)

    def relation(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Read sources, targets and edge numbers, from the first sparse format that is saved."""
        self.expect(_RELATION)
        code, _ = self.number(), self.number()
        bits = code if code & _HAS_FORMAT_BITS else 1 << (code - 1) % 4
        forms = []
        for bit in (1, 2, 4):  # COO, CSR and CSC.
            if bits & bit:
                self.type_graph()
                forms.append((bit, self.matrix(_COO if bit == 1 else _CSR)[1]))
        bit, (rows, columns, order) = forms[0]
        rows = rows if bit == 1 else expanded(rows, len(columns))
        return (columns, rows, order) if bit == 4 else (rows, columns, order)
