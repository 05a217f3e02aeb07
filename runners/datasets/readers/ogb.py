"""Reads the Open Graph Benchmark's datasets of vertices and of links (Hu et al., 2020)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.base.spilling import blocks, large_array
from runners.datasets.base.columns import Chosen, is_none
from runners.datasets.base.limits import require_room, require_vertices
from runners.datasets.base.npy import open_npz
from runners.datasets.base.pickles import read_torch_file
from runners.datasets.base.raw import RawGraph, check_ids, reading, split_from_ids
from runners.datasets.named.catalog import CATALOG
from runners.datasets.named.names import published_name
from runners.datasets.readers.arrays import edge_ends

_RAW = ("edge", "node-feat", "node-label", "num-node-list", "num-edge-list")
_EDGE_FEATURES = "edge-feat.csv.gz"
MEANS_NOTE = "No vertex features: each vertex gets the mean of its edges' features."
_SPLIT = ("train", "valid", "test")
_BINARY, _WEIGHTS = "raw/data.npz", "edge_weight.csv.gz"
_SEVERAL_KINDS = "{} has several kinds of edges, but Halograph predicts only one."


def find_ogb(path: Path) -> list[Path] | None:
    files = [path / "raw" / f"{name}.csv.gz" for name in _RAW]
    if not files[1].exists() and (path / "raw" / _EDGE_FEATURES).exists():
        files[1] = path / "raw" / _EDGE_FEATURES
    return with_split(path, files)


def find_binary_ogb(path: Path) -> list[Path] | None:
    files = [path / _BINARY, path / "raw/node-label.npz"]
    return with_split(path, files) if files[1].exists() or (path / "split").exists() else None


def find_ogb_links(path: Path) -> list[Path] | None:
    if not any(path.glob("split/*/*.pt")) or any(path.glob("raw/node-label.*")):
        return None
    if any((path / "raw" / name).exists() for name in ("relations", "edge_reltype.csv.gz")):
        raise UserError(_SEVERAL_KINDS.format(path))
    if (path / _BINARY).exists():
        return with_split(path, [path / _BINARY], ".pt")
    tables = [path / "raw" / f"{name}.csv.gz" for name in _RAW if name != "node-label"]
    files, weights = with_split(path, tables, ".pt"), path / "raw" / _WEIGHTS
    return [*files, weights] if files and weights.exists() else files


def with_split(path: Path, files: list[Path], ending: str = ".csv.gz") -> list[Path] | None:
    if not any(file.exists() for file in files):
        return None
    splits = sorted(folder for folder in path.glob("split/*") if folder.is_dir())
    if len(splits) > 1:
        names = ", ".join(folder.name for folder in splits)
        raise UserError(f"{path / 'split'} holds several splits ({names}). Keep only one there.")
    return files + [folder / f"{name}{ending}" for folder in splits for name in _SPLIT]


def read_ogb(files: list[Path]) -> RawGraph:
    edge_file, feature_file, label_file, num_vertices_file, num_edges_file, *split_files = files
    raw = _from_tables(edge_file, feature_file, num_vertices_file, num_edges_file)
    labels = read_table(label_file, np.float64, len(raw.labels))
    raw = replace(raw, labels=labels, split=read_split(split_files, len(labels)))
    return _by_its_rules(raw, edge_file)


def read_ogb_links(files: list[Path], chosen: Chosen) -> RawGraph:
    """The graph holds the training edges, so the file of that split is not needed."""
    raw = _binary_links(files[0]) if files[0].suffix == ".npz" else _from_tables(*files[:4])
    has_weights = files[-1].name == _WEIGHTS
    if chosen.weight is not None and not is_none(chosen.weight):
        raise UserError(f"OGB's weights are in raw/{_WEIGHTS}. Leave out --weight-column.")
    if has_weights and chosen.weight is None:
        raw = replace(raw, weights=read_table(files[-1], np.float32, len(raw.sources), 1)[:, 0])
    _, *split_files = (file for file in files if file.suffix == ".pt")
    held_out = {}
    for split, file in zip(("val", "test"), split_files, strict=True):
        for name, ids in _held_out(file).items():
            check_ids(ids, len(raw.labels), str(file))
            held_out[f"{split}_{name}"] = ids.astype(np.int32)
    return _by_its_rules(replace(raw, held_out=held_out), files[0])


def _from_tables(
    edge_file: Path, feature_file: Path, num_vertices_file: Path, num_edges_file: Path
) -> RawGraph:
    """Return the edges and the features, without labels."""
    num_vertices = sum(read_list(num_vertices_file).tolist())
    num_edges = sum(read_list(num_edges_file).tolist())
    require_vertices(num_vertices, num_vertices_file)
    require_room(8 * num_edges, f"{num_edges_file}, with {num_edges:,} edges,")
    sources, targets = read_table(edge_file, np.int32, num_edges, 2, ids_below=num_vertices).T
    raw = RawGraph(sources, targets, None, np.full(num_vertices, np.nan), None)
    if not feature_file.exists():
        return raw
    if feature_file.name == _EDGE_FEATURES:
        return _with_edge_means(raw, read_table(feature_file, np.float32, num_edges))
    return replace(raw, features=read_table(feature_file, np.float32, num_vertices))


def _binary_links(data_file: Path) -> RawGraph:
    with open_npz(data_file) as arrays:
        if "edge_reltype" in arrays.names:
            raise UserError(_SEVERAL_KINDS.format(data_file))
        num_vertices = int(arrays.read("num_nodes_list").sum())
        require_vertices(num_vertices, data_file)
        features = arrays.read("node_feat", narrow=True) if "node_feat" in arrays.names else None
        sources, targets = edge_ends(arrays.read("edge_index", narrow=True), data_file)
    return RawGraph(sources, targets, features, np.full(num_vertices, np.nan), None)


def _by_its_rules(raw: RawGraph, raw_file: Path) -> RawGraph:
    """OGB keeps a dataset's rules in its package, not in its files, so they go by the name."""
    if (name := published_name(raw_file.parents[1])) is None:
        return raw
    return replace(raw, benchmark=name, is_undirected=CATALOG[name].is_undirected)


