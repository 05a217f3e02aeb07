"""Reads the table of nodes: ids, labels, split and features."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, is_unnamed
from runners.datasets.base.limits import require_memory
from runners.datasets.base.raw import FOR_NUMBERS, UNUSED, RawGraph
from runners.datasets.base.texts import Texts
from runners.datasets.tables.cells.id_index import as_texts
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import Table, first_true, joined
from runners.datasets.tables.feature_files import FeatureMatrix
from runners.datasets.tables.features import FeatureReader
from runners.datasets.tables.labels import (
    Placeholders,
    bin_values,
    number_classes,
    read_flags,
    read_split,
    unread_split,
)
from runners.datasets.tables.node_columns import NodeColumns
from runners.settings.tasks import EDGES, NUMBERS


def read_nodes(
    table: Table, columns: NodeColumns, matrix: FeatureMatrix | None, chosen: Chosen
) -> tuple[pa.Array, RawGraph]:
    """Return the ids, and a graph of these vertices that has no edges yet."""
    if chosen.label_kind == EDGES:  # They are not read, and are no features either.
        columns = replace(columns, labels=[], split=None, masks=[])
    numbers, size, placeholders = Numbers(), 0, Placeholders(chosen.unlabelled)
    ids: list[pa.Array] = []
    labels, splits = [], []
    features = FeatureReader(table, columns.features, chosen, numbers)
    has_split = columns.split is not None or any(mask is not None for mask in columns.masks)
    refusals: list[str] = []
    for rows in table.read():
        if not (ids or has_split or chosen.split or chosen.label_kind == EDGES):
            refusals += unread_split(rows, {columns.id, *columns.labels, *features.named})
        placeholders.empty(rows, columns.labels)
        ids.append(rows.text(columns.id))
        if (row := first_true(compute.equal(ids[-1], ""))) is not None:
            name = rows.name(columns.id)
            raise rows.error(row, f"the id in {name} is empty. Fill it in, or delete the row.")
        if columns.labels and chosen.label_kind == NUMBERS:
            fix = ", or list it in --unlabelled if it means that the target is not known"
            labels.append(numbers.read_with_gaps(rows, columns.labels, fix, np.float64))
        elif len(columns.labels) == 1 and chosen.label_bin:
            fix = ", list it in --unlabelled, or leave out --label-bins"
            labels.append(numbers.read(rows, columns.labels, fix, gaps=True)[:, 0])
        elif len(columns.labels) == 1:
            labels.append(rows.text(columns.labels[0]))
        elif columns.labels:
            labels.append(read_flags(rows, columns.labels, numbers, f" {FOR_NUMBERS}"))
        if has_split:
            roles = read_split(rows, columns.split, columns.masks, numbers, "vertex")
            roles[roles == UNUSED] = columns.unmarked
            splits.append(roles)
        features.add(rows)
        size += 4 * ids[-1].nbytes
        require_memory(size + features.num_bytes, table.path)
    if not ids:
        raise UserError(f"{table.path} has a header, but no rows. Give each vertex a row.")

    all_ids = joined(ids)
    class_names = [table.names[column] for column in columns.labels]
    if not columns.labels:
        classes = np.full(len(all_ids), np.nan)
    elif chosen.label_kind == NUMBERS:
        classes = np.concatenate(labels)
    elif chosen.label_bin:
        classes, class_names = bin_values(np.concatenate(labels), chosen.label_bin, table.path)
    else:
        classes, class_names = number_classes(labels, class_names, table.path, chosen)
    parsed = features.finish()
    columns = replace(columns, features=features.columns)
    if columns.labels:
        refusals += placeholders.refusals(class_names)
    parsed = replace(
        parsed,
        refusals=tuple(refusals),
        feature_refusals=(*parsed.feature_refusals, *(matrix.refusals if matrix else ())),
    )
    graph = RawGraph(
        sources=np.empty(0, np.int32),
        targets=np.empty(0, np.int32),
        features=matrix.values if matrix else None,
        labels=classes,
        split=np.concatenate(splits) if splits else None,
        ids=as_texts(all_ids),
        class_names=Texts.of(class_names) if class_names else None,
        feature_names=Texts.of(matrix.names) if matrix else None,
        parsed=parsed,
        notes=(*_describe(table, columns, matrix), *table.notes),
        warnings=tuple(matrix.warnings if matrix else ()),
    )
    return all_ids, graph


def _describe(table: Table, columns: NodeColumns, matrix: FeatureMatrix | None) -> list[str]:
    split = [columns.split] if columns.split is not None else columns.masks
    roles = {
        "id": [columns.id],
        **columns.others,
        "label": columns.labels,
        "split": [column for column in split if column is not None],
        "features": columns.features,
    }
    used = {column for chosen in roles.values() for column in chosen}
    unused = [column for column in range(len(table.names)) if column not in used]
    roles["not used"] = [column for column in unused if not is_unnamed(table.names[column])]
    notes = [table.describe(roles)]
    if unnamed := [str(column + 1) for column in unused if is_unnamed(table.names[column])]:
        notes.append(f"Columns without a name are not used: number {', '.join(unnamed[:8])}.")
    return notes + ([matrix.note] if matrix else [])
