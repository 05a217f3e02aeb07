"""Reads the table of edges, turning its ids into row numbers of the table of nodes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, end_columns, listing, numbered_ends, shown
from runners.datasets.base.limits import require_memory
from runners.datasets.base.raw import RawGraph
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import Table
from runners.datasets.tables.dangling import Dangling
from runners.datasets.tables.edge_split import EdgeSplit
from runners.datasets.tables.weights import Weights

_BYTES_PER_EDGE = 16  # Both ends, twice while their pieces are joined.


@dataclass(frozen=True)
class Edges:
    ends: NDArray[np.int32]
    """The sources, and below them the targets."""
    weights: NDArray[np.float32] | None
    split: dict[str, Any]
    added: pa.Array
    """The ids that `--dangling add` makes vertices, after those of the nodes."""
    notes: list[str]
    warnings: list[str]

    def put_into(self, nodes: RawGraph) -> RawGraph:
        return replace(
            nodes,
            sources=self.ends[0],
            targets=self.ends[1],
            weights=self.weights,
            **self.split,
            notes=(*nodes.notes, *self.notes),
            warnings=(*nodes.warnings, *self.warnings),
        )


def read_edges(table: Table, ids: IdIndex, nodes_file: Path, chosen: Chosen, typed: bool) -> Edges:
    """With `typed`, a column such as `weight:float` holds the weights without being chosen."""
    source, target = ends_of(table, chosen)
    split = EdgeSplit(table, chosen, (source, target))
    is_guess_taken = chosen.weight is None and not table.has_header and split.column == 2
    weights = Weights(table, "none" if is_guess_taken else chosen.weight, (source, target), typed)
    dangling = Dangling(chosen.dangling, ids, table.path, nodes_file)
    if not table.has_header:
        table.names = [f"number {column + 1}" for column in range(len(table.names))]
    pieces, num_edges = [np.empty((2, 0), np.int32)], 0
    for rows in table.read():
        cells = [rows.text(source), rows.text(target)]
        pieces.append(np.stack([ids.rows(column) for column in cells]))
        dangling.add(rows, cells, pieces[-1])
        split.add(rows)
        weights.add(rows)
        num_edges += len(rows)
        require_memory(_BYTES_PER_EDGE * num_edges, table.path)
    values = weights.finish()
    ends = np.concatenate(pieces, axis=1)
    pieces.clear()
    kept = dangling.settle(ends)
    return Edges(
        ends=ends[:, kept],
        weights=None if values is None else values[kept],
        split=split.finish(kept),
        added=dangling.added,
        notes=[_describe(table, source, target, weights, split), *table.notes, *dangling.notes],
        warnings=[*table.warnings, *weights.warnings, *split.warnings, *dangling.warnings],
    )


def _describe(table: Table, source: int, target: int, weights: Weights, split: EdgeSplit) -> str:
    roles = {"source": source, "target": target, "weight": weights.column, split.role: split.column}
    unused = [name for c, name in enumerate(table.names) if name and c not in roles.values()]
    if table.has_header:
        parts = [f"{role} {shown(table.names[c])}" for role, c in roles.items() if c is not None]
        parts += [f"not used {listing(unused)}"] if unused else []
        return f"Columns of {table.path.name}: {'; '.join(parts)}."
    ends = f"columns {source + 1} and {target + 1}" if source or target > 1 else "first columns"
    parts = [f"its {ends} are taken as source, target"]
    if weights.column is not None:
        key = f", under {shown(weights.key)}" if weights.key else ""
        parts.append(f"weight is {table.names[weights.column]}{key}")
    if split.column is not None:
        parts.append(f"{split.role} is {table.names[split.column]}")
    parts += [f"not used: {', '.join(unused[:8])}"] if unused else []
    return f"{table.path.name} has no header, so {'; '.join(parts)}."


def ends_of(table: Table, chosen: Chosen) -> tuple[int, int]:
    """Return the columns of the sources and the targets."""
    names, path = table.names, table.path
    if table.has_header:
        source, target = end_columns(names, chosen, path)
    elif not names:
        raise UserError(
            f"{path} is empty. Write it again; for a graph without edges, keep the header."
        )
    elif len(names) == 1:
        raise UserError(
            f"{path}: its first row, {shown(names[0])}, has one cell, and no header follows. "
            "Give each edge a source and a target, under a header with those words."
        )
    else:
        source, target = numbered_ends(chosen)
    if max(source, target) >= len(names):
        raise UserError(
            f"{path} has {len(names)} columns, so --source-column and --target-column take a "
            f"number from 1 to {len(names)}."
        )
    if source == target:
        raise UserError(
            f"{path}: column {source + 1} would be both source and target. Choose two columns "
            "with --source-column and --target-column."
        )
    return source, target
