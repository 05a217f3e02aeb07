"""Saves a graph that a Python program holds as an npz file that `--dataset` reads.

Objects are recognised by their attributes, so none of torch, PyG and DGL is imported for them.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from runners.base import events
from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.base.files import atomic_writer
from runners.datasets.base.npy import CSR_PARTS
from runners.datasets.base.raw import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VAL,
    RawGraph,
    checked,
    is_labelled,
    reading,
)
from runners.datasets.base.tensors import as_array
from runners.datasets.readers import edge_labels
from runners.datasets.readers.arrays import (
    FEATURES,
    LABELS,
    MAY_BE_WEIGHTS,
    SPLITS,
    WEIGHTS,
    NamedArrays,
    edge_ends,
)
from runners.datasets.readers.typed_npz import typed_arrays
from runners.datasets.typed import objects
from runners.datasets.typed.checks import checked_tables
from runners.settings.tasks import NUMBERS

_ORIGIN = "The graph"
_TIMES = ("time", "timestamp", "t")


class SavedGraph:
    """The files of a graph in memory. A `Data` with `edge_attr` or `edge_type` is saved both with
    and without them, since only a run's settings say which it needs."""

    def __init__(self, graph: Any, folder: Path, **given: Any) -> None:
        self._has_types = objects.has_types(graph)
        self._typed: Path | UserError | None = None
        self._plain: tuple[Path, Path] | UserError | None = None
        if self._has_types or objects.has_edge_columns(graph):
            try:
                self._typed = save_typed_graph(graph, folder, **given)
            except UserError as error:
                self._typed = error
        if not self._has_types:
            try:
                self._plain = save_graph(graph, folder, **given)
            except UserError as error:
                self._plain = error
        is_bare = isinstance(self._plain, tuple) and not isinstance(self._typed, Path)
        self.first = self.path(is_bare, has_numbers=False)

    def path(self, is_bare: bool, has_numbers: bool) -> Path:
        """With `is_bare`, the run has no use for the types, features and labels of edges."""
        is_plain = self._typed is None or (is_bare and not self._has_types)
        saved = self._plain if is_plain else self._typed
        if isinstance(saved, UserError):
            raise saved
        assert saved is not None
        return saved if isinstance(saved, Path) else saved[has_numbers]


def save_graph(
    graph: Any,
    folder: Path,
    *,
    features: Any = None,
    labels: Any = None,
    train: Any = None,
    val: Any = None,
    test: Any = None,
    weights: Any = None,
) -> tuple[Path, Path]:
    """Check `graph`, and return an npz file in `folder` that is named by a hash of its content.

    A second file is for regression. It is the same one, unless the labels can be read as classes
    and some are NaN or below -1, which the first stores as -1.

    `graph` is a PyG `Data`, a `DGLGraph`, a square scipy matrix whose entry (i, j) weighs the edge
    from i to j, or an array of edges of shape (2, E) or (E, 2). The other arguments are arrays or
    tensors, and replace those in the graph. `train`, `val` and `test` are boolean masks, or ids.
    """
    with reading("the graph"):
        edges, of_edges, size, values = _parts(graph)
        values = _replaced(values, features, labels, train, val, test)
        named = NamedArrays(values, lambda name: as_array(values[name]), _ORIGIN)
        if weights is None:
            weights = NamedArrays(of_edges, of_edges.get, _ORIGIN).first(WEIGHTS)
        raw = named.graph(*edges, named.first(FEATURES), as_array(weights), size)
        targets = checked(raw, _ORIGIN, NUMBERS)
        more = _possible_weights(of_edges) if weights is None else {}
        more |= _link_arrays(values, of_edges, len(raw.sources), len(raw.labels))
        try:
            classes = checked(raw, _ORIGIN) if is_labelled(targets.labels).any() else targets
        except UserError:
            classes = targets
        path = _saved(_npz_arrays(classes) | more, folder)
        if np.array_equal(classes.labels.ravel(), targets.labels.ravel(), equal_nan=True):
            return path, path
        return path, _saved(_npz_arrays(targets) | more, folder)


def save_typed_graph(graph: Any, folder: Path, **given: Any) -> Path:
    """Do as `save_graph`, for a graph with types, or with features or labels on its edges."""
    with reading("the graph"):
        if objects.has_types(graph):
            if names := [name for name, value in given.items() if value is not None]:
                raise UserError(
                    f"A graph with types takes no `{names[0]}` beside it. Set them on their type, "
                    "as in data['paper'].y."
                )
            raw = objects.typed_graph_of(graph)
        else:
            weights = given.pop("weights", None)
            values = _replaced(graph.to_dict(), **given)
            values |= {} if weights is None else {WEIGHTS[0]: weights}
            raw = objects.edge_columns_of(values, graph.num_nodes)
        checked_tables(raw, _ORIGIN, NUMBERS, directed=False)
        return _saved(typed_arrays(raw), folder)


def _replaced(
    values: dict[str, Any],
    features: Any = None,
    labels: Any = None,
    train: Any = None,
    val: Any = None,
    test: Any = None,
) -> dict[str, Any]:
    """Return the vertices' arrays, with those that are given in place of the graph's own."""
    given = {FEATURES[0]: features, LABELS[0]: labels}
    for names, members in zip(SPLITS, (train, val, test), strict=True):
        if members is not None:
            values = {name: value for name, value in values.items() if name not in names}
            given[names[1]] = members
    return values | {name: value for name, value in given.items() if value is not None}


