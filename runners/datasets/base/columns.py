"""Decides which column of a table has which role, from its name and the user's flags."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from runners.base.errors import UserError, suggest
from runners.datasets.base.typed_names import typed_name
from runners.formats.encoding import Encoding
from runners.settings.tasks import CLASSES, EDGES, LabelKind

# For each role the usual names, in groups: a later group counts only if no earlier one matches.
Usual = tuple[tuple[str, ...], ...]

ID: Usual = (("id", "nodeid", "vertexid"), ("node", "vertex", "nid"), ("name", "key", "index"))
LABEL: Usual = (
    ("label", "labels", "nodelabel"),
    ("class", "classlabel"),
    ("target", "category", "y"),
)
SPLIT: Usual = (("split",), ("set", "subset", "partition"))
MASKS: tuple[Usual, ...] = ((("trainmask",),), (("valmask", "validmask"),), (("testmask",),))
_ENDS = [
    *[("source", "target"), ("source", "destination"), ("src", "dst"), ("src", "dest")],
    *[("src", "tgt"), ("from", "to"), ("start", "end"), ("head", "tail"), ("u", "v")],
    *[("node1", "node2"), ("id1", "id2"), ("citing", "cited")],
]
_END_SUFFIXES = ("", "id", "node", "nodeid")
SOURCE: Usual = tuple(tuple(name + suffix for suffix in _END_SUFFIXES) for name, _ in _ENDS)
TARGET: Usual = tuple(tuple(name + suffix for suffix in _END_SUFFIXES) for _, name in _ENDS)
WEIGHT: Usual = (("weight", "weights", "edgeweight"), ("w",))
# A word in the name of the edges' column or array that may say which of them to hold out.
SPLIT_WORDS = {"split", "fold", "holdout", "train", "training", "test", "testing"}
TIME_WORDS = {"time", "times", "timestamp", "ts", "t", "date", "year", "month", "week", "day"}

_NAMES_SHOWN = 8
_OF_EDGE_SPLIT = ("--edge-split-column", "--time-column")
_ONE_COLUMN = [f"--{role}-column" for role in ("id", "weight", "source", "target")]
_ONE_COLUMN += _OF_EDGE_SPLIT
_NUMBERS = re.compile(r"([1-9][0-9]{0,6})(?:-([1-9][0-9]{0,6}))?")


class MissingLabelError(UserError):
    """The table lacks a chosen column that only training needs, such as the label."""


@dataclass(frozen=True)
class Chosen:
    """The user's flags that say how columns are read, such as `--id-column`."""

    id: str | None = None
    label: str | None = None
    features: str | None = None
    category: str | None = None
    scale: str | None = None
    unlabelled: str | None = None
    weight: str | None = None
    source: str | None = None
    target: str | None = None
    dangling: str | None = None
    label_bin: int | None = None
    edge_split: str | None = None
    time: str | None = None
    sides: int | None = field(default=None, kw_only=True)
    is_stored_run: bool = field(default=False, kw_only=True)
    """Whether these are the files of a run that an earlier release stored. Its model needs the
    vertices and the held-out edges that it was trained with, so doubts about them come too late."""
    label_kind: LabelKind = field(default=CLASSES, kw_only=True)
    encoding: Encoding | None = field(default=None, kw_only=True)
    """For a prediction, that of the run. It says which columns are features, and of what kind."""

    @property
    def finds_edge_split(self) -> bool:
        """Whether the edges' columns and arrays are searched for a split or for times."""
        return self.label_kind == EDGES and not self.is_stored_run

    def key(self) -> dict[str, str | int]:
        """Return the column flags that were given, for a fingerprint."""
        flags = vars(self) | dict.fromkeys(("encoding", "label_kind", "is_stored_run"))
        return {name: value for name, value in flags.items() if value is not None}


@dataclass(frozen=True)
class NodeColumns:
    id: int
    labels: list[int]
    split: int | None
    masks: list[int | None]
    features: list[int]


def plain(name: str) -> str:
    """Normalise a column's name, so that `Node ID`, `node_id` and `# nodeId` are equal."""
    return re.sub(r"[\s_.:#-]+", "", name).casefold()


