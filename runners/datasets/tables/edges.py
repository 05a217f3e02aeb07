"""The table of edges, with its ids turned into row numbers of the table of nodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.datasets.limits import require_memory
from runners.datasets.tables.columns import SOURCE, TARGET, WEIGHT, listing, shown, usual_column
from runners.datasets.tables.numbers import NUMBER, Numbers
from runners.datasets.tables.rows import Rows, Table, first_true, joined
from runners.errors import UserError

_BYTES_PER_EDGE = 16  # Both ends, twice while their pieces are joined.


@dataclass(frozen=True)
class Edges:
    sources: NDArray[np.int32]
    targets: NDArray[np.int32]
    weights: NDArray[np.float32] | None
    notes: list[str]


def read_edges(table: Table, ids: pa.Array, nodes_file: Path) -> Edges:
    source, target, weight = _columns(table)
    numbers, lookup = Numbers(table), _Lookup(ids, nodes_file, table)
    ends, weights, num_edges = [np.empty((2, 0), dtype=np.int32)], [], 0
    for group in _groups(table.read(), len(ids)):
        ends.append(lookup.ends(group, source, target))
        for rows in group if weight is not None else []:
            assert weight is not None
            weights.append(numbers.read(rows, [weight], ", or remove the column")[:, 0])
            if (row := first_true(weights[-1] < 0)) is not None:
                raise rows.error(
                    row, f"the weight {weights[-1][row]:g} is negative. Use 0 or more."
                )
        num_edges += ends[-1].shape[1]
        require_memory(_BYTES_PER_EDGE * num_edges, table.path)
    numbers.finish()
    sources, targets = np.concatenate(ends, axis=1)
    roles = {"source": source, "target": target, "weight": weight}
    if table.has_header:
        parts = [f"{role} {shown(table.names[c])}" for role, c in roles.items() if c is not None]
        unused = [name for c, name in enumerate(table.names) if name and c not in roles.values()]
        parts += [f"not used {listing(unused)}"] if unused else []
        note = f"Columns of {table.path.name}: {'; '.join(parts)}."
    else:
        taken = ", ".join(role for role, column in roles.items() if column is not None)
        note = f"{table.path.name} has no header, so its first columns are taken as {taken}."
    return Edges(sources, targets, np.concatenate(weights) if weights else None, [note])


def _columns(table: Table) -> tuple[int, int, int | None]:
    names, path = table.names, table.path
    if not table.has_header:
        if not names:
            raise UserError(
                f"{path} is empty. Write it again; for a graph without edges, keep the header."
            )
        if len(names) == 1:
            raise UserError(
                f"{path}: its first row, {shown(names[0])}, has one cell, and no header follows. "
                "Give each edge a source and a target, under a header with those words."
            )
        has_weight = len(names) > 2 and re.match(NUMBER, names[2])
        table.names = ["source", "target", "weight", *names[3:]][: len(names)]
        return 0, 1, 2 if has_weight else None
    source, target = (usual_column(names, role, path) for role in (SOURCE, TARGET))
    if source is None or target is None:
        raise UserError(
            f"{path} has the columns {listing(names)}. Call two of them `source` and `target`."
        )
    return source, target, usual_column(names, WEIGHT, path)


def _groups(blocks: Iterator[Rows], num_vertices: int) -> Iterator[list[Rows]]:
    """Each lookup hashes all ids anew, so for linear time it serves more edges than that."""
    group: list[Rows] = []
    for rows in blocks:
        group.append(rows)
        if sum(map(len, group)) >= 2 * num_vertices:
            yield group
            group = []
    if group:
        yield group


class _Lookup:
    def __init__(self, ids: pa.Array, nodes_file: Path, table: Table) -> None:
        self._ids, self._nodes_file = ids, nodes_file
        self._may_be_header = not table.has_header

    def ends(self, group: list[Rows], source: int, target: int) -> NDArray[np.int32]:
        cells = joined([rows.text(column) for column in (source, target) for rows in group])
        found: NDArray[np.int32] = compute.index_in(cells, self._ids).fill_null(-1).to_numpy()
        found = found.reshape(2, -1)
        if found.min(initial=0) < 0:
            raise self._refusal(group, cells, found)
        self._may_be_header = False
        return found

    def _refusal(self, group: list[Rows], cells: pa.Array, found: NDArray[Any]) -> UserError:
        row = int((found < 0).any(axis=0).argmax())
        end = int(found[0, row] >= 0)
        cell, role = cells[end * found.shape[1] + row].as_py(), ("source", "target")[end]
        cause = f"the {role} {shown(cell)} is not an id in {self._nodes_file.name}. "
        if not cell:
            cause = f"the {role} is empty. Fill it in, or delete the row."
        elif self._may_be_header and row == 0 and (found[:, 0] < 0).all():
            cause += "If this line is a header, call the columns `source` and `target`."
        elif alike := self._alike(cell):
            cause += f"Did you mean {shown(alike)}? Ids are text, and must match exactly."
        else:
            cause += "Add it there, or delete the edge."
        for rows in group[:-1]:
            if row < len(rows):
                return rows.error(row, cause)
            row -= len(rows)
        return group[-1].error(row, cause)

    def _alike(self, cell: str) -> str | None:
        """An id that differs only as spreadsheets change them: in case, leading zeros or .0."""

        def loosely(text: pa.Array) -> pa.Array:
            return compute.replace_substring_regex(compute.utf8_lower(text), r"^0+|\.0+$", "")

        wanted = loosely(pa.array([cell], pa.large_string()))[0]
        index = compute.index(loosely(self._ids), wanted).as_py()
        return None if index < 0 else str(self._ids[index].as_py())