def _saved(arrays: Arrays, folder: Path) -> Path:
    content = hashlib.sha256()
    for name, array in arrays.items():
        content.update(f"{name} {array.dtype} {array.shape}".encode())
        content.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    path = folder / f"graph-{content.hexdigest()[:20]}.npz"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_writer(path) as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
    return path


def _possible_weights(of_edges: dict[str, Any]) -> Arrays:
    """Return the edge arrays that may be weights, for a run to warn of or to choose from."""
    arrays = {}
    for name in filter(MAY_BE_WEIGHTS.search, of_edges):
        values = as_array(of_edges[name])
        if values.shape[1:] in ((), (1,)) and values.dtype.kind in "biuf":
            arrays[name if name.startswith("edge") else f"edges_{name}"] = values
        elif name != "edge_attr":  # `save_typed_graph` keeps it.
            events.note(f"The graph's {name} is not used, as an edge can only have one weight.")
    return arrays


def _link_arrays(
    values: dict[str, Any], of_edges: dict[str, Any], num_edges: int, num_vertices: int
) -> Arrays:
    """Return what says which pairs link prediction holds out, under the names of `edge_labels`."""
    names = edge_labels.PAIRS, edge_labels.LABELS
    if edge_labels.PAIRS in values:
        return {name: as_array(values[name]) for name in names if name in values}
    if "pos_edge_label_index" in values:  # From RandomLinkSplit with split_labels.
        edges = as_array(values["pos_edge_label_index"])
        pairs = np.c_[edges, as_array(values.get("neg_edge_label_index", edges[:, :0]))]
        is_edge = np.arange(pairs.shape[1]) < edges.shape[1]
        return {edge_labels.PAIRS: pairs, edge_labels.LABELS: is_edge}
    roles = np.zeros(num_edges, np.uint8)
    for role, split_names in zip((TRAIN, VAL, TEST), SPLITS, strict=True):
        masks = [name for name in split_names if name.endswith("mask")]
        for name in of_edges.keys() & {*masks, *(f"edge_{mask}" for mask in masks)}:
            roles[as_array(of_edges[name]).astype(bool)] = role
    if roles.any():
        return {edge_labels.ROLES: roles}
    times = NamedArrays(of_edges, of_edges.get, _ORIGIN).first((edge_labels.TIMES, *_TIMES))
    if times is None and num_edges != num_vertices:  # PyG's `time` is of either, by its length.
        found = (values[name] for name in _TIMES if name in values)
        times = next((array for array in found if np.shape(array) == (num_edges,)), None)
    return {} if times is None else {edge_labels.TIMES: as_array(times)}


def _parts(graph: Any) -> tuple[tuple[Any, Any], dict[str, Any], int | None, dict[str, Any]]:
    """Return the edges' ends, the edge arrays, the number of vertices, and the vertex arrays."""
    if sparse.issparse(graph):
        if graph.ndim != 2 or graph.shape[0] != graph.shape[1]:
            raise UserError(f"An adjacency matrix is square, but this has shape {graph.shape}.")
        entries = graph.tocoo()
        return (entries.row, entries.col), {WEIGHTS[0]: entries.data}, graph.shape[0], {}
    if hasattr(type(graph), "ndata"):
        sources, targets = map(as_array, graph.edges())
        return (sources, targets), dict(graph.edata), graph.num_nodes(), dict(graph.ndata)
    if hasattr(type(graph), "edge_index"):
        values = graph.to_dict()
        if "edge_index" not in values:
            raise UserError("The graph has no edge_index. Pass it without ToSparseTensor.")
        edges = edge_ends(as_array(graph.edge_index), _ORIGIN)
        return edges, _pyg_edge_arrays(graph, values), values.get("num_nodes"), values
    if not hasattr(graph, "shape") and not isinstance(graph, list | tuple):
        raise UserError(
            f"A {type(graph).__name__} is not a graph that Halograph takes. Pass a PyG Data (such "
            "as dataset[0]), a DGLGraph, a scipy matrix, or an array of edges. PyG's "
            "from_networkx converts a graph of networkx, with its weights."
        )
    return edge_ends(as_array(graph), _ORIGIN), {}, None, {}


def _pyg_edge_arrays(graph: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Return the per-edge arrays. `from_networkx`'s `weight` is one if its length fits."""
    arrays = {name: value for name, value in values.items() if name.startswith("edge_")}
    num_edges = graph.edge_index.shape[1]
    for name in WEIGHTS[1:]:
        if tuple(getattr(values.get(name), "shape", ())) in ((num_edges,), (num_edges, 1)):
            is_certain = num_edges != graph.num_nodes
            arrays[name if is_certain else f"edges_{name}"] = values[name]
    return arrays


def _npz_arrays(raw: RawGraph) -> Arrays:
    arrays = {"edge_index": np.stack([raw.sources, raw.targets], dtype=np.int32, casting="unsafe")}
    if raw.labels.dtype.kind != "f" or is_labelled(raw.labels).any():
        arrays["y"] = raw.labels
    if isinstance(raw.features, sparse.csr_array):
        arrays |= {f"attr_{part}": np.asarray(getattr(raw.features, part)) for part in CSR_PARTS}
    elif raw.features is not None:
        arrays["x"] = raw.features.astype(np.float32, copy=False)
    elif "y" not in arrays and arrays["edge_index"].max(initial=-1) + 1 < len(raw.labels):
        arrays["num_nodes"] = np.array(len(raw.labels))  # Nothing else shows the last vertices.
    if raw.weights is not None:
        arrays["edge_weight"] = raw.weights.astype(np.float32, copy=False)
    if raw.split is not None:
        arrays |= {f"{SPLIT_NAMES[role]}_mask": raw.split == role for role in (TRAIN, VAL, TEST)}
    return arrays
