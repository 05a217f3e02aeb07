"""The usual names of a table's columns, and how names and flags find a column."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

from runners.base.errors import UserError, suggest
from runners.datasets.base.raw import TEST, TRAIN, VAL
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
TIME: Usual = (("timestamp", "datetime", "date", "unixtime", "createdat", "creationdate"),)
# A word in the name of the edges' column or array that may say which of them to hold out.
SPLIT_WORDS = {"split", "fold", "holdout", "train", "training", "test", "testing"}
TIME_WORDS = {"time", "times", "timestamp", "ts", "t", "date", "year", "month", "week", "day"}

# Words that say what part a vertex has in an edge, and not what kind of thing it is.
PARTS = {group[0] for group in (*SOURCE, *TARGET)} | {
    *("id", "idx", "index", "name", "key", "node", "vertex", "origin", "left", "right", "other"),
    *("first", "second", "parent", "child", "sender", "receiver", "recipient", "payer", "payee"),
    *("caller", "callee", "follower", "followee", "followed", "following", "friend", "contact"),
    *("neighbor", "neighbour", "partner", "subject", "object"),
}

_MASK_WORDS = {
    TRAIN: {"train", "training"},
    VAL: {"val", "valid", "validation", "dev"},
    TEST: {"test", "testing", "holdout", "heldout", "held"},
}
_CALLED_ID = re.compile(r"(^|[\s_.:-])(?i:id|uuid|guid)$|[a-z](Id|ID)$")
_NAMES_SHOWN = 8
_ONLY_FOR_TRAINING = ("--label-column", "--split-column", "--edge-split-column", "--time-column")
_ONE_COLUMN = [
    f"--{role}-column" for role in ("id", "weight", "source", "target", "edge-split", "time")
]
_NUMBERS = re.compile(r"([1-9][0-9]{0,6})(?:-([1-9][0-9]{0,6}))?")


class MissingLabelError(UserError):
    """The table lacks a chosen column that only training needs, such as the label."""


class WrongIdsError(UserError):
    """The ids do not fit the edges or the rows, so they may be in another column."""


@dataclass(frozen=True)
class Chosen:
    """The user's flags that say how columns are read, such as `--id-column`."""

    id: str | None = None
    label: str | None = None
    split: str | None = None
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
    edge_label: str | None = None
    edge_features: str | None = None
    edge_known: str | None = None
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

    @property
    def has_edge_columns(self) -> bool:
        """Whether the edges of plain tables have labels or features, which makes a typed graph."""
        return bool(self.edge_label or (self.edge_features and not is_none(self.edge_features)))

    def key(self) -> dict[str, str | int]:
        """Return the column flags that were given, for a fingerprint."""
        flags = vars(self) | dict.fromkeys(("encoding", "label_kind", "is_stored_run"))
        return {name: value for name, value in flags.items() if value is not None}


def plain(name: str) -> str:
    """Normalise a column's name, so that `Node ID`, `node_id` and `# nodeId` are equal."""
    return re.sub(r"[\s_.:#-]+", "", name).casefold()


def words_of(name: str) -> list[str]:
    """Split a name such as `fromUser_id2` into words in lower case, and numbers."""
    return [word.casefold() for word in re.findall(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def is_called_id(name: str) -> bool:
    """Whether a column's name ends as `user_id` and `userId` do."""
    return _CALLED_ID.search(typed_name(name).name) is not None


def is_called_time(name: str) -> bool:
    """Whether a column's name is like `order_date`, `unixtime` or `created_at`."""
    words = words_of(name)
    is_usual = plain(name) in TIME[0]
    return is_usual or words[1:][-1:] == ["at"] or not TIME_WORDS.isdisjoint(words)


def kind_of(name: str) -> list[str]:
    """Return the words of a column's name that say what kind of thing it holds."""
    typed = typed_name(name)
    words = words_of(typed.id_space or typed.name)
    is_part = plain(typed.name) in {name for group in (*SOURCE, *TARGET) for name in group}
    kept = [word for word in words if word not in PARTS and len(word) > 1 and word.isalpha()]
    return [] if is_part and not typed.id_space else [word.removesuffix("s") for word in kept]


def are_same_ends(names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether two pairs of columns name the same ends, as `user,item` and `userId,itemId` do."""
    if list(map(plain, names)) == list(map(plain, others)):
        return True
    kinds = list(map(kind_of, names))
    return kinds == list(map(kind_of, others)) and kinds[0] != kinds[1]


def mask_role(name: str) -> int | None:
    """Return the split that a column such as `is_test` marks, or None if its name does not say."""
    words = set(words_of(name))
    roles = [role for role, of_role in _MASK_WORDS.items() if words & of_role]
    return roles[0] if len(roles) == 1 else None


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


def is_only_matched(name: str, choice: str | None) -> bool:
    """Whether a flag chooses a column by a pattern, and not by its name."""
    words = [word.strip() for word in (choice or "").split(",")]
    is_named = plain(typed_name(name).name) in map(plain, words) or plain(name) in map(plain, words)
    return not is_named and any(fnmatchcase(name.casefold(), word.casefold()) for word in words)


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
            error = MissingLabelError if flag in _ONLY_FOR_TRAINING else UserError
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
