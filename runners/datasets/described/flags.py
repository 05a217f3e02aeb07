"""How the column flags apply to a `graph.toml`, and how messages name flags and keys."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, is_none
from runners.datasets.described.description import COLUMN_KEYS, Description, EdgeEntry, NodeEntry
from runners.settings.rules.base import flag
from runners.settings.tasks import NUMBERS

_FOR_ALL_TABLES = ("scale", "dangling", "unlabelled", "label_bin")
_OTHER_FLAGS = {
    "edge_split": ("edge_split_column", "split_column"),
    "edge_label": ("edge_label_column", "label_column"),
    "edge_features": ("edge_feature_columns", "feature_columns"),
    "edge_known": ("edge_known_columns", "known_columns"),
    "sides": ("sides", "source and target"),
}
_FLAG = re.compile(
    rf"--({'|'.join(key.replace('_', '-') for key in COLUMN_KEYS)})\b"
    r"(?:[ =]('[^']*'|(?:none|drop|add|\d+)\b))?"
)


def with_flags(description: Description, chosen: Chosen) -> Description:
    """Let the flags that can hold for every table replace their keys, and refuse the others."""
    given: dict[str, Any] = chosen.key()
    names = {name: (key, key) for key, name in COLUMN_KEYS.items()} | _OTHER_FLAGS
    for name, value in given.items():
        if name not in _FOR_ALL_TABLES and not (name == "weight" and is_none(value)):
            setting, key = names[name]
            raise UserError(
                f"{flag(setting)} does not say which table it is for. Leave it out, and set {key} "
                f"in {description.path}."
            )

    def for_table(entry: NodeEntry | EdgeEntry) -> Chosen:
        if entry.chosen.label_bin and chosen.label_kind == NUMBERS:
            raise UserError(
                f"{description.path}: {entry.key}.label_bins makes classes. Remove it, or leave "
                "out --task regression."
            )
        return replace(entry.chosen, **given)

    return description.with_chosen(for_table)


def label_settings(description: Description) -> dict[str, Any]:
    """Return the keys of the labelled table that the checks of labels read, as settings."""
    entries = [entry] if (entry := description.labelled()) else description.entries()
    return {
        key: value
        for entry in entries
        for key in ("label_column", "unlabelled", "label_bins")
        if (value := getattr(entry.chosen, COLUMN_KEYS[key])) is not None
    }


def in_keys(text: str) -> str:
    """Reword a message about a table, so that it names keys in place of flags."""

    def as_key(match: re.Match[str]) -> str:
        key, value = match[1].replace("-", "_"), match[2]
        if value is None:
            return key
        return f"{key} = {value}" if value.isdecimal() else f'{key} = "{value.strip(chr(39))}"'

    return _FLAG.sub(as_key, text)


def in_edge_flags(text: str, subjects: list[Path | str]) -> str:
    """Reword a message that begins with one of `subjects`, so that it names the edges' flags."""
    if not text.startswith(tuple(f"{subject}{mark}" for subject in subjects for mark in " ,:")):
        return text
    return re.sub(r"--(?=label-column|split-column|feature-columns|known-columns)", "--edge-", text)
