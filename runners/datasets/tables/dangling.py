"""Settles the edges whose source or target is not among the nodes, as `--dangling` says."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import listing, shown
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import Rows, first_true, joined

IF_HEADER = (
    "If this line is a header, call the columns `source` and `target`, or name them with "
    "--source-column and --target-column."
)
_SETTLE = "Add it there, or give --dangling drop or --dangling add."
GAPS = ("", "\\N", "NULL", "null", "NA", "NaN", "nan")  # Unless they are ids, they name no vertex.


class Dangling:
    """Collects unknown ids: `add` every batch of edges, then `settle` them all."""

    def __init__(self, choice: str | None, ids: IdIndex, path: Path, nodes_file: Path) -> None:
        self._choice, self._ids, self._path, self._nodes_file = choice, ids, path, nodes_file
        self._unknown: tuple[list[pa.Array], list[pa.Array]] = ([], [])
        self.added = pa.array([], pa.large_string())
        """The ids of the new vertices, which follow those of the nodes."""
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def add(self, rows: Rows, cells: list[pa.Array], ends: NDArray[np.int32]) -> None:
        """`cells` are the sources and the targets, and `ends` their rows: -1 if unknown."""
        is_unknown, is_first = ends < 0, not rows.table.has_header and not self._unknown[0]
        if self._choice is None and (row := first_true(is_unknown.any(axis=0))) is not None:
            pair = [column[row].as_py() for column in cells]
            raise rows.error(row, self._explain(pair, may_be_header=is_first and row == 0))
        if is_first and is_unknown[:, 0].all():
            self.warnings.append(
                f"{self._path.name}: {rows.place(0)} has no known id, but is taken as an edge. "
                + IF_HEADER
            )
        for pieces, column, flags in zip(self._unknown, cells, is_unknown, strict=True):
            pieces.append(column.filter(flags).cast(pa.string()))

    def settle(self, ends: NDArray[np.int32]) -> NDArray[np.bool_] | slice:
        """Put the numbers of new vertices into all edges' `ends`, and return the edges to keep."""
        is_unknown = ends < 0
        if not is_unknown.any():
            return slice(None)
        cells = joined([*self._unknown[0], *self._unknown[1]])
        distinct = compute.unique(cells)
        examples = listing(distinct[:3].to_pylist())
        num_edges, num_dangling = ends.shape[1], int(is_unknown.any(axis=0).sum())
        if self._choice == "add":
            names = distinct.filter(compute.invert(compute.is_in(distinct, pa.array(GAPS))))
            self.added = names.sort()  # So that the order of the edges does not matter.
            found = compute.index_in(cells, self.added).fill_null(-1).to_numpy()
            ends[is_unknown] = np.where(found < 0, -1, found + len(self._ids.cells))
            self.notes.append(f"Unknown ids added as unlabelled vertices: {len(self.added):,}.")
        kept: NDArray[np.bool_] = (ends[0] >= 0) & (ends[1] >= 0)
        lacking = f"ids that {self._nodes_file.name} lacks, such as {examples}"
        check = "Check --id-column, --source-column and --target-column."
        if is_unknown.all() or not kept.any():
            raise UserError(f"{self._path}: every edge has {lacking}. {check}")
        if num_dropped := num_edges - int(kept.sum()):
            cause = "a gap at one end" if self._choice == "add" else lacking
            self.notes.append(f"Edges dropped for {cause}: {num_dropped:,} of {num_edges:,}.")
        if self._choice == "drop" and num_dangling > num_edges / 2:
            self.warnings.append(f"Most edges were dropped, as they have {lacking}. {check}")
        twins = ((own, _similar_id(own, self._ids.cells)) for own in distinct[:3].to_pylist())
        if pair := next((pair for pair in twins if pair[0] and pair[1]), None):
            self.warnings.append(
                f"{self._path.name} has the unknown id {shown(pair[0])}, and "
                f"{self._nodes_file.name} has {shown(pair[1] or '')}. Ids are text, so they count "
                "as different. If they are the same, write them alike."
            )
        return kept

    def _explain(self, ends: list[str], may_be_header: bool) -> str:
        """Return the cause and the fix for an edge whose source or target is unknown."""
        ids = self._ids
        role, cell = ("target", ends[1]) if ends[0] in ids else ("source", ends[0])
        if not cell:
            cause = f"the {role} is empty. Fill it in, or give --dangling drop."
            return f"{cause} {IF_HEADER}" if may_be_header else cause
        if may_be_header and not any(end in ids for end in ends):
            fix = f"{IF_HEADER} If it is an edge, see --dangling."
        elif cell.startswith("#") and not ids.hashtags:
            fix = "Add it there, under a header that does not start with #, or see --dangling."
        elif similar := _similar_id(cell, ids.cells):
            fix = (
                f"Did you mean {shown(similar)}? Ids are text, and must match exactly. If it is "
                "another vertex, see --dangling."
            )
        else:
            fix = _SETTLE
        return f"the {role} {shown(cell)} is not an id in {self._nodes_file.name}. {fix}"


def _similar_id(cell: str, ids: pa.Array) -> str | None:
    """Return an id that differs only as spreadsheets change them: in case, leading zeros or .0."""

    def normalised(text: pa.Array) -> pa.Array:
        return compute.replace_substring_regex(compute.utf8_lower(text), r"^0+|\.0+$", "")

    wanted = normalised(pa.array([cell], pa.large_string()))[0]
    index = compute.index(normalised(ids), wanted).as_py()
    return None if index < 0 else str(ids[index].as_py())