def _held_out(path: Path) -> dict[str, NDArray[Any]]:
    """Return a split's pairs, and either negatives that they share or each pair's candidates."""
    content = read_torch_file(path)
    with reading(path):
        if "edge" in content:
            pairs = np.stack(edge_ends(content["edge"], path, by_row=True))
            negatives = np.stack(edge_ends(content["edge_neg"], path, by_row=True))
            return {"pairs": pairs, "negatives": negatives}
        pairs = np.stack([content["source_node"], content["target_node"]])
        return {
            "pairs": pairs,
            "candidates": content["target_node_neg"].reshape(pairs.shape[1], -1),
        }


def read_binary_ogb(files: list[Path]) -> RawGraph:
    data_file, label_file, *split_files = files
    with open_npz(label_file) as arrays:
        labels = arrays.read("node_label")
        split = read_split(split_files, len(labels))
    with open_npz(data_file) as arrays:
        # The largest array is read first, so that a lack of memory shows at once.
        features = arrays.read("node_feat", narrow=True) if "node_feat" in arrays.names else None
        sources, targets = edge_ends(arrays.read("edge_index", narrow=True), data_file)
        raw = _by_its_rules(RawGraph(sources, targets, features, labels, split), data_file)
        if features is None and "edge_feat" in arrays.names:
            return _with_edge_means(raw, arrays.read("edge_feat", narrow=True))
    return raw


def _with_edge_means(raw: RawGraph, of_edges: NDArray[Any]) -> RawGraph:
    """Give each vertex the mean of its in- and out-edges' features, as OGB does for proteins."""
    columns = of_edges.reshape(len(of_edges), -1).T
    sums, counts = np.zeros((len(raw.labels), len(columns))), np.zeros(len(raw.labels), np.int64)
    for block in blocks(len(of_edges)):
        for ends in (raw.sources[block], raw.targets[block]):
            np.add.at(counts, ends, 1)
            for total, column in zip(sums.T, columns, strict=True):
                np.add.at(total, ends, column[block].astype(np.float64))
    means = sums / np.maximum(counts, 1)[:, None]
    return replace(raw, features=means.astype(np.float32), notes=(MEANS_NOTE,))


def read_split(files: list[Path], num_vertices: int) -> Any:
    if not files:
        return None
    return split_from_ids(num_vertices, [read_list(file) for file in files], files[0].parent)


def read_list(path: Path) -> NDArray[np.int64]:
    return np.concatenate([np.empty((0, 1), np.int64), *_blocks(path, np.int64, 1)])[:, 0]


def read_table(
    path: Path, dtype: Any, rows: int, columns: int | None = None, ids_below: int | None = None
) -> NDArray[Any]:
    table, done = np.empty((0, columns or 0), dtype), 0
    with reading(path), np.errstate(over="ignore"):
        for block in _blocks(path, np.float64 if ids_below is None else np.int64, columns):
            if done == 0:
                require_room(rows * block.shape[1] * table.itemsize, path)
                table = large_array((rows, block.shape[1]), dtype)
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
    from runners.datasets.tables.cells import delimited  # Imports pyarrow, which is slow.

    for block in delimited.number_blocks(path, dtype):
        if columns not in (None, block.shape[1]):
            raise UserError(
                f"{path} has {block.shape[1]} columns, not {columns}. Download it again."
            )
        yield block
