"""Tells whether the sources and the targets are one kind of thing, and keeps two kinds apart."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import blocks, count_by_blocks
from runners.datasets.base.columns import (
    Chosen,
    kind_of,
    listing,
    plain,
    shown,
)
from runners.datasets.base.raw import NEITHER_SIDE, SOURCE_SIDE, TARGET_SIDE
from runners.datasets.tables.cells.id_index import INTEGER, IdIndex, are_rounded, as_integers
from runners.datasets.tables.cells.rows import Table, first_true, joined, matches
from runners.datasets.tables.edges.dangling import without_gaps
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.graph.csr import CsrGraph, Ids
from runners.settings.tasks import EDGES

_NO_IDS = pa.array([], pa.large_string())
_MIN_NUMBERED, _MIN_DENSITY, _MIN_RATIO = 20, 0.9, 1.2
_PENDING_PER_ID = 4  # Batches repeat ids, so their lists are merged whenever they are this long.
_ASK = (
    "Give --sides 2 if they are two kinds of thing with ids of their own, such as users and items, "
    "or --sides 1 if an id means the same vertex in both."
)


@dataclass(frozen=True)
class Vertices:
    """Finds the vertex of a source's id, and that of a target's."""

    ids: IdIndex
    """All ids, or if the sides have ids of their own, those of one side."""
    other_ids: IdIndex | None = None
    """The other side's. Its vertices follow those of `ids`."""
    other_end: int = 1
    """Whether `other_ids` are the sources' (0) or the targets' (1)."""
    order: Ids | None = None
    """The number of each vertex, if it is not its place among those ids."""

    @classmethod
    def of_graph(cls, ids: pa.Array, sides: NDArray[np.uint8] | None) -> "Vertices":
        if sides is None or len(compute.unique(ids)) == len(ids):
            return cls(IdIndex(ids))
        members = [np.flatnonzero(sides != TARGET_SIDE), np.flatnonzero(sides == TARGET_SIDE)]
        order = np.concatenate(members).astype(np.int32)
        return cls(IdIndex(ids.take(members[0])), IdIndex(ids.take(members[1])), order=order)

    @property
    def other_side(self) -> pa.Array:
        return self.other_ids.cells if self.other_ids else _NO_IDS

    def __len__(self) -> int:
        return len(self.ids.cells) + len(self.other_side)

    def find(self, cells: list[pa.Array]) -> NDArray[np.int32]:
        """Return the vertices of the sources, and below them the targets'; -1 for an unknown id."""
        ends = np.empty((2, len(cells[0])), np.int32)
        for end, column in enumerate(cells):
            if self.other_ids and end == self.other_end:
                rows = self.other_ids.rows(column)
                ends[end] = np.where(rows < 0, -1, rows + len(self.ids.cells))
            else:
                ends[end] = self.ids.rows(column)
        return ends if self.order is None else np.where(ends < 0, -1, self.order[ends])


def wants_two_sides(table: Table, chosen: Chosen) -> bool:
    return chosen.sides == 2 or (table.hints.has_two_sides and chosen.sides is None)


def distinct_ids(table: Table, chosen: Chosen) -> list[pa.Array]:
    """Read `table` for the ids of its sources, and those of its targets, with any gaps."""
    ends = ends_of(table, chosen)
    distinct = [_NO_IDS, _NO_IDS]
    pending: tuple[list[pa.Array], list[pa.Array]] = ([], [])

    def merge(end: int) -> None:
        distinct[end] = compute.unique(pa.concat_arrays([distinct[end], joined(pending[end])]))
        pending[end].clear()

    for rows in table.read():
        for end, column in enumerate(ends):
            pending[end].append(compute.unique(rows.text(column)))
            if sum(map(len, pending[end])) > _PENDING_PER_ID * len(distinct[end]):
                merge(end)
    merge(0)
    merge(1)
    return distinct if chosen.is_stored_run else [unfloated(ids, table.path) for ids in distinct]


def unfloated(ids: pa.Array, path: Path) -> pa.Array:
    """Return a column's ids as whole numbers, if all of them are."""
    if (row := first_true(are_rounded(ids))) is not None:
        raise UserError(
            f"{path}: the id {shown(ids[row].as_py())} has lost its last digits, so several "
            "vertices may have it. Save the ids as integers or as text."
        )
    integers = as_integers(ids)
    are_whole = matches(without_gaps(integers), INTEGER).all()
    return compute.unique(integers) if are_whole else ids


