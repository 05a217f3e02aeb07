"""Node-property datasets of the Open Graph Benchmark (Hu et al., 2020), in its CSV layout."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.datasets.raw import RawGraph, reading, split_from_ids
from runners.errors import UserError

_RAW = ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list")
_SPLIT = ("train", "valid", "test")


def find_ogb(path: Path) -> list[Path] | None:
    files = [path / "raw" / f"{name}.csv.gz" for name in _RAW]
    if not any(file.exists() for file in files):
        return None
    splits = sorted(folder for folder in path.glob("split/*") if folder.is_dir())
    if len(splits) > 1:
        names = ", ".join(folder.name for folder in splits)
        raise UserError(f"{path / 'split'} holds several splits ({names}). Keep only one there.")
    return files + [folder / f"{name}.csv.gz" for folder in splits for name in _SPLIT]


def read_ogb(files: list[Path]) -> RawGraph:
    edge_file, feature_file, label_file, num_vertices_file, num_edges_file, *split_files = files
    num_vertices = int(_table(num_vertices_file, np.int64, columns=1).sum())
    num_edges = int(_table(num_edges_file, np.int64, columns=1).sum())
    edges = _table(edge_file, np.int64, rows=num_edges, columns=2)
    features = _table(feature_file, np.float32, rows=num_vertices)
    labels = _table(label_file, np.float64, rows=num_vertices, columns=1)[:, 0]
    split = None
    if split_files:
        ids = [_table(file, np.int64, columns=1)[:, 0] for file in split_files]
        split = split_from_ids(num_vertices, ids, split_files[0].parent)
    return RawGraph(edges[:, 0], edges[:, 1], features, labels, split)


def _table(
    path: Path, dtype: Any, rows: int | None = None, columns: int | None = None
) -> NDArray[Any]:
    import pandas as pd  # Slow to import, and no other format needs it.

    with reading(path):
        table: NDArray[Any] = pd.read_csv(path, header=None, dtype=dtype).to_numpy()
    for what, expected, found in (("rows", rows, len(table)), ("columns", columns, table.shape[1])):
        if expected not in (None, found):
            raise UserError(f"{path} has {found} {what}, not {expected}. Download it again.")
    return table
