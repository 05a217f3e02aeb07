"""The settings that name a user's function as FILE:FUNCTION, and the source that each brings."""

import json

from runners.base.errors import UserError
from runners.settings.metrics import BUILT_IN_METRICS
from runners.settings.rules.base import Settings, flag
from runners.user_code.reading import read_reference, with_imported_files

OPTIMIZERS = ("adam", "adamw", "sgd")
FUNCTION_SETTINGS = {"loss": (), "metric": BUILT_IN_METRICS, "optimizer": OPTIMIZERS}
"""Each with the names that it takes in place of a function."""

_MAX_BYTES = 110_000  # All of a user's code reaches the ranks inside one environment variable.


def function_sources(settings: Settings) -> Settings:
    """Return each function's source, as `loss_source` and so on. A stored spec keeps its own."""
    found: Settings = {}
    for kind, built_in in FUNCTION_SETTINGS.items():
        reference, sources = settings[kind], settings[f"{kind}_source"]
        if reference is None or reference in built_in:
            sources = None
        elif not sources:
            path, source = read_reference(reference, kind, built_in, example=f"my_{kind}")
            sources = with_imported_files(path, source, kind)
        found[f"{kind}_source"] = sources
    code = [value for name, value in (settings | found).items() if name.endswith("_source")]
    if any(found.values()) and len(json.dumps(code)) > _MAX_BYTES:
        raise UserError(
            f"Your code has over {_MAX_BYTES:,} bytes in all. Put the loss, metric and optimizer "
            "in a file of their own, and install what they need as a package on every host."
        )
    for name in ("class_weights", "label_smoothing"):
        if settings["loss"] and settings[name]:
            raise UserError(
                f"{flag(name)} changes the built-in loss, which --loss replaces. Leave it out, "
                "and do the same in your function."
            )
    return found