def vertices_of_nodes(
    path: Path, ids: IdIndex, nodes_file: Path, id_name: str, chosen: Chosen
) -> Vertices:
    """Return the nodes' vertices; and if the nodes are only one of two sides, the other's too."""
    if chosen.sides != 2:
        return Vertices(ids)
    table = open_edges(path, ids, chosen)
    names = [table.names[column] for column in ends_of(table, chosen)]
    distinct = [without_gaps(found) for found in distinct_ids(table, chosen)]
    # As with the id `paper_id`, or the file papers.csv, and the edges' column `paper`.
    kinds = [kind_of(id_name), kind_of(nodes_file.name.partition(".")[0])]
    listed = [end for end, name in enumerate(names) if kind_of(name) and kind_of(name) in kinds]
    if table.has_header and len(listed) == 1:
        other_end = 1 - listed[0]
        return Vertices(ids, IdIndex(distinct[other_end].sort()), other_end)
    if len(shared := distinct[0].filter(compute.is_in(*distinct))):
        raise UserError(
            f"{path} has the id {shown(shared[0].as_py())} on both sides, so {nodes_file.name} can "
            "list only one of them. Give its column of ids the name of that side's column in "
            f"{path.name}. Or if the id is one vertex, give --sides 1."
        )
    return Vertices(ids)


def sides_of(ends: NDArray[np.int32], vertices: Vertices, num_vertices: int) -> NDArray[np.uint8]:
    """Return `RawGraph.sides` for edges that join two sides."""
    sides = np.full(num_vertices, NEITHER_SIDE, np.uint8)
    if vertices.other_ids:
        sides[:] = 1 - vertices.other_end
        sides[len(vertices.ids.cells) : len(vertices)] = vertices.other_end
    else:
        is_source, is_target = members_of(ends, num_vertices)
        sides[is_source], sides[is_target] = SOURCE_SIDE, TARGET_SIDE
    return sides


def members_of(ends: NDArray[np.int32], num_vertices: int) -> NDArray[np.bool_]:
    """Return, for each row of `ends`, which vertices it has."""
    is_member = np.zeros((len(ends), num_vertices), bool)
    for block in blocks(ends.shape[1]):
        for flags, vertices in zip(is_member, ends, strict=True):
            flags[vertices[block]] = True
    return is_member


def check_one_side(
    table: Table, names: list[str], ends: NDArray[np.int32], ids: pa.Array, chosen: Chosen
) -> None:
    """Refuse ids that are in both columns, if there is a sign that they are two vertices."""
    is_member = members_of(ends, len(ids))
    if (shared := first_true(is_member.all(axis=0))) is None:
        return
    if table.hints.has_two_sides:
        sign = "says that it is bipartite"
    elif table.has_header and not are_alike(*names):
        sign = f"has the unlike columns {listing(names)}"
    elif chosen.label_kind == EDGES and _are_numbered_apart(ends, ids, is_member):
        sign = "seems to number its sources and its targets separately"
    else:
        return
    if not _has_every_reverse(ends, len(ids)):
        example = shown(ids[shared].as_py())
        raise UserError(f"{table.path} {sign}, but has ids such as {example} on both sides. {_ASK}")


def are_alike(source: str, target: str) -> bool:
    """Whether the names of two columns leave it open that they hold one kind of thing."""
    if {plain(source), plain(target)} == {"u", "i"}:  # The usual letters of users and items.
        return False
    kinds = [plain("".join(kind_of(name))).removesuffix("id") for name in (source, target)]
    stems = [_without_part(kind) for kind in kinds]
    return not all(kinds) or kinds[0] == kinds[1] or stems[0] == stems[1]


def _without_part(kind: str) -> str:
    """Shorten a name without gaps, such as `fromuser`."""
    prefix = next((part for part in ("from", "to", "src", "dst") if kind.startswith(part)), "")
    return kind.removeprefix(prefix)


def _are_numbered_apart(
    ends: NDArray[np.int32], ids: pa.Array, is_member: NDArray[np.bool_]
) -> bool:
    """Whether each side counts from 0 or 1 with few gaps, and one much further than the other."""
    counts = is_member.sum(axis=1)
    if counts.min() < _MIN_NUMBERED or counts.max() < _MIN_RATIO * counts.min():
        return False
    if not matches(ids, r"^\d{1,18}$").all():
        return False
    numbers = ids.cast(pa.int64()).to_numpy()
    lasts = np.array([numbers[members].max() for members in is_member])
    # All edges rise in a tree that is numbered from its root.
    num_rising = count_by_blocks(lambda u, v: numbers[u] < numbers[v], *ends)
    return bool((counts >= _MIN_DENSITY * lasts).all() and 0 < num_rising < ends.shape[1])


def _has_every_reverse(ends: NDArray[np.int32], num_vertices: int) -> bool:
    def num_entries(directed: bool) -> int:
        return CsrGraph.from_edges(ends[0], ends[1], num_vertices, directed).num_edges

    return num_entries(directed=True) == num_entries(directed=False)
