"""Drafts a `graph.toml` from a folder's tables, for the user to check."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    LABEL,
    SPLIT,
    TIME_WORDS,
    WEIGHT,
    count_roles,
    is_called_id,
    is_called_time,
    is_unnamed,
    kind_of,
    plain,
    words_of,
)
from runners.datasets.described.description import UNDECIDED
from runners.datasets.described.survey import (
    TABLE_FILE,
    Survey,
    best_covered,
    holding,
    is_role,
    referred_tables,
    survey,
)
from runners.datasets.tables.cells.numbers import NUMBER

_HEAD = """\
# A draft: check each line, and settle those that start with #. docs/typed.md lists the keys.
# Remove each feature and reference that is only known once the label is.
format_version = 1"""
_NO_LABEL = "# No table has a label yet. Give label_column to the one whose rows are predicted."
_FEATURE_FILE = r"[^._].*\.(json(\.gz)?|npy)"
_FRACTION = r"^-?\d*[.,]\d+$|^-?\d+$"
_MAX_LISTED = 30


def draft(folder: Path) -> str:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Name the folder that holds the tables.")
    tables, skipped = [], []
    for path in _files(folder, TABLE_FILE):
        try:
            tables.append(survey(path))
        except UserError as error:
            skipped.append(str(error).removeprefix(f"{folder}/"))
    if not tables:
        raise UserError(
            " ".join([f"{folder} has no CSV, TSV or Parquet table with a header.", *skipped[:1]])
        )
    for number, table in enumerate(tables):
        if any(other.name == table.name for other in tables[:number]) or not table.name.strip():
            table.name = table.path.name
    sections = list(_Draft(tables, _files(folder, _FEATURE_FILE)).sections())
    has_label = any("\nlabel_column" in section for section in sections)
    remarks = [f"# Left out: {_text(cause)}" for cause in skipped] + [_NO_LABEL] * (not has_label)
    return "\n\n".join(["\n".join([_HEAD, *remarks]), *sections]) + "\n"


class _Draft:
    def __init__(self, tables: list[Survey], feature_files: list[Path]) -> None:
        self._tables, self._feature_files = tables, feature_files
        self._keyed = [table for table in tables if table.key is not None]
        self._remarks: dict[Path, list[str]] = {table.path: [] for table in tables}
        self._links = {table.path: self._links_of(table) for table in tables}
        labels = [table for table in tables if self._label(table) is not None]
        self._labelled = labels[0] if len(labels) == 1 else None

    def sections(self) -> Iterator[str]:
        edges = [t for t in self._tables if t.key is None and len(self._links[t.path]) == 2]
        nodes = [table for table in self._tables if not any(table is each for each in edges)]
        yield from ("\n".join(self._node_lines(table)) for table in nodes)
        named = {name for links in self._links.values() for name in links.values()}
        for name in sorted(named - {table.name for table in nodes} - {UNDECIDED}):
            yield f"[nodes.{_key(name)}]  # No file: its ids are those that other tables name."
        yield from ("\n".join(self._edge_lines(table)) for table in edges)

    def _links_of(self, table: Survey) -> dict[int, str]:
        """Return the type of vertex whose ids each column holds, for those that hold some."""
        types: dict[int, str | None] = {}
        for column, name in enumerate(table.columns):
            if referred := referred_tables(table, column, self._keyed):
                types[column] = self._type_among(referred, table, column)
            elif column != table.key and (is_called_id(name) or is_role(name)):
                is_repeated = len(table.values[column]) < table.num_rows
                if is_repeated or table.key is None:
                    types[column] = "_".join(kind_of(name)) or None
        for column in _named(table)[:2] if table.key is None else ():
            if len(types) < 2 and column not in types and _may_be_end(table, column):
                types[column] = "_".join(kind_of(table.columns[column])) or None
        if table.key is not None and None in types.values() and len(types) == 1:
            return {}
        for column in [column for column, name in types.items() if name is None]:
            if fitting := holding(table.values[column], self._keyed):
                types[column] = self._type_among(fitting, table, column)
        # A column such as `friend` is of the kind of the other end.
        usual = next(filter(None, types.values()), "node") if table.key is None else "node"
        return {column: name or usual for column, name in sorted(types.items())}

    def _type_among(self, fitting: list[Survey], table: Survey, column: int) -> str:
        """Return the type whose ids a column holds, and remark on it if several fit."""
        best = best_covered(table.values[column], fitting)
        if len(fitting) > 1:
            names = " or ".join(_text(other.name) for other in fitting)
            verdict = f'Put the right one in place of "{UNDECIDED}".'
            if best is not None:
                verdict = f"It has most ids of {_text(best.name)}."
            self._remarks[table.path].append(
                f"# {_text(table.columns[column])} may hold ids of {names}. {verdict}"
            )
        return UNDECIDED if best is None else best.name

    def _label(self, table: Survey) -> int | None:
        found = [c for c in self._others(table) if count_roles([table.columns[c]], [LABEL[:2]])]
        return found[0] if len(found) == 1 else None

    def _others(self, table: Survey) -> list[int]:
        taken = {table.key, *self._links[table.path]}
        return [column for column in _named(table) if column not in taken]

    def _node_lines(self, table: Survey) -> Iterator[str]:
        yield f"[nodes.{_key(table.name)}]"
        yield f"file = {_text(table.path.name)}"
        yield f"id_column = {_text('none' if table.key is None else table.columns[table.key])}"
        for file in self._feature_files:
            if words_of(file.name.partition(".")[0])[:1] in ([table.name], [f"{table.name}s"]):
                yield f"features = {_text(file.name)}"
                break
        if links := self._links[table.path]:
            pairs = (f"{_key(table.columns[c])} = {_text(name)}" for c, name in links.items())
            yield f"references = {{ {', '.join(pairs)} }}"
        yield from self._shared_lines(table, "Without this line, all are.")

    def _edge_lines(self, table: Survey) -> Iterator[str]:
        stem = table.path.name.partition(".")[0]
        is_shared = sum(other.path.name.partition(".")[0] == stem for other in self._tables) > 1
        yield f"[edges.{_key(table.path.name if is_shared else stem)}]"
        yield f"file = {_text(table.path.name)}"
        ends = list(zip(("source", "target"), self._links[table.path].items(), strict=True))
        yield from (f"{role} = {_text(name)}" for role, (_, name) in ends)
        yield from (f"{role}_column = {_text(table.columns[c])}" for role, (c, _) in ends)
        yield from self._shared_lines(table, "Edges have no features without this line.")

    def _shared_lines(self, table: Survey, on_features: str) -> Iterator[str]:
        names, others = table.columns, self._others(table)
        yield from self._remarks[table.path]
        if table.has_short_rows:
            yield 'short_rows = "pad"  # Some rows lack cells. Check that it is their last ones.'
        if dangling := self._dangling(table):
            yield f'# dangling = "drop"  # Or "add". Some ids in {_text(dangling)} are unknown.'
        if (label := self._label(table)) is not None:
            yield f"{'' if table is self._labelled else '# '}label_column = {_text(names[label])}"
        called = [c for c in others if is_called_time(names[c])]
        dates = [c for c in table.dates() if c in others]
        numbers = [c for c in called if table.has(c, NUMBER)]
        if times := [c for c in dates if c in called] or dates or numbers:
            yield f"# time_column = {_text(names[times[0]])}  # To split by time."
        features = [c for c in others if c != label and not count_roles([names[c]], [SPLIT])]
        if features:
            listed = ", ".join(_text(names[column]) for column in features[:_MAX_LISTED])
            more = f" There are {len(features):,}." if len(features) > _MAX_LISTED else ""
            yield f"# feature_columns = [{listed}]  # {on_features}{more}"

    def _dangling(self, table: Survey) -> str | None:
        """Return a column with ids that the table which it refers to lacks."""
        by_name = {other.name: other for other in self._keyed if other.is_whole}
        for column, name in self._links[table.path].items():
            values = table.values[column]
            if name in by_name and len(values) and by_name[name].share_of(values) < 1:
                return table.columns[column]
        return None


def _may_be_end(table: Survey, column: int) -> bool:
    name = table.columns[column]
    has_fractions = table.has(column, _FRACTION) and not table.has(column, r"^-?\d+(\.0+)?$")
    has_role = count_roles([name], [LABEL[:2], SPLIT, WEIGHT]) or plain(name) in TIME_WORDS
    return not (has_fractions or has_role or column in table.dates())


def _named(table: Survey) -> list[int]:
    return [column for column, name in enumerate(table.columns) if not is_unnamed(name)]


def _files(folder: Path, pattern: str) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if re.fullmatch(pattern, path.name, re.I)]


def _text(text: str) -> str:
    """Return a TOML string. Its escapes are JSON's, and one more."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _text(name)
