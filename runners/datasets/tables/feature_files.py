"""Reads features that have a file of their own: `.npy`, JSON, or a table keyed by id."""

import json
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, listing, shown
from runners.datasets.base.limits import require_memory
from runners.datasets.base.npy import read_npy
from runners.datasets.base.raw import WORD_PREFIX
from runners.datasets.tables.cells.combined import WithMoreColumns
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.opening import open_features
from runners.datasets.tables.cells.rows import Table, first_true, joined
from runners.datasets.tables.cells.text_blocks import first_bytes, uncompressed
from runners.datasets.tables.files import is_usual_matrix
from runners.datasets.tables.labels import sort_key
from runners.datasets.tables.node_columns import NodeColumns, joined_features, key_column

_BYTES_PER_JSON_BYTE = 16  # As Python's lists and numbers.


@dataclass(frozen=True)
class FeatureMatrix:
    """A row of features for each vertex."""

    values: Any
    names: list[str]
    note: str
    warnings: list[str] = field(default_factory=list)
    refusals: tuple[str, ...] = ()
    """See `Parsed.feature_refusals`."""


def read_matrix(path: Path, ids: IdIndex, num_added: int, nodes_file: Path) -> FeatureMatrix | None:
    """Read an array or JSON; None for a table. The last `num_added` ids are not in `nodes_file`."""
    start = first_bytes(path)
    if path.suffix.lower() == ".npy" or start.startswith(b"\x93NUMPY"):
        return _from_array(path, len(ids.cells) - num_added, num_added, nodes_file)
    if ".json" in path.name.lower() or start.lstrip().startswith(b"{"):
        return _from_json(path, ids, num_added)
    return None


def with_feature_table(
    nodes: Table, layout: NodeColumns, path: Path, ids: IdIndex, chosen: Chosen, num_added: int
) -> tuple[Table, NodeColumns]:
    """Join the table in `path` to `nodes` by id, and choose the features among both."""
    table = open_features(path, ids, nodes.names[layout.id])
    key = key_column(table.names, nodes.names[layout.id], path)
    wanted = joined_features(table.names, key, nodes.names, layout, chosen, path)
    width = len(table.names)
    pieces: dict[int, list[pa.Array]] = {column: [] for column in wanted if column < width}
    keys, size = [], 0
    for rows in table.read():
        keys.append(rows.text(key))
        for column, collected in pieces.items():
            collected.append(rows.columns[column])
            size += 2 * rows.columns[column].nbytes
        require_memory(size, path)
    table_ids = joined(keys)
    nodes.notes += [f"Features come from {path.name}, by {shown(table.names[key])}.", *table.notes]
    nodes.notes += _match(table_ids, ids, num_added, path, "gaps")[1]
    cells = {column: pa.concat_arrays(pieces.pop(column)) for column in list(pieces)}
    places = {column: len(nodes.names) + place for place, column in enumerate(cells)}
    features = [places.get(column, column - width) for column in wanted]
    both = WithMoreColumns(nodes, layout.id, table, IdIndex(table_ids), cells)
    return both, replace(layout, features=features)


def _from_array(path: Path, num_rows: int, num_added: int, nodes_file: Path) -> FeatureMatrix:
    matrix = read_npy(path)
    if matrix.shape[:1] != (num_rows,) or matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
        raise UserError(
            f"{path} holds {matrix.dtype} of shape {matrix.shape}, but {nodes_file.name} has "
            f"{num_rows} rows. Give a row of numbers for each, in the same order."
        )
    matrix, note = matrix.reshape(num_rows, -1), f"Features come from {path.name}."
    if num_added:
        matrix, note = np.pad(matrix, ((0, num_added), (0, 0))), f"{note} Added vertices get zeros."
    return FeatureMatrix(matrix, _numbered(path, matrix.shape[1]), note)


def _numbered(path: Path, width: int) -> list[str]:
    """Name the columns so that a model finds them again in a file with another name."""
    name = path.name if is_usual_matrix(path) else "features.npy"
    return [f"{name}[{index}]" for index in range(width)]


