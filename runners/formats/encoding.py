"""How a table's columns became features: what `result.json` keeps under `dataset.encoding`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runners.base.errors import UserError

ENCODING_VERSION = 1

Cycle = Literal["year", "week", "day"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Quantity(_Stored):
    """The feature is (value - centre) / scale."""

    name: str
    fill: float | None = None
    """What a gap becomes: the column's mean in training. Older runs did not store it."""
    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    marks_gaps: bool = False
    """Whether a further feature is 1 where there was a gap."""

    def is_scaled(self) -> bool:
        return (self.centre, self.scale) != (0, 1)


class Number(_Quantity):
    kind: Literal["number"]


class Date(_Quantity):
    """The value is in days since 1970. A sine and a cosine give the place in each cycle."""

    kind: Literal["date"]
    cycles: tuple[Cycle, ...]
    day_first: bool | None = None
    """How 01/02/2024 was read, if the dates were written like that."""


class Words(_Stored):
    """A feature of 0 or 1 for each of `values`. A category has one value, and a list any number."""

    kind: Literal["category", "list"]
    name: str
    values: tuple[str, ...]
    has_other: bool = False
    """Whether a further feature stands for all other values. If not, they set no feature."""
    separator: str | None = None
    """What stood between the items of a list without brackets."""


Encoder = Annotated[Number | Date | Words, Field(discriminator="kind")]


class Encoding(_Stored):
    format_version: int
    columns: tuple[Encoder, ...]
    table: str | None = None
    """A hash of the files that it was fitted on. An older run on plain numbers has none."""
    tables: dict[str, "Encoding"] = {}
    """A typed graph has no `columns`, but an encoding for each table, as under `nodes.paper`."""
    others: tuple[str, ...] = ()
    """In one of those, the names of the features that come from another file."""
    labelled_table: int | None = None
    """Which of a typed graph's tables is predicted, counting the types and then the relations."""
    cutoffs: tuple[float, float] | None = None
    """Under a typed graph's split by time, when validation and the test begin."""

    def stored(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def changes_values(self) -> bool:
        """Whether the features are anything but the columns' own numbers."""
        return any(table.changes_values() for table in self.tables.values()) or any(
            not isinstance(column, Number) or column.is_scaled() or column.marks_gaps
            for column in self.columns
        )


def encoding_of(dataset: Mapping[str, Any], origin: object) -> Encoding | None:
    """Return the encoding of a record's `dataset`, or None if it did not come from tables."""
    stored = dataset.get("encoding")
    if stored is None:
        if not dataset.get("feature_names"):
            return None
        columns = [{"kind": "number", "name": name} for name in dataset["feature_names"]]
        stored = {"format_version": ENCODING_VERSION, "columns": columns}
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > ENCODING_VERSION:
        raise UserError(
            f"{origin} has an encoding of format {version}, newer than this release's. "
            "Upgrade Halograph."
        )
    try:
        return Encoding.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, ("encoding", *problem["loc"])))
        raise UserError(
            f"{origin} is damaged: {place}: {problem['msg']}. Restore it, or retrain."
        ) from None
