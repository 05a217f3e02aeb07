"""Reads the table of edges, turning its ids into the numbers of vertices."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.spilling import GrowingArray, selected
from runners.datasets.base.columns import Chosen, shown
from runners.datasets.base.raw import RawGraph
from runners.datasets.tables.cells.rows import Table
from runners.datasets.tables.edges import layout
from runners.datasets.tables.edges.dangling import Dangling
from runners.datasets.tables.edges.opening import ends_of
from runners.datasets.tables.edges.sides import Vertices, check_one_side, sides_of
from runners.datasets.tables.edges.split import EdgeSplit
from runners.datasets.tables.edges.unused import UnusedColumns
from runners.datasets.tables.edges.weights import THIRD, WeightColumn


@dataclass(frozen=True)
class Edges:
    ends: NDArray[np.int32]
    """The sources, and below them the targets."""
    values: dict[str, NDArray[Any]]
    """The other fields of `RawGraph` that have a value for each edge."""
    added: pa.Array
    """The ids that `--dangling add` makes vertices, after all others."""
    notes: list[str]
    is_undirected: bool = False
    sides: NDArray[np.uint8] | None = None
    end_names: tuple[str, ...] = ()

    def put_into(self, nodes: RawGraph) -> RawGraph:
        fields: dict[str, Any] = {"sources": self.ends[0], "targets": self.ends[1], **self.values}
        fields |= {"is_undirected": self.is_undirected, "sides": self.sides}
        return replace(nodes, **fields, end_names=self.end_names, notes=(*nodes.notes, *self.notes))

    def take(self, kept: Any) -> "Edges":
        """`kept` is a slice, a mask or the edges' numbers."""
        values = {name: _taken(array, kept) for name, array in self.values.items()}
        return replace(self, ends=_taken(self.ends.T, kept).T, values=values)


def _taken(values: NDArray[Any], kept: Any) -> NDArray[Any]:
    is_mask = isinstance(kept, np.ndarray) and kept.dtype == bool
    return selected(values, kept) if is_mask else values[kept]


def read_edges(table: Table, vertices: Vertices, nodes_file: Path, chosen: Chosen) -> Edges:
    """`nodes_file` lists the `vertices`. Without a table of nodes, it is the edges' own file."""
    columns = ends_of(table, chosen)
    has_doubts = not (chosen.source or chosen.target or chosen.is_stored_run)
    are_ends_guessed = has_doubts and not table.has_header
    if are_ends_guessed:
        layout.check_width(table)
    dangling, batches = Dangling(chosen, vertices.ids, table.path, nodes_file), table.read()
    if (first := next(batches, None)) is None:
        return Edges(np.empty((2, 0), np.int32), {}, dangling.added, table.notes)

    split = EdgeSplit(first, chosen, columns)
    weights = WeightColumn(table, chosen, [*columns, *split.columns])
    used = [*columns, *split.columns, *([] if weights.column is None else [weights.column])]
    if not table.has_header:
        table.names = [f"number {column + 1}" for column in range(len(table.names))]
    is_third_named = THIRD in split.columns or (chosen.weight and weights.column == THIRD)
    if are_ends_guessed and len(table.names) > THIRD and not is_third_named:
        layout.check_third_column(first)
    unused = UnusedColumns(first, used, bool(split.columns), chosen)
    if weights.key is not None:
        unused.check_attributes(THIRD)

    pairs = GrowingArray()
    for rows in chain([first], batches):
        cells = [rows.text(column) for column in columns]
        ends = vertices.find(cells)
        dangling.add(rows, cells, ends)
        for collector in (split, unused, weights):
            collector.add(rows)
        pairs.append(ends.T)
    ends = pairs.joined().T
    kept = dangling.settle(ends, len(vertices))
    ids = pa.concat_arrays([vertices.ids.cells, vertices.other_side, dangling.added])

    num_listed = 0 if nodes_file == table.path else len(vertices.ids.cells)
    if are_ends_guessed:
        layout.check_first_row(first, ends, num_listed)
    if not table.has_header and not chosen.is_stored_run:
        layout.check_first_ids(first, columns, ends, num_listed, are_chosen=not has_doubts)
    if has_doubts and table.has_header:
        layout.check_id_columns(table, columns, ends)
    if has_doubts:
        layout.check_edges_left(table, ends)
    if chosen.sides is None and not vertices.other_ids and not chosen.is_stored_run:
        names = [table.names[column] for column in columns]
        check_one_side(table, names, _taken(ends.T, kept).T, ids, chosen)
    values = split.finish()
    if (found := weights.finish()) is not None:
        values["weights"] = found
    is_undirected = unused.finish()

    notes = [_describe(table, columns, weights, split), *table.notes, *dangling.notes]
    end_names = tuple(table.names[column] for column in columns if table.has_header)
    edges = Edges(ends, values, dangling.added, notes, end_names=end_names).take(kept)
    if chosen.sides == 2 or vertices.other_ids:
        edges = replace(edges, sides=sides_of(edges.ends, vertices, len(ids)))
    if is_undirected is not None:
        return _with_undirected(edges, is_undirected[kept])
    return replace(edges, is_undirected=table.hints.is_undirected and not chosen.is_stored_run)


def _with_undirected(edges: Edges, is_undirected: NDArray[np.bool_]) -> Edges:
    """Mark all edges as undirected, or if only some are, add the reverses of those."""
    if is_undirected.all():
        return replace(edges, is_undirected=True)
    num_edges = len(is_undirected)
    both = edges.take(np.concatenate([np.arange(num_edges), np.flatnonzero(is_undirected)]))
    both.ends[:, num_edges:] = both.ends[::-1, num_edges:].copy()
    return both


def _describe(table: Table, ends: tuple[int, int], weights: WeightColumn, split: EdgeSplit) -> str:
    source, target = ends
    of_weights = [] if weights.column is None else [weights.column]
    used = {*ends, *of_weights, *split.columns}
    unused = [column for column, name in enumerate(table.names) if name and column not in used]
    if table.has_header:
        roles = {"source": [source], "target": [target], "weight": of_weights}
        return table.describe(roles | {split.role: split.columns, "not used": unused})
    which = f"columns {source + 1} and {target + 1}" if source or target > 1 else "first columns"
    parts = [f"its {which} are taken as source, target"]
    if weights.column is not None:
        key = f", under {shown(weights.key)}" if weights.key else ""
        parts.append(f"weight is {table.names[weights.column]}{key}")
    parts += [f"{split.role} is {table.names[column]}" for column in split.columns]
    parts += [f"not used: {', '.join(table.names[c] for c in unused[:8])}"] if unused else []
    return f"{table.path.name} has no header, so {'; '.join(parts)}."