def _from_json(path: Path, ids: IdIndex, num_added: int) -> FeatureMatrix:
    keys, lists = _lists_in(path)
    rows, warnings = _match(pa.array(keys, pa.large_string()), ids, num_added, path, "zeros")
    lists = [items for items, row in zip(lists, rows, strict=True) if row >= 0]
    rows = rows[rows >= 0]
    items = list(chain.from_iterable(lists))
    kinds, lengths = set(map(type, items)), np.array(list(map(len, lists)))
    if not kinds or not kinds <= {str, int, float}:
        raise UserError(f"{path}: the vertices' lists must hold words or numbers, and only those.")
    is_even = str not in kinds and lengths.min() == lengths.max()
    if is_even and (float in kinds or (lengths[0] > 1 and set(items) <= {0, 1})):
        values = np.zeros((len(ids.cells), lengths[0]))
        values[rows] = lists
        note = f"Features come from {path.name}, whose lists are vectors."
        return FeatureMatrix(values, _numbered(path, lengths[0]), note, warnings)
    if float in kinds:
        raise UserError(
            f"{path} has lists with fractions, so they are no words, but of {lengths.min()} to "
            f"{lengths.max()} items. Give each vertex equally many numbers, or a list of words."
        )
    refusals = []
    if is_even and sum(len(set(items)) < len(items) for items in lists) > len(lists) / 2:
        refusals.append(
            f"the lists in {path.name} are equally long and repeat whole numbers, so they could be "
            'vectors or words. Write 2 as 2.0 in a vector, and as "2" if it is a word.'
        )
    words = sorted(set(map(str, items)), key=sort_key)
    place = {word: column for column, word in enumerate(words)}
    entries = np.repeat(rows, lengths), np.array([place[str(item)] for item in items], np.int32)
    bag = sparse.csr_array((np.ones(len(items), bool), entries), (len(ids.cells), len(words)))
    note = f"Features come from {path.name}: 1 or 0 for each of its {len(words):,} words."
    names = [WORD_PREFIX + word for word in words]
    return FeatureMatrix(bag.astype(np.float32), names, note, warnings, tuple(refusals))


def _lists_in(path: Path) -> tuple[list[str], list[list[Any]]]:
    text = b"".join(uncompressed(path))
    require_memory(_BYTES_PER_JSON_BYTE * len(text), path)
    pairs = json.loads(text, object_pairs_hook=tuple)  # A dict would hide a repeated id.
    form = 'Write it as {"id": ["word", "word"], ...}.'
    if not isinstance(pairs, tuple):
        raise UserError(f"{path} is not an object from ids to lists. {form}")
    for key, value in pairs:
        if not isinstance(value, list | None):
            raise UserError(f"{path}: the value of {shown(key)} is not a list. {form}")
    return [key.strip() for key, _ in pairs], [value or [] for _, value in pairs]


def _match(
    keys: pa.Array, ids: IdIndex, num_added: int, path: Path, filler: str
) -> tuple[Any, list[str]]:
    """Return the vertex of each key or -1, and a remark if some that were not added have none."""
    rows = ids.rows(keys)
    counts = np.bincount(rows[rows >= 0], minlength=len(ids.cells))
    if (vertex := first_true(counts > 1)) is not None:
        repeated = shown(ids.cells[vertex].as_py())
        raise UserError(f"{path} has the id {repeated} twice. Keep only one.")
    is_listed = np.arange(len(counts)) < len(counts) - num_added
    missing, foreign = ids.cells.filter(is_listed & (counts == 0)), keys.filter(rows < 0)
    num_found = np.count_nonzero(counts)
    if not num_found or num_found < min(len(missing), len(foreign)):
        raise UserError(
            f"{path} has {f'only {num_found:,}' if num_found else 'none'} of the vertices' ids: it "
            f"has {listing(foreign[:3].to_pylist()) or 'no'} ids, and they are like "
            f"{listing(missing[:3].to_pylist())}. Key it by the same ids, in a table under the "
            "name `id`."
        )
    if not len(missing):
        return rows, []
    return rows, [
        f"{path.name} lacks {len(missing):,} of the vertices, such as "
        f"{listing(missing[:3].to_pylist())}. Their features there are {filler}."
    ]
