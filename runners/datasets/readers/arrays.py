"""Builds a graph from arrays with the names that PyG, DGL and OGB give them."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base.errors import UserError, suggest
from runners.datasets.base.columns import SPLIT_WORDS, TIME_WORDS, is_none, listing, words_of
from runners.datasets.base.limits import require_vertices
from runners.datasets.base.raw import NO_LABELS, RawGraph, split_from_ids

EDGES = ("edge_index", "edges")
FEATURES = ("x", "features", "feat", "feature", "node_feat", "attr_matrix")
LABELS = ("y", "labels", "label", "node_label")
WEIGHTS = ("edge_weight", "weights", "weight", "w")
MAY_BE_WEIGHTS = re.compile("attr|feat|weight", re.IGNORECASE)
"""Matches the names of per-edge arrays that may hold weights."""
SPLITS = tuple(
    tuple(f"{word}_{kind}" for word in words for kind in ("mask", "idx", "index"))
    for words in (("train",), ("val", "valid"), ("test",))
)


class NamedArrays:
    """Finds a graph's parts among arrays by their names, reading each only when it is needed."""

    def __init__(self, names: Collection[str], read: Callable[[str], Any], origin: object) -> None:
        self._names, self._read, self._origin = names, read, origin

    def first(self, choices: tuple[str, ...]) -> Any:
        return next((self._read(name) for name in choices if name in self._names), None)

    def weights(self, chosen: str | None, of_edges: Collection[str]) -> tuple[Any, tuple[str, ...]]:
        """Return the weights that `--weight-column` or a usual name picks, and warnings. If there
        are no weights, it warns of arrays among `of_edges` that may hold some."""
        if is_none(chosen):
            return None, ()
        if chosen is not None and chosen not in self._names:
            raise UserError(
                f"{self._origin} has no array {chosen!r}, which --weight-column names. "
                f"{suggest(chosen, [*self._names, 'none'])}"
            )
        weights = self.first(WEIGHTS if chosen is None else (chosen,))
        unused = sorted(filter(MAY_BE_WEIGHTS.search, of_edges))
        if weights is not None or not unused:
            return weights, ()
        return None, (
            f"The edges' {listing(unused)} is not used. If it holds one weight per edge, give "
            f"--weight-column {unused[0]}; if not, --weight-column none.",
        )

    def graph(
        self,
        sources: NDArray[Any],
        targets: NDArray[Any],
        features: Any,
        weights: NDArray[Any] | None = None,
        num_vertices: int | None = None,
    ) -> RawGraph:
        """Return the graph of these edges, with the labels and split found among the arrays."""
        labels = self.first(LABELS)
        if features is not None and features.ndim == 1:
            features = features.reshape(-1, 1)
        if sparse.issparse(features):
            features = sparse.csr_array(features)
        if weights is not None and weights.shape[1:] == (1,):
            weights = weights[:, 0]
        sizes = [part.shape[0] for part in (features, labels) if part is not None and part.ndim]
        if num_vertices is None:
            ends = (int(ends.max(initial=-1)) + 1 for ends in (sources, targets))
            num_vertices = sizes[0] if sizes else max(ends)
        require_vertices(num_vertices, self._origin)
        if sizes and sizes[0] != num_vertices:
            raise UserError(
                f"{self._origin} has {num_vertices} vertices, but features or labels for "
                f"{sizes[0]}. Give one row per vertex."
            )
        notes = []
        if labels is None:
            labels = np.full(num_vertices, np.nan)
            notes.append(f"{NO_LABELS} no array is named {' or '.join(LABELS)}.")
        split = self._split(num_vertices, notes)
        return RawGraph(sources, targets, features, labels, split, weights, notes=tuple(notes))

    def _split(self, num_vertices: int, notes: list[str]) -> Any:
        names = [next((name for name in role if name in self._names), None) for role in SPLITS]
        if not any(names):
            return None
        lists = [self._members(name, num_vertices, notes) for name in names]
        return split_from_ids(num_vertices, lists, self._origin)

    def _members(self, name: str | None, num_vertices: int, notes: list[str]) -> NDArray[Any]:
        if name is None:
            return np.empty(0, dtype=np.int64)
        values: NDArray[Any] = self._read(name)
        if not name.endswith("mask") and values.dtype != bool:
            return values.reshape(-1)
        if values.ndim == 2 and values.shape[1]:
            notes.append(f"{name} holds {values.shape[1]} splits; the first is used.")
            values = values[:, 0]
        if values.shape != (num_vertices,) or not np.isin(values, (0, 1)).all():
            raise UserError(
                f"{self._origin}: {name} must be true or false for each of the {num_vertices} "
                f"vertices. For a list of ids, name it {name.partition('_')[0]}_idx."
            )
        return np.flatnonzero(values)


def refuse_unread_split(of_edges: Collection[str], origin: object) -> None:
    """Refuse arrays of the edges that a random split of links would ignore."""
    if names := [name for name in of_edges if (SPLIT_WORDS | TIME_WORDS) & set(words_of(name))]:
        raise UserError(
            f"{origin}: the edges' {listing(sorted(names))} may say which are held out, which a "
            "random split would ignore. Save the graph as npz, with an edge_time or an edge_split "
            "(1 train, 2 val, 3 test) for each edge; or without those arrays to split at random."
        )


def edge_ends(edges: NDArray[Any], origin: object, by_row: bool = False) -> tuple[Any, Any]:
    """Return sources and targets of a 2 × E or E × 2 array. `by_row` reads 2 × 2 as E × 2."""
    if edges.ndim != 2 or 2 not in edges.shape or (edges.size and edges.dtype.kind not in "iu"):
        raise UserError(
            f"{origin}: the edges must be integers of shape (2, E) or (E, 2); "
            f"found {edges.dtype} of shape {edges.shape}."
        )
    edges = edges if edges.size else edges.astype(np.int32)
    sources, targets = edges.T if edges.shape[0] != 2 or (by_row and edges.size == 4) else edges
    return sources, targets
