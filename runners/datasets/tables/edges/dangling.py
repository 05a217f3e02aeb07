"""Settles the edges whose source or target is not among the nodes, as `--dangling` says."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import by_blocks
from runners.datasets.base.columns import Chosen, WrongIdsError, listing, shown
from runners.datasets.tables.cells.id_index import IdIndex, as_integers
from runners.datasets.tables.cells.rows import RowBatch, first_true, joined

IF_HEADER = (
    "If this line is a header, call the columns `source` and `target`, or name them with "
    "--source-column and --target-column."
)
_SETTLE = (
    "Add it there, or give --dangling drop or --dangling add. If that column holds another kind of "
    "thing than the nodes, give --sides 2. If the nodes' ids are in another column, --id-column."
)
# Unless they are ids among the nodes, these name no vertex.
_GAPS_OF_STORED_RUNS = ("", "\\N", "NULL", "null", "NA", "NaN", "nan")
_GAPS: tuple[str, ...] = (*_GAPS_OF_STORED_RUNS, "N/A", "n/a", "<NA>", "None", "-", "?", "inf")
_GAPS += ("#N/A", "#DIV/0!", "#NAME?", "#REF!", "#VALUE!")


class Dangling:
    """Collects unknown ids: `add` every batch of edges, then `settle` them all.

    `ids` are those of `nodes_file`, which is `path` itself for a table of edges alone.
    """

    def __init__(self, chosen: Chosen, ids: IdIndex, path: Path, nodes_file: Path) -> None:
        self._chosen, self._ids, self._path, self._nodes_file = chosen, ids, path, nodes_file
        self._unknown: tuple[list[pa.Array], list[pa.Array]] = ([], [])
        self.added = pa.array([], pa.large_string())
        """The ids of the new vertices, which follow all others."""
        self.notes: list[str] = []

    def add(self, rows: RowBatch, cells: list[pa.Array], ends: NDArray[np.int32]) -> None:
        """`cells` are the sources and the targets, and `ends` their rows: -1 if unknown."""
        is_unknown = ends < 0
        is_first = not rows.table.has_header and not self._unknown[0]
        row = first_true(is_unknown.any(axis=0))
        if self._chosen.dangling is None and row is not None:
            end = int(ends[0, row] >= 0)
            may_be_header = is_first and row == 0 and bool(is_unknown[:, 0].all())
            role = ("source", "target")[end]
            cause = self._explain(role, cells[end][row].as_py(), may_be_header)
            raise WrongIdsError(str(rows.error(row, cause)))
        for pieces, column, flags in zip(self._unknown, cells, is_unknown, strict=True):
            pieces.append(column.filter(flags).cast(pa.string()))

    def settle(self, ends: NDArray[np.int32], num_vertices: int) -> NDArray[np.bool_] | slice:
        """Put the numbers of new vertices into all edges' `ends`, and return the edges to keep."""
        chosen = self._chosen
        if ends.min(initial=0) >= 0:
            return slice(None)
        is_unknown = by_blocks(lambda pairs: pairs < 0, ends.T).T
        cells = joined([*self._unknown[0], *self._unknown[1]])
        cells = cells if chosen.is_stored_run else as_integers(cells)
        distinct = compute.unique(cells)
        names = without_gaps(distinct, chosen.is_stored_run)
        if chosen.dangling == "add":
            self.added = names.sort()  # So that the order of the edges does not matter.
            found = compute.index_in(cells, self.added).fill_null(-1).to_numpy()
            ends[is_unknown] = np.where(found < 0, -1, found + num_vertices)
            self.notes.append(f"Unknown ids added as unlabelled vertices: {len(self.added):,}.")
        kept = by_blocks(lambda sources, targets: (sources >= 0) & (targets >= 0), *ends)
        lacking = (
            f"ids that {self._nodes_file.name} lacks, such as {listing(distinct[:3].to_pylist())}"
        )
        if is_unknown.all() or not kept.any():
            raise UserError(
                f"{self._path}: every edge has {lacking}. Check --id-column, --source-column and "
                "--target-column."
            )
        if num_dropped := len(kept) - int(kept.sum()):
            cause = lacking if len(names) > len(self.added) else "a gap at one end"
            self.notes.append(f"Edges dropped for {cause}: {num_dropped:,} of {len(kept):,}.")
        if not chosen.is_stored_run:
            check_spelling(names, self._ids.cells, self._path, self._nodes_file)
        return kept

    def _explain(self, role: str, cell: str, may_be_header: bool) -> str:
        """Return the cause and the fix for an edge whose source or target is unknown."""
        ids = self._ids
        if not cell:
            cause = f"the {role} is empty. Fill it in, or give --dangling drop."
            return f"{cause} {IF_HEADER}" if may_be_header else cause
        if cell in _GAPS and self._path == self._nodes_file:
            return (
                f"the {role} {shown(cell)} could be a gap or an id. Give --dangling drop to leave "
                "out such edges, or --dangling add to make it a vertex."
            )
        if may_be_header:
            fix = f"{IF_HEADER} If it is an edge, see --dangling."
        elif cell.startswith("#") and not ids.hashtags:
            fix = "Add it there, under a header that does not start with #, or see --dangling."
        elif similar := similar_id(cell, ids.cells):
            fix = (
                f"Did you mean {shown(similar)}? Ids are text, and must match exactly. If it is "
                "another vertex, see --dangling."
            )
        else:
            fix = _SETTLE
        return f"the {role} {shown(cell)} is not an id in {self._nodes_file.name}. {fix}"


def check_spelling(unknown: pa.Array, known: pa.Array, path: Path, nodes_file: Path) -> None:
    """Refuse unknown ids of which most are known ones, as a spreadsheet changes them."""
    is_similar = compute.is_in(_normalised(unknown), _normalised(known))
    if is_similar.true_count > len(unknown) / 2:
        cell = unknown.filter(is_similar)[0].as_py()
        raise UserError(
            f"{path} has the unknown id {shown(cell)}, and {nodes_file.name} has "
            f"{shown(similar_id(cell, known) or '')}. If they are one vertex, write them alike. If "
            "not, give each a row among the nodes."
        )


def without_gaps(ids: pa.Array, is_stored_run: bool = False) -> pa.Array:
    gaps = pa.array(_GAPS_OF_STORED_RUNS if is_stored_run else _GAPS)
    return ids.filter(compute.invert(compute.is_in(ids, gaps)))


def similar_id(cell: str, ids: pa.Array) -> str | None:
    wanted = _normalised(pa.array([cell], pa.large_string()))[0]
    index = compute.index(_normalised(ids), wanted).as_py()
    return None if index < 0 else str(ids[index].as_py())


def _normalised(ids: pa.Array) -> pa.Array:
    """Leave out what spreadsheets change in ids: their case, and leading zeros."""
    return compute.replace_substring_regex(compute.utf8_lower(ids), r"^0+", "")
