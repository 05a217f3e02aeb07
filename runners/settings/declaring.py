"""How a setting is declared: as a field of a `SettingsGroup`, with `setting` or `option`."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from runners.settings.tags import Affects


@dataclass(frozen=True)
class Declaration:
    """What a setting declares besides its type, its limits and its field's default."""

    affects: Affects
    help: str | None
    """Without it, the setting has no flag."""
    fallback: Any
    """For a field that defaults to None, what holds then. It is a value, a value for each method
    or model, or words that describe it."""
    metavar: str | None


class SettingsGroup(BaseModel):
    """Settings that belong together. `RunSpec` inherits the fields of every group."""

    # Only `RunSpec` validates anything, so the groups' schemas are never built.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    heading: ClassVar[str]
    """The title of the group's section in `--help`."""

    @classmethod
    def declaration(cls, name: str) -> Declaration:
        metadata = cls.model_fields[name].metadata
        return next(item for item in metadata if isinstance(item, Declaration))

    @classmethod
    def fallbacks(cls, *names: str) -> dict[str, Any]:
        """Return the declared values of options, for a method that takes them."""
        return {name: cls.declaration(name).fallback for name in names}


def setting(
    affects: Affects,
    help_text: str | None,
    *,
    default: Any = None,
    if_unset: Any = None,
    metavar: str | None = None,
    **limits: Any,
) -> Any:
    """Declare a setting of every method.

    Give `default` for a fixed value. Give `if_unset` where the spec must keep None, since what
    holds then depends on the data, the cluster or other settings.
    """
    field = Field(default, **limits)
    field.metadata.append(Declaration(affects, help_text, if_unset, metavar))
    return field


def option(affects: Affects, help_text: str | None, *, default: Any = None, **details: Any) -> Any:
    """Declare a setting that only some methods take, and the others refuse.

    The rules of a method that takes it fill in `default`. Under any other method it stays None.
    """
    return setting(affects | Affects.METHOD, help_text, if_unset=default, **details)


def as_flag_text(value: Any) -> Any:
    """Turn a number or a list, given from Python, into the text that a flag would take."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value) if type(value) in (int, float) else value


FlagText = Annotated[str | None, BeforeValidator(as_flag_text)]
Switch = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]
"""A bool for which None means False, as it does in stored records."""
WireType = Literal["float32", "bfloat16", "int8"]
