"""Gives each column of a table of nodes its role: the id, a label, the split or a feature."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    LABEL,
    MASKS,
    SPLIT,
    Chosen,
    Usual,
    is_called_id,
    is_none,
    is_only_matched,
    is_unnamed,
    listing,
    mask_role,
    plain,
    select,
    usual_column,
)
from runners.datasets.base.raw import TEST, TRAIN, UNUSED, VAL
from runners.datasets.base.typed_names import typed_name


@dataclass(frozen=True)
class NodeColumns:
    id: int
    labels: list[int]
    split: int | None
    masks: list[int | None]
    """The columns that mark training, validation and test vertices."""
    features: list[int]
    unmarked: int = UNUSED
    """The split of the vertices that no mask marks."""
    others: dict[str, list[int]] = field(default_factory=dict)
    """In a typed graph, the columns with further roles, such as `references`."""


def node_columns(
    names: list[str], chosen: Chosen, path: Path, has_matrix: bool, finds_label: bool = True
) -> NodeColumns:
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
    if not ids and (column := named_id_column(names, {*labels, *reserved})) is not None:
        ids = [column]
    if not ids:
        raise UserError(
            f"{path} has no column of ids among {listing(names)}. "
            "Its header must call one `id`, or name it with --id-column. If it has no header, "
            "give --id-column and --label-column as numbers from 1."
        )
    if finds_label and not labels:
        labels = usual(LABEL, "Choose with --label-column.")
    # A pattern such as * must not make the label or the split a feature.
    named = [index for index in features if not is_only_matched(names[index], chosen.features)]
    not_splits = {*ids, *labels, *reserved, *named}
    if chosen.split is None or is_none(chosen.split):
        split = usual_column(names, SPLIT, path, not_splits)
        masks, unmarked = [usual_column(names, role, path, not_splits) for role in MASKS], UNUSED
    else:
        split, masks, unmarked = _chosen_split(names, chosen.split, path)
    taken = {*ids, *labels, split, *masks}
    if is_none(chosen.split):
        split, masks = None, []
    if chosen.features is None and not has_matrix:
        features = [index for index, name in enumerate(names) if _may_be_feature(name)]
    features = [index for index in features if index not in taken]
    return NodeColumns(ids[0], labels, split, masks, features, unmarked)


def named_id_column(names: list[str], taken: Collection[int]) -> int | None:
    """Return the column that is called like `paper_id`, if it is the only one or the first."""
    found = [index for index, name in enumerate(names) if is_called_id(name) and index not in taken]
    return found[0] if len(found) == 1 or found[:1] == [0] else None


def _chosen_split(
    names: list[str], choice: str, path: Path
) -> tuple[int | None, list[int | None], int]:
    """Return `NodeColumns.split`, `masks` and `unmarked` for `--split-column`."""
    columns = select(names, choice, "--split-column", path)
    by_role = {mask_role(names[column]): column for column in columns}
    if len(columns) == 1 and None in by_role:
        return columns[0], [], UNUSED
    if None in by_role or len(by_role) < len(columns):
        raise UserError(
            f"{path}: --split-column matches {listing([names[column] for column in columns])}. "
            "Name one column of train, val and test, or masks such as is_train,is_val,is_test."
        )
    unmarked = next((role for role in (TRAIN, TEST) if role not in by_role), UNUSED)
    return None, [by_role.get(role) for role in (TRAIN, VAL, TEST)], unmarked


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
