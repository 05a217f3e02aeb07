"""Reads npz files: gnn-benchmark's (Shchur et al., 2018), named arrays, scipy's, and Reddit's."""

from dataclasses import replace
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import TIME_WORDS, Chosen
from runners.datasets.base.npy import CSR_PARTS, open_npz
from runners.datasets.base.raw import TEST, RawGraph
from runners.datasets.readers.arrays import (
    EDGES,
    FEATURES,
    SPLITS,
    NamedArrays,
    edge_ends,
    refuse_unread_split,
)
from runners.datasets.readers.edge_labels import with_edge_labels
from runners.datasets.tables.files import at_most_one

_HINT = "An npz graph has edge_index, or else adj_*, labels, and attr_* or attr_matrix. "


def find_npz(path: Path) -> list[Path] | None:
    if path.is_file():
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK" and path.suffix not in (".zip", ".xlsx", ".pt")
        return [path] if is_archive or path.suffix == ".npz" else None
    files = sorted(path.glob("[!.]*.npz")) or sorted(path.glob("raw/[!.]*.npz"))
    return at_most_one(files, path)


def read_npz(files: list[Path]) -> RawGraph:
    """Read gnn-benchmark's format, which has neither weights nor a split."""
    with open_npz(files[0]) as arrays:
        dense = "attr_matrix" in arrays.names
        needed = [f"adj_{part}" for part in CSR_PARTS] + ["labels"]
        needed += [] if dense else [f"attr_{part}" for part in CSR_PARTS]
        arrays.require(*needed, hint=_HINT)
        edges = arrays.csr("adj_").tocoo()
        features = arrays.read("attr_matrix") if dense else arrays.csr("attr_")
        return RawGraph(edges.row, edges.col, features, arrays.read("labels"), None)


def find_named_arrays(path: Path) -> list[Path] | None:
    if files := find_npz(path):
        with open_npz(files[0]) as arrays:
            if arrays.names & {*EDGES, "format", *(name for role in SPLITS for name in role)}:
                return files
    return None


def read_named_arrays(files: list[Path], chosen: Chosen) -> RawGraph:
    with open_npz(files[0]) as arrays:
        named = NamedArrays(arrays.names, arrays.read, arrays.path)
        of_edges = [name for name in arrays.names if name.startswith("edge")]
        weights, warnings = named.weights(chosen.weight, of_edges)
        size = named.first(("num_nodes",))
        if name := next((name for name in EDGES if name in arrays.names), None):
            sources, targets = edge_ends(arrays.read(name, True), arrays.path, name == "edges")
        elif "format" in arrays.names:
            sources, targets, size = arrays.entries()
            warnings = ()
            if chosen.weight is None:
                weights = arrays.read("data")
        else:
            arrays.require(*(f"adj_{part}" for part in CSR_PARTS), hint=_HINT)
            edges = arrays.csr("adj_").tocoo()
            sources, targets, size = edges.row, edges.col, edges.shape[0]
        features = arrays.csr("attr_") if "attr_data" in arrays.names else named.first(FEATURES)
        raw = named.graph(sources, targets, features, weights, None if size is None else int(size))
        raw = replace(raw, warnings=warnings)
        if not chosen.finds_edge_split:
            return raw
        raw = with_edge_labels(raw, named, arrays.path)
        if raw.held_out is None and raw.edge_roles is None and raw.edge_times is None:
            unread = [name for name in arrays.names if "edge" in name or name in TIME_WORDS]
            refuse_unread_split(unread, arrays.path)
        return raw


def find_reddit(path: Path) -> list[Path] | None:
    for folder in (path, path / "raw"):
        files = [folder / "reddit_graph.npz", folder / "reddit_data.npz"]
        if any(file.exists() for file in files):
            return files
    return None


def read_reddit(files: list[Path]) -> RawGraph:
    graph_file, data_file = files
    with open_npz(graph_file) as arrays:
        sources, targets, _ = arrays.entries()
    with open_npz(data_file) as arrays:
        split = arrays.read("node_types")  # Its codes 1, 2 and 3 are our TRAIN, VAL and TEST.
        if split.min() < 0 or split.max() > TEST:
            raise UserError(f"{data_file}: node_types must be 1 (train), 2 (val) or 3 (test).")
        return RawGraph(sources, targets, arrays.read("feature", True), arrays.read("label"), split)
