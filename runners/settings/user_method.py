"""The settings of `--method FILE:CLASS`: its source, and the options that it declares."""

import json
from collections.abc import Collection
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from runners.base.errors import UserError
from runners.settings.rules import METHOD_RULES
from runners.settings.rules.base import Settings, flag
from runners.user_code.method_file import declared
from runners.user_code.reading import Sources, read_reference, with_imported_files

_MAX_BYTES = 50_000  # It reaches the ranks inside one environment variable, with the model's.
# The flags of the commands that train, the keys of a row in a sweep, and a method's own members.
_RESERVED = {
    *("config", "servers", "workers", "link", "stall_timeout", "out", "resume", "retries"),
    *("detach", "steps", "help", "point", "series", "command", "command_files"),
    *("method_source", "method_options"),
    *("options", "exact", "worker", "epoch", "state", "set_up", "begin_epoch", "end_epoch"),
    *("exchange_rows", "exchange_gradients", "sum_gradients"),
}


def read_method(reference: str) -> Sources:
    path, source = read_reference(reference, "method", list(METHOD_RULES), example="MyMethod")
    return with_imported_files(path, source, "method")


def declared_options(reference: str, sources: Sources, taken: Collection[str]) -> dict[str, Any]:
    """Return the declared options with their defaults. None may have a name that is `taken`."""
    options = declared(reference, sources)[0]
    if clashes := options.keys() & {*taken, *_RESERVED}:
        raise UserError(f"{reference}: Halograph uses the name {min(clashes)!r}. Choose another.")
    return options


def with_user_method(settings: Settings, taken: Collection[str]) -> Settings:
    """Add the method's source to `settings`, and move its options into `method_options`."""
    reference = settings["method"]
    sources = settings.get("method_source") or read_method(reference)
    if len(json.dumps(sources)) > _MAX_BYTES:
        raise UserError(
            f"The code of {reference} has over {_MAX_BYTES:,} bytes. Put the method in a file of "
            "its own, and install what it needs as a package on every host."
        )
    stored = settings.get("method_options") or {}
    options = {}
    for name, default in declared_options(reference, sources, taken).items():
        value = stored.get(name, default) if settings.get(name) is None else settings[name]
        options[name] = _converted(name, value, default)
    others = {name: value for name, value in settings.items() if name not in options}
    return others | {"method_source": sources, "method_options": options}


def _converted(name: str, value: Any, default: Any) -> Any:
    """Return `value` in the type of its `default`. With None, any number or text will do."""
    kind: Any = int | float | bool | str | None if default is None else type(default)
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].lower()
        raise UserError(
            f"{flag(name)} {value!r} is not valid: {reason}, as its default is {default!r}."
        ) from None
