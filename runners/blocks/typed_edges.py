"""A block's edges in a typed graph: their relations, and their features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numba import types
from numpy.typing import NDArray
from torch import Tensor

from runners.base.mapped import release_pages
from runners.base.spilling import large_array
from runners.compiling.jit import IDS, INDPTR, INT, array, compiled, output
from runners.datasets.loaded import View
from runners.formats.schema import Schema
from runners.graph.csr import Ids, Offsets, Positions, as_ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.host import upload
from runners.kernels.relations import RelationMatrix

_Made = TypeVar("_Made")

_BYTES_PER_GROUP = 12  # Its row, and its first entry.


class FeatureMeans(NamedTuple):
    """The mean features of each row's edges in each relation that has features."""

    means: Tensor
    """[groups of one row and relation, the most features of a relation], padded with zeros."""
    matrix: RelationMatrix
    """Adds each group to its row. It numbers only the relations that have features."""


@dataclass(frozen=True)
class TypedEdges:
    """Host arrays with an element per entry of a CSR matrix. Kernels' forms are made on demand."""

    schema: Schema
    indptr: Offsets
    columns: Ids
    num_columns: int
    relations: Ids
    """A row's self-loop counts as relation `len(schema.relations)` plus the row's type."""
    weights: NDArray[Any] | None
    edge_rows: Ids | None
    """Each entry's row in its relation's `edge_features`."""
    edge_features: Sequence[NDArray[np.float32]]
    device: torch.device
    _made: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(
        cls, view: View, row_ids: Ids, adjacency: Adjacency, positions: Positions | None
    ) -> "TypedEdges | None":
        """Return None unless the graph is typed. Each row starts with its self-loop."""
        if view.schema is None:
            return None
        size, device = adjacency.num_columns, adjacency.device
        return cls.of_arrays(view, row_ids, adjacency.arrays, size, positions, device)

    @classmethod
    def of_arrays(
        cls,
        view: View,
        row_ids: Ids,
        arrays: tuple[Offsets, Ids, NDArray[Any] | None],
        num_columns: int,
        positions: Positions | None,
        device: torch.device,
    ) -> "TypedEdges":
        """Do as `of` does, without an `Adjacency`, which would take room on the device."""
        schema, graph = view.schema, view.graph
        assert schema is not None and positions is not None
        indptr, columns, weights = arrays
        relations = large_array(len(positions), np.int32)
        relations[:] = graph.relations_at(positions)
        relations[indptr[:-1]] = len(schema.relations) + schema.type_of(row_ids)
        return cls(
            schema,
            indptr,
            columns,
            num_columns,
            relations,
            weights,
            graph.edge_rows_at(positions) if featured_relations(schema) else None,
            view.edge_features,
            device,
        )

    def rows(self, rows: range, adjacency: Adjacency) -> "TypedEdges":
        """Return the edges of some rows. `adjacency` has their entries, with its own columns."""
        entries = slice(self.indptr[rows.start], self.indptr[rows.stop])
        indptr, columns, weights = adjacency.arrays
        return replace(
            self,
            indptr=indptr,
            columns=columns,
            num_columns=adjacency.num_columns,
            relations=self.relations[entries],
            weights=weights,
            edge_rows=None if self.edge_rows is None else self.edge_rows[entries],
            device=adjacency.device,
        )

    def matrix(self, is_mean: bool, dtype: torch.dtype) -> RelationMatrix:
        """Return the weighted edges. With `is_mean`, each row's add up to 1 in each relation."""

        def make() -> RelationMatrix:
            values = self.shares(dtype) if is_mean else self.weights
            return RelationMatrix(
                self.indptr, self.columns, self.relations, self.num_columns, self.device, values
            )

        return self._once((is_mean, dtype), make)

    def shares(self, dtype: torch.dtype) -> NDArray[Any]:
        """Return each entry's share of the weight of its row's entries of the same relation."""
        return relation_shares(self.indptr, self.relations, self.weights, dtype)

    def feature_means(self, dtype: torch.dtype) -> FeatureMeans:
        return self._once(("features", dtype), lambda: self._feature_means(dtype))

    @cached_property
    def edge_type(self) -> Tensor:
        """Each entry's relation, where the self-loops of all types are one more."""
        relations = np.minimum(self.relations, len(self.schema.relations))
        return upload(relations.astype(np.int64), self.device)

    @cached_property
    def edge_attr(self) -> Tensor | None:
        """Each entry's features, if any relation has some."""
        every = range(len(self.schema.relations))
        rows = padded_features(self.edge_features, every, self.relations, self.edge_rows)
        return None if rows is None else upload(rows, self.device)

    @cached_property
    def messages(self) -> tuple["TypedEdges", Adjacency]:
        """The distinct messages as rows of one entry each, and which of them each row reads.

        Edges of one relation from one vertex send the same message, unless they have features.
        The first messages are those of the self-loops, in the rows' order.
        """
        loops, num_entries = self.indptr[:-1], len(self.columns)
        keys = self.relations.astype(np.int64) * self.num_columns + self.columns + num_entries
        alone = np.flatnonzero(np.isin(self.relations, featured_relations(self.schema)))
        keys[alone], keys[loops] = alone, loops - num_entries
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        messages = replace(
            self,
            indptr=np.arange(len(firsts) + 1),
            columns=self.columns[firsts],
            relations=self.relations[firsts],
            weights=None,
            edge_rows=None if self.edge_rows is None else self.edge_rows[firsts],
        )
        return messages, Adjacency(self.indptr, as_ids(numbers), len(firsts), self.device)

    def _feature_means(self, dtype: torch.dtype) -> FeatureMeans:
        assert self.edge_rows is not None
        featured, shares = featured_relations(self.schema), self.shares(torch.float64)
        width = max(self.edge_features[relation].shape[1] for relation in featured)
        rows_of_groups, means = [], []
        for relation in featured:
            entries = np.flatnonzero(self.relations == relation)
            counts = np.diff(np.searchsorted(entries, self.indptr))
            rows = np.flatnonzero(counts)
            groups = as_ids(np.repeat(np.arange(len(rows)), counts[rows]))
            totals, table = np.zeros((len(rows), width)), self.edge_features[relation]
            _add_features(table, self.edge_rows[entries], shares[entries], groups, totals)
            rows_of_groups.append(rows)
            means.append(torch.from_numpy(totals).to(dtype))
        rows = np.concatenate(rows_of_groups)
        order = as_ids(np.argsort(rows, kind="stable"))
        numbers = np.repeat(np.arange(len(featured)), list(map(len, means)))[order]
        indptr = np.append(0, np.bincount(rows, minlength=len(self.indptr) - 1).cumsum())
        matrix = RelationMatrix(indptr, order, numbers, len(rows), self.device)
        return FeatureMeans(upload(torch.cat(means), self.device), matrix)

    def _once(self, key: Any, make: Callable[[], _Made]) -> _Made:
        if key not in self._made:
            self._made[key] = make()
        made: _Made = self._made[key]
        return made


