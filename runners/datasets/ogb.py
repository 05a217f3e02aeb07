"""Node-property datasets of the Open Graph Benchmark (Hu et al., 2020), as CSV or binary."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.datasets.arrays import edge_ends
from runners.datasets.limits import require_memory, require_vertices
from runners.datasets.npy import open_npz
from runners.datasets.raw import RawGraph, check_ids, reading, split_from_ids
from runners.errors import UserError

_RAW = ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list")
_SPLIT = ("train", "valid", "test")


def find_ogb(path: Path) -> list[Path] | None:
    return _with_split(path, [path / "raw" / f"{name}.csv.gz" for name in _RAW])


def find_binary_ogb(path: Path) -> list[Path] | None:
    files = [path / "raw/data.npz", path / "raw/node-label.npz"]
    return _with_split(path, files) if files[1].exists() or (path / "split").exists() else None


def _with_split(path: Path, files: list[Path]) -> list[Path] | None:
    if not any(file.exists() for file in files):
        return None
    splits = sorted(folder for folder in path.glob("split/*") if folder.is_dir())
    if len(splits) > 1:
        names = ", ".join(folder.name for folder in splits)
        raise UserError(f"{path / 'split'} holds several splits ({names}). Keep only one there.")
    return files + [folder / f"{name}.csv.gz" for folder in splits for name in _SPLIT]


def read_ogb(files: list[Path]) -> RawGraph:
    edge_file, feature_file, label_file, num_vertices_file, num_edges_file, *split_files = files
    num_vertices, num_edges = (sum(_list(file).tolist()) for file in files[3:5])
    require_vertices(num_vertices, num_vertices_file)
    require_memory(8 * num_edges, f"{num_edges_file}, with {num_edges:,} edges,")
    edges = _table(edge_file, np.int32, num_edges, 2, ids_below=num_vertices)
    features = _table(feature_file, np.float32, num_vertices)
    labels = _table(label_file, np.float64, num_vertices)
    return RawGraph(edges[:, 0], edges[:, 1], features, labels, _split(split_files, num_vertices))


def read_binary_ogb(files: list[Path]) -> RawGraph:
    data_file, label_file, *split_files = files
    with open_npz(label_file) as arrays:
        labels = arrays["node_label"]
        split = _split(split_files, len(labels))
    with open_npz(data_file) as arrays:
        features = arrays.read("node_feat", narrow=True)  # The largest first: it may be refused.
        sources, targets = edge_ends(arrays.read("edge_index", narrow=True), data_file)
    return RawGraph(sources, targets, features, labels, split)


def _split(files: list[Path], num_vertices: int) -> Any:
    if not files:
        return None
    return split_from_ids(num_vertices, [_list(file) for file in files], files[0].parent)


def _list(path: Path) -> NDArray[np.int64]:
    return np.concatenate([np.empty((0, 1), np.int64), *_blocks(path, np.int64, 1)])[:, 0]


def _table(
    path: Path, dtype: Any, rows: int, columns: int | None = None, ids_below: int | None = None
) -> NDArray[Any]:
    table, done = np.empty((0, columns or 0), dtype), 0
    with reading(path), np.errstate(over="ignore"):
        for block in _blocks(path, np.float64 if ids_below is None else np.int64, columns):
            if done == 0:
                require_memory(rows * block.shape[1] * table.itemsize, path)
                table = np.empty((rows, block.shape[1]), dtype, "C" if ids_below is None else "F")
            if ids_below is not None:
                check_ids(block, ids_below, f"{path}: an edge")
            if done + len(block) > rows:
                raise UserError(f"{path} has more than {rows} rows. Download it again.")
            table[done : done + len(block)] = block
            done += len(block)
    if done != rows:
        raise UserError(f"{path} has {done} rows, not {rows}. Download it again.")
    return table


def _blocks(path: Path, dtype: Any, columns: int | None) -> Any:
    from runners.datasets.tables.delimited import number_blocks  # Imports pyarrow, which is slow.

    for block in number_blocks(path, dtype):
        if columns not in (None, block.shape[1]):
            raise UserError(
                f"{path} has {block.shape[1]} columns, not {columns}. Download it again."
            )
        yield block
