"""The gnn-benchmark npz format (Shchur et al., 2018) and DGL's Reddit files."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from runners.datasets.raw import TEST, RawGraph, reading
from runners.errors import UserError

_CSR_PARTS = ("data", "indices", "indptr", "shape")


def find_npz(path: Path) -> list[Path] | None:
    if path.is_file():
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK" and path.suffix != ".zip"
        return [path] if is_archive or path.suffix == ".npz" else None
    files = sorted(path.glob("*.npz"))
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise UserError(f"{path} holds several graphs ({names}). Give --dataset one of the files.")
    return files or None


def read_npz(files: list[Path]) -> RawGraph:
    path = files[0]
    with reading(path), np.load(path, allow_pickle=False) as arrays:
        dense = "attr_matrix" in arrays
        needed = [f"adj_{part}" for part in _CSR_PARTS] + ["labels"]
        needed += [] if dense else [f"attr_{part}" for part in _CSR_PARTS]
        if missing := [name for name in needed if name not in arrays]:
            raise UserError(
                f"{path} lacks the arrays {', '.join(missing)}. "
                "An npz graph has adj_*, labels, and attr_* or attr_matrix: see docs/data.md."
            )
        edges = _csr(arrays, "adj").tocoo()
        features = arrays["attr_matrix"] if dense else _csr(arrays, "attr")
        return RawGraph(edges.row, edges.col, features, arrays["labels"], None)


def _csr(arrays: Any, prefix: str) -> sparse.csr_array:
    data, indices, indptr, shape = (arrays[f"{prefix}_{part}"] for part in _CSR_PARTS)
    matrix = sparse.csr_array((data, indices, indptr), shape=tuple(shape))
    matrix.check_format(full_check=True)
    matrix.eliminate_zeros()
    return matrix


def find_reddit(path: Path) -> list[Path] | None:
    for folder in (path, path / "raw"):
        files = [folder / "reddit_graph.npz", folder / "reddit_data.npz"]
        if any(file.exists() for file in files):
            return files
    return None


def read_reddit(files: list[Path]) -> RawGraph:
    graph_file, data_file = files
    with reading(graph_file):
        edges = sparse.load_npz(graph_file).tocoo()
    with reading(data_file), np.load(data_file, allow_pickle=False) as arrays:
        split = arrays["node_types"]  # Its codes 1, 2 and 3 are our TRAIN, VAL and TEST.
        if split.min() < 0 or split.max() > TEST:
            raise UserError(f"{data_file}: node_types must be 1 (train), 2 (val) or 3 (test).")
        return RawGraph(edges.row, edges.col, arrays["feature"], arrays["label"], split)
