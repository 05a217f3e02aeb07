"""What a `graph.toml` says, and the errors for what it gets wrong."""

import os
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from runners.base.errors import UserError, suggest
from runners.datasets.base.columns import Chosen, is_none, shown
from runners.datasets.base.typed import Reverse
from runners.datasets.named.names import DESCRIPTION_FILE

VERSION = 1
MAX_BYTES = 4 << 20
UNDECIDED = "?"
"""What a draft has in place of a type, where several fit."""

COLUMN_KEYS = {
    "label_column": "label",
    "split_column": "split",
    "time_column": "time",
    "feature_columns": "features",
    "category_columns": "category",
    "scale": "scale",
    "unlabelled": "unlabelled",
    "label_bins": "label_bin",
    "dangling": "dangling",
    "id_column": "id",
    "source_column": "source",
    "target_column": "target",
    "weight_column": "weight",
    "known_columns": "edge_known",
}
"""Each key that is also a flag, and its field of `Chosen`."""
_OF_EDGES = ("source_column", "target_column", "weight_column", "known_columns")
_NODE_KEYS = {
    "file",
    "features",
    "references",
    "directed",
    "short_rows",
    *COLUMN_KEYS.keys() - _OF_EDGES,
}
_EDGE_KEYS = {"file", "source", "target", "directed", "symmetric", "short_rows", *COLUMN_KEYS} - {
    "id_column"
}
_CHOICES = {"scale": ("standard", "none"), "dangling": ("drop", "add"), "short_rows": ("pad",)}
_CUTOFF_KEYS = ("val_from", "test_from")
_MAX_BINS = 1000
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    column: str
    target: str
    reverse: Reverse


@dataclass(frozen=True)
class NodeEntry:
    name: str
    file: Path | None = None
    chosen: Chosen = field(default_factory=Chosen)
    features: Path | None = None
    references: tuple[Reference, ...] = ()
    pads_short_rows: bool = False

    @property
    def key(self) -> str:
        return f"nodes.{self.name}"


@dataclass(frozen=True)
class EdgeEntry:
    name: str
    file: Path
    source: str
    target: str
    chosen: Chosen
    reverse: Reverse
    pads_short_rows: bool = False

    @property
    def key(self) -> str:
        return f"edges.{self.name}"


@dataclass(frozen=True)
class Description:
    path: Path | None
    """The `graph.toml`, or None if flags name the tables."""
    nodes: tuple[NodeEntry, ...]
    edges: tuple[EdgeEntry, ...]
    cutoffs: tuple[float, float] | None = None
    """When validation and the test begin. A date is in days since 1970."""
    has_date_cutoffs: bool = False
    content: str = ""
    """All that the file says, without its comments and layout."""

    def entries(self) -> list[NodeEntry | EdgeEntry]:
        return [*self.nodes, *self.edges]

    def files(self) -> list[Path]:
        files = [entry.file for entry in self.entries()] + [entry.features for entry in self.nodes]
        return list(dict.fromkeys(filter(None, files)))

    def labelled(self) -> NodeEntry | EdgeEntry | None:
        named = [entry for entry in self.entries() if entry.chosen.label]
        return next((entry for entry in named if not is_none(entry.chosen.label)), None)

    def with_chosen(self, change: Callable[[NodeEntry | EdgeEntry], Chosen]) -> "Description":
        return replace(
            self,
            nodes=tuple(replace(entry, chosen=change(entry)) for entry in self.nodes),
            edges=tuple(replace(entry, chosen=change(entry)) for entry in self.edges),
        )