def words_of(name: str) -> list[str]:
    """Split a name such as `fromUser_id2` into words in lower case, and numbers."""
    return [word.casefold() for word in re.findall(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def _meanings(name: str) -> tuple[str, str, str]:
    """Return what a column is by its whole name, by its type, and by its name before the type."""
    typed = typed_name(name)
    return plain(name), plain(typed.role), "" if typed.role else plain(typed.name)


def column_numbers(text: str) -> list[int]:
    """Return the columns, from 0, of a flag such as `2,5-7`; nothing if it has a name."""
    columns: list[int] = []
    for word in text.split(","):
        if (match := _NUMBERS.fullmatch(word.strip())) is None:
            return []
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            return []
        columns += range(first - 1, last)
    return columns


def is_none(choice: str | None) -> bool:
    """Whether a flag asks for no column."""
    return choice is not None and choice.casefold() == "none"


def is_unnamed(name: str) -> bool:
    """Whether a column's name is empty, or one that pandas gives its row numbers."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def shown(text: str) -> str:
    """Return `text` for a message: quoted, shortened, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Sequence[Any], show: Callable[[Any], str] = shown) -> str:
    more = f" and {len(items) - _NAMES_SHOWN:,} more" if len(items) > _NAMES_SHOWN else ""
    return ", ".join(map(show, items[:_NAMES_SHOWN])) + more


def count_roles(cells: Sequence[str], roles: Sequence[Usual]) -> int:
    present = set(map(plain, cells))
    for cell in cells:
        if ":" in cell:
            present.update(filter(None, _meanings(cell)))
    return sum(any(present.intersection(group) for group in role) for role in roles)


def node_roles(chosen: Chosen) -> list[Usual]:
    """Return the names to look for in the nodes' header: the usual and the chosen ones."""
    roles = [ID, LABEL, SPLIT]
    for text in filter(None, (chosen.id, chosen.label)):
        names = (plain(text), *map(plain, text.split(",")))
        roles.append((names,))
    return roles


def usual_column(
    names: Sequence[str], role: Usual, path: Path, taken: Collection[int] = (), fix: str = ""
) -> int | None:
    meanings = {index: _meanings(name) for index, name in enumerate(names) if index not in taken}
    for group, way in product(role, range(3)):
        found = [index for index, meaning in meanings.items() if meaning[way] in group]
        if len(found) > 1:
            raise UserError(
                f"{path}: each of the columns {listing([names[index] for index in found])} could "
                f"be the {role[0][0]}. {fix or 'Rename all but one.'}"
            )
        if found:
            return found[0]
    return None


def node_columns(names: list[str], chosen: Chosen, path: Path, has_matrix: bool) -> NodeColumns:
    """Give each column its role. With `has_matrix`, only chosen columns are features."""
    ids = select(names, chosen.id, "--id-column", path)
    labels = select(names, chosen.label, "--label-column", path)
    wants_none = is_none(chosen.features)
    features = [] if wants_none else select(names, chosen.features, "--feature-columns", path)
    # A model's feature `category` does not become the label of a table that has none.
    encoders = chosen.encoding.columns if chosen.encoding else ()
    inputs = {plain(encoder.name) for encoder in encoders}
    reserved = [index for index, name in enumerate(names) if plain(name) in inputs]

    def usual(role: Usual, fix: str) -> list[int]:
        found = usual_column(names, role, path, {*ids, *labels, *reserved}, fix)
        return [] if found is None else [found]

    ids = ids or usual(ID, "Choose with --id-column.")
    if not ids and names and is_unnamed(names[0]):
        ids = [0]
    if not ids:
        raise UserError(
            f"{path} has no column of ids among {listing(names)}. "
            "Its header must call one `id`, or name it with --id-column. If it has no header, "
            "give --id-column and --label-column as numbers from 1."
        )
    labels = labels or usual(LABEL, "Choose with --label-column.")
    # A pattern such as * must not make the label or the split a feature.
    named = [index for index in features if not is_only_matched(names[index], chosen.features)]
    not_splits = {*ids, *labels, *reserved, *named}
    split = usual_column(names, SPLIT, path, not_splits)
    masks = [usual_column(names, role, path, not_splits) for role in MASKS]
    taken = {*ids, *labels, split, *masks}
    if chosen.features is None and not has_matrix:
        features = [index for index, name in enumerate(names) if _may_be_feature(name)]
    features = [index for index in features if index not in taken]
    return NodeColumns(ids[0], labels, split, masks, features)


def is_only_matched(name: str, choice: str | None) -> bool:
    """Whether a flag chooses a column by a pattern, and not by its name."""
    words = [word.strip() for word in (choice or "").split(",")]
    is_named = plain(typed_name(name).name) in map(plain, words) or plain(name) in map(plain, words)
    return not is_named and any(fnmatchcase(name.casefold(), word.casefold()) for word in words)


def _may_be_feature(name: str) -> bool:
    return not is_unnamed(name) and typed_name(name).role != "ignore"


def key_column(names: list[str], id_name: str, path: Path) -> int:
    """Return the ids of a table of features: called like the nodes' or as usual, or else first."""
    return usual_column(names, ((plain(id_name),), *ID[:2]), path) or 0


def joined_features(
    names: list[str], key: int, of_nodes: list[str], nodes: NodeColumns, chosen: Chosen, path: Path
) -> list[int]:
    """Return the features, as places among a feature table's `names` followed by `of_nodes`.

    A column that is called like the nodes' label or split is none, as it gives the answer away.
    """
    roles = [nodes.id, *nodes.labels, nodes.split, *nodes.masks]
    taken = {plain(of_nodes[column]) for column in roles if column is not None}
    both = [*names, *of_nodes]
    if chosen.features is None:
        features = [index for index, name in enumerate(names) if _may_be_feature(name)]
    elif is_none(chosen.features):
        features = []
    else:
        # Of two columns with one name, the flag chooses that in the table of features.
        shadowed = set(map(plain, names))
        visible = ["" if plain(name) in shadowed else name for name in of_nodes]
        features = select([*names, *visible], chosen.features, "--feature-columns", path)
    return [index for index in features if index != key and plain(both[index]) not in taken]


def numbered_ends(chosen: Chosen) -> tuple[int, int]:
    """Return the columns of the sources and the targets in a table without a header."""
    source, target = column_numbers(chosen.source or "1"), column_numbers(chosen.target or "2")
    if len(source) != 1 or len(target) != 1:
        raise UserError("--source-column and --target-column each take one column.")
    return source[0], target[0]


def twin_columns(names: Sequence[str]) -> list[int]:
    """Return the two columns of one kind of id, as in `Page.id|Page.id` or `user1Id,user2Id`."""
    stems = {index: re.sub("[12]", "", plain(name), count=1) for index, name in enumerate(names)}
    ids = [stem for stem in stems.values() if stem.endswith("id")]
    twins = [index for index, stem in stems.items() if ids.count(stem) > 1]
    return sorted(twins, key=lambda index: "2" in names[index]) if len(twins) == 2 else []


def end_columns(names: list[str], chosen: Chosen, path: Path) -> tuple[int, int]:
    """Return the columns of the sources and the targets in a table with a header."""
    fix = "Choose with --source-column and --target-column."
    sources = select(names, chosen.source, "--source-column", path)
    targets = select(names, chosen.target, "--target-column", path)
    source = sources[0] if sources else usual_column(names, SOURCE, path, targets, fix)
    target = targets[0] if targets else usual_column(names, TARGET, path, sources, fix)
    named = [index for index, name in enumerate(names) if not is_unnamed(name)]
    pair = twin_columns(names) or named
    if source is None and target is None and len(pair) == 2:
        source, target = pair
    if source is None or target is None:
        present = listing([names[index] for index in named])
        raise UserError(
            f"{path} has the columns {present}. Call two of them `source` and `target`, "
            "or name them with --source-column and --target-column."
        )
    first, second = (typed_name(names[end]).id_space for end in (source, target))
    if first != second and not (sources and targets) and chosen.sides is None:
        raise UserError(
            f"{path} joins two kinds of vertices, {shown(first)} and {shown(second)}, which may "
            "use the same ids. Give --sides 2."
        )
    return source, target


def select(names: list[str], text: str | None, flag: str, path: Path) -> list[int]:
    """Return the columns that a comma-separated list of names, numbers and patterns matches."""
    if text is None:
        return []
    found: list[int] = []
    untyped = [typed_name(name).name for name in names]
    words = [text] if text in names else [word.strip() for word in text.split(",")]
    for word in words:
        matches = _called(word, names, untyped)
        if len(matches) > 1:
            raise UserError(
                f"{path} has {len(matches)} columns {shown(word)}. Rename all but one, or give "
                f"{flag} a column's number from 1."
            )
        numbers = column_numbers(word)
        if not matches and numbers and max(numbers) < len(names):
            matches = numbers
        matches = matches or [
            index
            for index, name in enumerate(names)
            if fnmatchcase(name.casefold(), word.casefold()) and not is_unnamed(name)
        ]
        if not matches:
            error = MissingLabelError if flag in ("--label-column", *_OF_EDGE_SPLIT) else UserError
            hint = suggest(word, names)
            if word.isdecimal():
                hint = f"It has {len(names)} columns, counted from 1."
            elif not hint.startswith("Did"):
                hint = f"It has {listing(names)}."
            raise error(f"{path} has no column {shown(word)}, which {flag} names. {hint}")
        found += matches
    if flag in _ONE_COLUMN and len(set(found)) > 1:
        raise UserError(f"{path}: {flag} matches {len(set(found))} columns. Name only one.")
    return list(dict.fromkeys(found))


def _called(word: str, names: list[str], untyped: list[str]) -> list[int]:
    """Return the columns of this name: spelled exactly so, or else apart from case and marks."""
    return (
        [index for index, name in enumerate(names) if name == word]
        or [index for index, name in enumerate(untyped) if name and name == word]
        or [index for index, name in enumerate(names) if plain(name) == plain(word)]
        or [index for index, name in enumerate(untyped) if plain(name) == plain(word)]
    )


def match_names(wanted: list[str], present: list[str], origin: str) -> list[int]:
    """Return where each of a model's feature columns is among a graph's."""
    if wanted == present:
        return list(range(len(wanted)))
    # As in a header, case and punctuation do not matter, unless only they tell names apart.
    loose = Counter(map(plain, present)) | Counter(map(plain, wanted))
    alike = {name: place for place, name in enumerate(map(plain, present)) if loose[name] == 1}
    places = {name: alike[plain(name)] for name in wanted if plain(name) in alike}
    places |= {name: place for place, name in enumerate(present)}
    if missing := [name for name in wanted if name not in places]:
        raise UserError(
            f"{origin} lacks {len(missing)} of the model's feature columns, "
            f"such as {missing[0]!r}. Add them, under the names that they had in training."
        )
    counts = Counter(wanted) | Counter(present)
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise UserError(
            f"Several feature columns are called {repeated[0]!r}, so they cannot be matched by "
            f"name. Give {origin} the columns of the training, in their order."
        )
    return [places[name] for name in wanted]
