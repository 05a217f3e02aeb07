"""Finds the columns of the edges' sources and targets."""

import re
from collections.abc import Sequence
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    LABEL,
    SOURCE,
    TARGET,
    TIME_WORDS,
    WEIGHT,
    Chosen,
    column_numbers,
    count_roles,
    is_called_id,
    is_unnamed,
    listing,
    plain,
    select,
    shown,
    usual_column,
)
from runners.datasets.base.typed_names import typed_name

_ROW_IDS = ("id", "edgeid", "linkid", "rowid", "uuid", "guid")
_USERS = {"user", "customer", "shopper", "listener", "viewer", "reader"}
_ITEMS = {"item", "product", "movie", "film", "artist", "song", "track", "book", "video", "game"}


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


def user_and_item(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the only column that is named after users, and the only one named after items."""
    kinds = [plain(name).removesuffix("id") for name in names]
    users, items = ([c for c, kind in enumerate(kinds) if kind in of] for of in (_USERS, _ITEMS))
    return (users[0], items[0]) if len(users) == len(items) == 1 else None


def end_columns(names: list[str], chosen: Chosen, path: Path) -> tuple[int, int]:
    """Return the columns of the sources and the targets in a table with a header."""
    fix = "Choose with --source-column and --target-column."
    sources = select(names, chosen.source, "--source-column", path)
    targets = select(names, chosen.target, "--target-column", path)
    source = sources[0] if sources else usual_column(names, SOURCE, path, targets, fix)
    target = targets[0] if targets else usual_column(names, TARGET, path, sources, fix)
    named = [index for index, name in enumerate(names) if not is_unnamed(name)]
    if source is None and target is None and (twins := twin_columns(names)):
        source, target = twins
    elif source is None or target is None:
        source, target = _two_left(names, named, source, target)
    if source is None and target is None:
        source, target = user_and_item(names) or (None, None)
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


def _two_left(
    names: list[str], named: list[int], source: int | None, target: int | None
) -> tuple[int | None, int | None]:
    """Complete the ends from the only two columns, or the only two that are called ids."""
    found = {end for end in (source, target) if end is not None}
    pair = named
    if len(named) != 2:  # `id` and `edge_id` number the rows.
        ids = [c for c in named if is_called_id(names[c]) and plain(names[c]) not in _ROW_IDS]
        pair = sorted({*ids, *found})
    if len(pair) != 2 or not found <= set(pair):
        return source, target
    if not found:
        return pair[0], pair[1]
    (other,) = set(pair) - found
    if count_roles([names[other]], [WEIGHT, LABEL]) or plain(names[other]) in TIME_WORDS:
        return source, target
    return (other, target) if source is None else (source, other)
