"""Stores input features in the cache, sparse where that is much smaller, and reads rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base.cache import Arrays
from runners.base.mapped import release_pages
from runners.base.spilling import by_blocks
from runners.datasets.base.raw import MAX_SPARSE_DENSITY, as_dense
from runners.graph.csr import Ids, as_ids


def pack_features(matrix: Any, ids: Ids | None = None) -> Arrays:
    """Return the arrays to cache for `matrix`: the rows of ascending `ids`, or of all vertices."""
    arrays: Arrays = {"shape": np.array(matrix.shape)}
    if ids is not None:
        arrays["ids"] = ids
    if not sparse.issparse(matrix):
        if matrix.dtype != np.float32:
            matrix = by_blocks(lambda rows: rows.astype(np.float32), matrix)
        return arrays | {"dense": matrix}
    matrix = matrix.astype(np.float32)
    if matrix.nnz > MAX_SPARSE_DENSITY * matrix.shape[0] * matrix.shape[1]:
        return arrays | {"dense": matrix.toarray()}
    return arrays | {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def some_rows(arrays: Arrays, vertices: Ids) -> Arrays:
    """Return a shard with those of the ascending `vertices` that `arrays` has."""
    if "type" not in arrays:
        return pack_features(_rows(arrays, vertices), vertices)
    rows = np.flatnonzero(np.isin(arrays["ids"], vertices))
    shard = pack_features(_rows(arrays, rows), arrays["ids"][rows])
    return shard | {"type": arrays["type"]}


def _rows(arrays: Arrays, rows: NDArray[Any]) -> Any:
    matrix = unpack_features(arrays)
    return matrix[rows] if sparse.issparse(matrix) else by_blocks(lambda some: matrix[some], rows)


def unpack_features(arrays: Arrays) -> Any:
    if "dense" in arrays:
        return arrays["dense"]
    parts = (arrays["data"], arrays["indices"], arrays["indptr"])
    return sparse.csr_array(parts, shape=tuple(arrays["shape"]))


class Features:
    """Reads rows by global vertex id, from the whole matrix or the shards that a host was sent.

    In a typed graph each shard is of one type, and narrower types are padded with zeros.
    """

    def __init__(self, shards: Sequence[Arrays], min_width: int = 1) -> None:
        self._shards = [(shard.get("ids"), unpack_features(shard)) for shard in shards]
        self.width = max(min_width, *(int(shard["shape"][1]) for shard in shards))
        filled = [shard for shard in shards if shard["shape"][1]]
        self.is_sparse = bool(filled) and all("dense" not in shard for shard in filled)
        self._arrays = list(shards)

    def of_type(self, vertex_type: int) -> "Features":
        """Return the features of one type's vertices, without padding."""
        return Features([shard for shard in self._arrays if shard["type"][0] == vertex_type], 0)

    def replacing(self, shards: Sequence[Arrays]) -> "Features":
        """Return features in which the rows of `shards` come before ours."""
        return Features([*shards, *self._arrays])

    def rows(self, vertices: Ids) -> NDArray[np.float32]:
        ids, matrix = self._shards[0]
        if ids is None:
            return as_dense(matrix[vertices])
        rows = np.zeros((len(vertices), self.width), dtype=np.float32)
        for places, piece in self._pieces(vertices):
            rows[places, : piece.shape[1]] = as_dense(piece)
        return rows

    def sparse_rows(self, vertices: Ids) -> sparse.csr_array:
        places, found = zip(*self._pieces(vertices), strict=True)
        pieces = list(map(sparse.csr_array, found))
        for piece in pieces:
            piece.resize(piece.shape[0], self.width)
        return sparse.vstack(pieces, format="csr")[np.argsort(np.concatenate(places))]

    def release(self) -> None:
        release_pages(*(array for shard in self._arrays for array in shard.values()))

    def _pieces(self, vertices: Ids) -> Iterator[tuple[Ids, Any]]:
        """Yield, for each shard, positions in `vertices` and their rows. Shards may overlap."""
        missing = as_ids(np.arange(len(vertices)))
        for ids, matrix in self._shards:
            rows = vertices[missing] if ids is None else np.searchsorted(ids, vertices[missing])
            here = rows < matrix.shape[0]
            if ids is not None:
                here[here] = ids[rows[here]] == vertices[missing[here]]
            yield missing[here], matrix[rows[here]]
            missing = missing[~here]
        if len(missing):
            raise LookupError(
                f"This host was not sent the features of vertex {vertices[missing[0]]}"
            )