def read_description(path: Path) -> Description:
    from runners.datasets.tables.cells.text_blocks import TextBlocks  # It is slow to import.

    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MB. It only names the tables.")
    try:
        content = tomllib.loads(b"".join(block for _, block in TextBlocks(path)).decode())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, as in "
            'file = "tables/papers.csv", and give each key once. See docs/typed.md.'
        ) from None
    top = _Section(path, "", content, {"nodes", "edges", "split", "format_version"})
    if top.value("format_version", int, "a whole number") not in (None, VERSION):
        raise top.error("format_version", f"must be {VERSION} for this release. Upgrade Halograph.")
    of_nodes, of_edges = top.sections("nodes", _NODE_KEYS), top.sections("edges", _EDGE_KEYS)
    if not of_nodes:
        raise top.error("nodes", "is missing. Add a [nodes.NAME] for each type of vertex.")
    description = Description(
        path,
        tuple(_node_entry(name, section, of_nodes) for name, section in of_nodes.items()),
        tuple(_edge_entry(name, section, of_nodes) for name, section in of_edges.items()),
        content=repr(content),
    )
    _check_whole(description)
    if (split := top.value("split", dict, "a table, as in [split]")) is None:
        return description
    return _with_cutoffs(description, _Section(path, "split", split, _CUTOFF_KEYS))


class _Section:
    """One table of the file, which may have only the keys that are `known`."""

    def __init__(self, path: Path, name: str, values: Any, known: Collection[str]) -> None:
        self.path, self.name, self.values = path, name, values
        if not isinstance(values, dict):
            raise UserError(f"{path}: {name} must be a table. Put its keys below [{name}].")
        for key in values:
            if key not in known:
                raise self.error(key, f"is no key here. {suggest(key, known)}")

    def error(self, key: str, problem: str) -> UserError:
        return UserError(f"{self.path}: {self.name}{'.' if self.name else ''}{key} {problem}")

    def value(self, key: str, kind: Any, wanted: str) -> Any:
        value = self.values.get(key)
        is_stray_switch = isinstance(value, bool) and not issubclass(bool, kind)
        if value is not None and (not isinstance(value, kind) or is_stray_switch):
            raise self.error(key, f"must be {wanted}, not {shown(str(value))}.")
        return value

    def sections(self, key: str, known: Collection[str]) -> dict[str, "_Section"]:
        tables = self.value(key, dict, f"tables, as in [{key}.NAME]") or {}
        for name, values in tables.items():
            if not isinstance(values, dict) or not name.strip():
                raise self.error(f"{key}.{name}", f"must be below a name, as in [{key}.paper].")
        return {
            name: _Section(self.path, f"{key}.{name}", values, known)
            for name, values in tables.items()
        }

    def file(self, key: str) -> Path | None:
        if (name := self.value(key, str, "a file's name in quotes")) is None:
            return None
        folder, relative = self.path.parent, Path(os.path.normpath(name.strip()))
        if relative.is_absolute() or relative.parts[:1] in ((), ("..",)):
            raise self.error(
                key,
                f"is {shown(name)}, which is not inside the folder of {DESCRIPTION_FILE}. "
                "Move or link the file there, and give its path from that folder.",
            )
        if not os.path.exists(folder / relative):
            present = [file.name for file in folder.glob("[!.]*") if file.name != DESCRIPTION_FILE]
            problem = f"names {shown(name)}, but there is no such file in {folder}."
            raise self.error(key, f"{problem} {suggest(name, present)}")
        return folder / relative

    def vertex_type(self, key: str, name: Any, types: Collection[str]) -> str:
        if name is None:
            raise self.error(key, f"is missing. Name a type of vertex. {suggest('', types)}")
        if name == UNDECIDED:
            raise self.error(key, f'is still "{name}". Choose its type. {suggest("", types)}')
        if not isinstance(name, str) or name not in types:
            raise self.error(
                key,
                f"is the unknown type {shown(str(name))}. {suggest(str(name), types)} A type "
                f"without a table needs only the line [nodes.{name}].",
            )
        return name

    def chosen(self) -> Chosen:
        values: dict[str, Any] = {}
        for key in COLUMN_KEYS.keys() & self.values.keys():
            values[COLUMN_KEYS[key]] = self._column_value(key)
        return Chosen(**values)

    def pads_short_rows(self) -> bool:
        return "short_rows" in self.values and self._column_value("short_rows") == "pad"

    def _column_value(self, key: str) -> str | int:
        if key == "label_bins":
            bins: int = self.value(key, int, "a whole number")
            if not 2 <= bins <= _MAX_BINS:
                raise self.error(key, f"must be from 2 to {_MAX_BINS}.")
            return bins
        value = self.value(key, str | int | list, "text in quotes, or a list of such")
        items = value if isinstance(value, list) else [value]
        if not all(type(item) in (str, int) for item in items):
            raise self.error(key, "must be text in quotes, or a list of such.")
        text = ",".join(map(str, items))
        if key in _CHOICES and text not in _CHOICES[key]:
            raise self.error(key, f"cannot be {shown(text)}. {suggest(text, _CHOICES[key])}")
        if not text.strip() and key != "unlabelled":
            if key == "feature_columns":
                return "none"
            raise self.error(key, "is empty. Name a column, or remove the key.")
        return text