def featured_relations(schema: Schema) -> list[int]:
    return [number for number, relation in enumerate(schema.relations) if relation.num_features]


def padded_features(
    tables: Sequence[NDArray[np.float32]],
    listed: range,
    relations: NDArray[Any],
    edge_rows: Ids | None,
) -> NDArray[np.float32] | None:
    """Return a row per edge, padded with zeros to the widest `listed` table; None if that is 0."""
    width = max((tables[relation].shape[1] for relation in listed), default=0)
    if not width:
        return None
    rows = np.zeros((len(relations), width), np.float32)
    for relation in listed:
        if edge_rows is not None and (table := tables[relation]).size:
            places = np.flatnonzero(relations == relation)
            rows[places, : table.shape[1]] = table[edge_rows[places]]
            release_pages(table)
    return rows


def typed_bytes_per_edge(view: View, itemsize: int, has_backward: bool) -> float:
    """Return about what an entry of a block takes beyond its `Adjacency`.

    That is its relation and its share; and in each direction, a sorted copy and its part of the
    groups of one row and relation.
    """
    schema, graph = view.schema, view.graph
    if schema is None:
        return 0
    num_groups = [
        min(schema.types[relation.target].num_vertices, relation.num_edges)
        for relation in schema.relations
    ]
    featured = featured_relations(schema)
    width = max((schema.relations[number].num_features for number in featured), default=0)
    of_groups = _BYTES_PER_GROUP * (graph.num_vertices + sum(num_groups))
    of_groups += (width * itemsize + 3 * _BYTES_PER_GROUP) * sum(num_groups[n] for n in featured)
    of_entry, num_directions = 4 + max(itemsize, 4), 1 + has_backward
    of_direction = of_entry + of_groups / (graph.num_vertices + graph.num_edges)
    return of_entry + 4 * bool(featured) + num_directions * of_direction


def relation_shares(
    indptr: Offsets, relations: NDArray[Any], weights: NDArray[Any] | None, dtype: torch.dtype
) -> NDArray[Any]:
    """Return each entry's weight over that of all entries of its row and relation."""
    shares = np.empty(len(relations), np.float64 if dtype == torch.float64 else np.float32)
    shares[:] = 1 if weights is None else weights
    _normalise(indptr, as_ids(relations), int(relations.max(initial=0)) + 1, shares)
    return shares


@compiled(*((INDPTR, IDS, INT, output(real)) for real in (types.float32, types.float64)))
def _normalise(indptr: Offsets, relations: Ids, num_relations: int, shares: NDArray[Any]) -> None:
    totals = np.zeros(num_relations)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            totals[relations[entry]] += shares[entry]
        for entry in range(indptr[row], indptr[row + 1]):
            if totals[relations[entry]] != 0:
                shares[entry] /= totals[relations[entry]]
        for entry in range(indptr[row], indptr[row + 1]):
            totals[relations[entry]] = 0


@compiled((array(types.float32, 2), IDS, array(types.float64), IDS, output(types.float64, 2)))
def _add_features(
    table: NDArray[np.float32],
    edge_rows: Ids,
    shares: NDArray[np.float64],
    groups: Ids,
    totals: NDArray[np.float64],
) -> None:
    for entry, group in enumerate(groups):
        for column in range(table.shape[1]):
            totals[group, column] += shares[entry] * table[edge_rows[entry], column]
