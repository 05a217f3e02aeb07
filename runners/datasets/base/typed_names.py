"""Column names with a type, as Neo4j and LDBC write them: `pageId:ID(Page)`, `a:float`."""

import re
from typing import NamedTuple

_ROLES = ("id", "start_id", "end_id", "label", "type", "ignore")
_VALUES = "int|long|float|double|boolean|byte|short|char|string|point|duration|vector"
_TIMES = "(?:local)?(?:date|time|datetime)"
_TYPED = re.compile(
    rf"(.*):({'|'.join(_ROLES)}|{_VALUES}|{_TIMES})(?:\[\])?(?:\((.*)\))?(?:\{{.*\}})?",
    re.IGNORECASE,
)


class TypedName(NamedTuple):
    name: str
    role: str = ""
    """The type in lower case, if it says what the column is for, as `start_id` does."""
    id_space: str = ""
    """The kind of vertex that the column's ids belong to."""


def typed_name(name: str) -> TypedName:
    """Split a column's name. One without a type is returned whole."""
    if (match := _TYPED.fullmatch(name)) is None:
        return TypedName(name)
    kind = match[2].lower()
    return TypedName(match[1], kind if kind in _ROLES else "", match[3] or "")