def _node_entry(name: str, section: _Section, types: Collection[str]) -> NodeEntry:
    if (file := section.file("file")) is None:
        for key in section.values:
            raise section.error(key, f"needs a table. Add {section.name}.file, or remove the key.")
        return NodeEntry(name)
    targets = section.value("references", dict, 'a table, as in { column = "type" }') or {}
    directed = section.value("directed", bool | list, "true, or a list of the references' columns")
    one_way = list(targets) if directed is True else directed or []
    for column in one_way:
        if not isinstance(column, str) or column not in targets:
            hint = suggest(str(column), targets) if targets else "Remove it."
            raise section.error("directed", f"names {shown(str(column))}, no reference. {hint}")
    references = tuple(
        Reference(
            column,
            section.vertex_type(f"references.{column}", target, types),
            Reverse.NONE if column in one_way else Reverse.ADDED,
        )
        for column, target in targets.items()
    )
    features = section.file("features")
    return NodeEntry(name, file, section.chosen(), features, references, section.pads_short_rows())


def _edge_entry(name: str, section: _Section, types: Collection[str]) -> EdgeEntry:
    if (file := section.file("file")) is None:
        raise section.error("file", "is missing. Name the table that has a row for each edge.")
    source, target = (
        section.vertex_type(key, section.values.get(key), types) for key in ("source", "target")
    )
    is_directed, is_symmetric = (
        section.value(key, bool, "true or false") for key in ("directed", "symmetric")
    )
    if is_symmetric and (is_directed or source != target):
        raise section.error(
            "symmetric", "is only for a relation within one type that is not directed. Remove it."
        )
    reverse = Reverse.SAME if is_symmetric else Reverse.NONE if is_directed else Reverse.ADDED
    return EdgeEntry(
        name, file, source, target, section.chosen(), reverse, section.pads_short_rows()
    )


def _check_whole(description: Description) -> None:
    labelled = [
        f"{entry.key}.label_column"
        for entry in description.entries()
        if entry.chosen.label and not is_none(entry.chosen.label)
    ]
    if len(labelled) > 1:
        raise UserError(
            f"{description.path}: {' and '.join(labelled[:2])} both name labels, but a run "
            "predicts those of one table. Remove one."
        )
    named = {end for entry in description.edges for end in (entry.source, entry.target)}
    named |= {reference.target for entry in description.nodes for reference in entry.references}
    for entry in description.nodes:
        if entry.file is None and entry.name not in named:
            raise UserError(
                f"{description.path}: {entry.key} has no file, and no edges or references name "
                "it, so it has no vertices. Give it a file, or remove it."
            )


def _with_cutoffs(description: Description, section: _Section) -> Description:
    wanted = "a date such as 2024-01-31 without quotes, or a number"
    values = [section.value(key, date | int | float, wanted) for key in _CUTOFF_KEYS]
    if None in values:
        raise section.error(_CUTOFF_KEYS[values.index(None)], f"is missing. Give {wanted}.")
    are_dates = {isinstance(value, date) for value in values}
    val_from, test_from = map(_as_number, values)
    if len(are_dates) > 1 or not val_from <= test_from:
        raise section.error("test_from", "must be a time like val_from, and no earlier.")
    return replace(description, cutoffs=(val_from, test_from), has_date_cutoffs=are_dates.pop())


def _as_number(time: date | float) -> float:
    if not isinstance(time, date):
        return float(time)
    moment = time if isinstance(time, datetime) else datetime(time.year, time.month, time.day)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_PER_DAY
