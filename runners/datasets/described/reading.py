"""Reads the tables of a description into a typed graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    LABEL,
    Chosen,
    is_called_time,
    is_none,
    plain,
    shown,
    usual_column,
)
from runners.datasets.base.parsed import DateColumn
from runners.datasets.base.raw import reading
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, bare_rows
from runners.datasets.described import layouts
from runners.datasets.described.description import Description, EdgeEntry, NodeEntry
from runners.datasets.described.keys import KeyColumn, Scanned, Vertices, scan
from runners.datasets.described.rows import edge_rows, edge_weights, vertex_rows
from runners.datasets.described.times import check_units, with_inherited_times
from runners.datasets.tables.cells.rows import ShortRowError, Table
from runners.datasets.tables.graph import repeated_id
from runners.formats.encoding import ENCODING_VERSION, Encoding
from runners.settings.tasks import EDGES

_Entry = NodeEntry | EdgeEntry
_NO_COLUMNS = Encoding(format_version=ENCODING_VERSION, columns=())


def read_described(description: Description, chosen: Chosen) -> RawTyped:
    """`chosen` has the kind of labels, and for a trained model its encoding."""

    def for_table(entry: _Entry) -> Chosen:
        trained = chosen.encoding and chosen.encoding.tables.get(entry.key, _NO_COLUMNS)
        return replace(entry.chosen, label_kind=chosen.label_kind, encoding=trained)

    return _Reader(description.with_chosen(for_table)).read()


class _Reader:
    """Reads all ids first, since any table may name those of any other, and then all else."""

    def __init__(self, description: Description) -> None:
        self._description = description
        self._numbers = {entry.name: number for number, entry in enumerate(description.nodes)}
        self._vertices: dict[str, Vertices] = {}
        self._scanned: dict[str, Scanned] = {}

    def read(self) -> RawTyped:
        self._description = description = self._with_label()
        for entry in description.nodes:
            self._scan_nodes(entry)
        for edge_entry in description.edges:
            self._scan_edges(edge_entry)
        for name, vertices in self._vertices.items():
            with self._about(description.nodes[self._numbers[name]]):
                vertices.add(list(self._columns_naming(name)))
        references = [each for entry in description.nodes for each in self._references(entry)]
        relations = list(map(self._relation, description.edges))
        types = list(map(self._vertex_type, description.nodes))

        self._check_other_uses([*types, *(relation.table for relation in relations)])
        has_dates = self._check_times()
        timeless = {n for n, entry in enumerate(description.nodes) if is_none(entry.chosen.time)}
        types = with_inherited_times(types, references, timeless)
        raw = RawTyped(types, references + relations, description.cutoffs, has_dates=has_dates)
        notes = [note for table in raw.tables() for note in table.rows.notes]
        notes += [note for vertices in self._vertices.values() for note in vertices.notes]
        notes += self._unused_times([*types, *(relation.table for relation in relations)])
        warnings = [warning for table in raw.tables() for warning in table.rows.warnings]
        return replace(raw, notes=tuple(notes), warnings=tuple(warnings))

    @contextmanager
    def _about(self, entry: _Entry) -> Iterator[None]:
        """Make an error name the entry."""
        path = self._description.path
        try:
            with reading(entry.file):
                yield
        except UserError as error:
            if path is None:
                raise
            cause = str(error).removeprefix(f"{path.parent}/")
            if isinstance(error, ShortRowError):
                cause += ' If the row only ends early, give short_rows = "pad".'
            raise UserError(f"{path}, [{entry.key}]: {cause}") from None

    def _with_label(self) -> Description:
        """If no entry names a label, take the one column of vertices that has a usual name."""
        description, found = self._description, {}
        # Among several tables, a `category` or a `class` is more likely a feature.
        usual = LABEL[:1] if description.path else LABEL
        for entry in description.nodes:
            if description.labelled() or entry.file is None or entry.chosen.label:
                continue
            with self._about(entry):
                table = layouts.open_node_table(entry)
                taken = [layouts.id_column(table, entry), *layouts.reference_columns(table, entry)]
                inputs = [each.name for each in (entry.chosen.encoding or _NO_COLUMNS).columns]
                taken += [column for column, name in enumerate(table.names) if name in inputs]
                fix = "Choose with --label-column."
                if (column := usual_column(table.names, usual, table.path, taken, fix)) is not None:
                    found[entry.key] = table.names[column]
        if len(found) > 1:
            columns = " and ".join(f"{name!r} of {key}" for key, name in found.items())
            raise UserError(
                f"{description.path}: the columns {columns} could each be the label. Name one "
                "with label_column."
            )

        def with_label(entry: _Entry) -> Chosen:
            label = None if is_none(entry.chosen.label) else entry.chosen.label
            return replace(entry.chosen, label=found.get(entry.key, label))

        description = description.with_chosen(with_label)
        for each in description.entries() if description.labelled() else ():
            is_read = each.chosen.label or each.chosen.label_kind == EDGES
            if each.chosen.split and not (is_read or is_none(each.chosen.split)):
                raise UserError(
                    f"{description.path}: {each.key}.split_column is only for the table with the "
                    "labels. Remove it."
                )
        return description

    def _scan_nodes(self, entry: NodeEntry) -> None:
        ids = layouts.NO_IDS
        if entry.file is not None:
            with self._about(entry):
                table = layouts.open_node_table(entry)
                keys = layouts.reference_columns(table, entry)
                time = layouts.time_column(table, entry.chosen)
                scanned = scan(table, entry.chosen, layouts.id_column(table, entry), keys, time)
                self._scanned[entry.key], ids = scanned, scanned.ids
                if len(compute.unique(ids)) < len(ids):
                    raise repeated_id(layouts.open_node_table(entry), ids)
        self._vertices[entry.name] = Vertices(entry.name, entry.file, ids)

    def _scan_edges(self, entry: EdgeEntry) -> None:
        with self._about(entry):
            table, ends = self._open_edges(entry)
            time = layouts.time_column(table, entry.chosen)
            self._scanned[entry.key] = scan(table, entry.chosen, None, list(ends), time)

    def _open_edges(self, entry: EdgeEntry) -> tuple[Table, tuple[int, int]]:
        return layouts.open_edge_table(entry, self._vertices[entry.source].listed_index)

    def _columns_naming(self, name: str) -> Iterator[KeyColumn]:
        for entry in self._description.entries():
            if isinstance(entry, NodeEntry):
                types = [reference.target for reference in entry.references]
            else:
                types = [entry.source, entry.target]
            for place, named in enumerate(types):
                if named == name:
                    yield self._scanned[entry.key].keys[place]

    def _references(self, entry: NodeEntry) -> Iterator[RawRelation]:
        for place, reference in enumerate(entry.references):
            column = self._scanned[entry.key].keys[place]
            with self._about(entry):
                reopen = partial(layouts.open_node_table, entry)
                targets = self._vertices[reference.target].find(column, reopen)
            rows = np.flatnonzero(targets >= 0)
            types = self._numbers[entry.name], self._numbers[reference.target]
            table = RawTable(reference.column, bare_rows(len(rows)))
            yield RawRelation(table, *types, rows, targets[rows], reverse=reference.reverse)

    def _relation(self, entry: EdgeEntry) -> RawRelation:
        scanned, chosen = self._scanned[entry.key], entry.chosen
        with self._about(entry):
            table, ends = self._open_edges(entry)
            names = tuple(table.names[end] for end in ends if table.has_header)
            sources, targets = (
                self._vertices[name].find(column, lambda: self._open_edges(entry)[0])
                for name, column in zip((entry.source, entry.target), scanned.keys, strict=True)
            )
            kept = (sources >= 0) & (targets >= 0)
            rows = replace(edge_rows(table, ends, chosen, kept), end_names=names)
            weights, notes = edge_weights(*self._open_edges(entry), chosen)
        rows = replace(rows, notes=(*rows.notes, *notes))
        times = None if scanned.times is None else scanned.times[kept]
        return RawRelation(
            RawTable(entry.name, rows, bool(chosen.label), times, chosen.scale),
            self._numbers[entry.source],
            self._numbers[entry.target],
            sources[kept],
            targets[kept],
            None if weights is None else weights[kept],
            entry.reverse,
        )

    def _vertex_type(self, entry: NodeEntry) -> RawTable:
        vertices, scanned = self._vertices[entry.name], self._scanned.get(entry.key)
        with self._about(entry):
            rows = vertex_rows(entry, vertices)
        times = scanned.times if scanned else None
        if times is not None:
            times = np.pad(times, (0, len(vertices.added)), constant_values=np.nan)
        return RawTable(entry.name, rows, bool(entry.chosen.label), times, entry.chosen.scale)

    def _check_other_uses(self, tables: list[RawTable]) -> None:
        """Refuse a second entry that reads the labels' column from the labels' file."""
        description = self._description
        if (labelled := description.labelled()) is None or labelled.file is None:
            return
        for entry, table in zip(description.entries(), tables, strict=True):
            if entry is labelled or entry.file is None or not entry.file.samefile(labelled.file):
                continue
            names = [column.name for column in self._scanned[entry.key].keys]
            names += (
                [column.name for column in table.rows.parsed.columns] if table.rows.parsed else []
            )
            names += filter(None, [entry.chosen.weight])
            for word in (labelled.chosen.label or "").split(","):
                if found := [name for name in names if fnmatchcase(plain(name), plain(word))]:
                    raise UserError(
                        f"{description.path}: {entry.key} reads the column {shown(found[0])}, "
                        f"which is the label of {labelled.key}, and would give it away. Leave it "
                        "out there."
                    )

    def _unused_times(self, tables: list[RawTable]) -> Iterator[str]:
        """Yield a note if the labelled rows are split at random, although they have times."""
        description, entry = self._description, self._description.labelled()
        if entry is None or entry.chosen.encoding or entry.chosen.label_kind == EDGES:
            return
        rows = tables[description.entries().index(entry)].rows
        has_times = any(table.times is not None for table in tables)
        if has_times or entry.chosen.time or rows.split is not None or rows.parsed is None:
            return
        for column in rows.parsed.columns:
            if isinstance(column, DateColumn) or is_called_time(column.name):
                fix = "--time-column" if isinstance(entry, EdgeEntry) else "a graph.toml"
                yield (
                    f"{entry.key}: {shown(column.name)} may hold times, but is only a feature. "
                    "The split is at random, which lets the future predict the past. To hold out "
                    f"the latest rows, give {'time_column' if description.path else fix}."
                )
                return

    def _check_times(self) -> bool:
        """Return whether the times are dates."""
        description = self._description
        columns = {
            key: (scanned.times, scanned.has_dates)
            for key, scanned in self._scanned.items()
            if scanned.times is not None
        }
        if description.cutoffs is not None:
            if not columns:
                raise UserError(
                    f"{description.path}: [split] needs times. Give a table a time_column."
                )
            columns["[split]"] = np.array(description.cutoffs), description.has_date_cutoffs
        check_units(columns, description.path)
        return any(is_date for _, is_date in columns.values())
