"""Users' models, methods, functions and commands, as they were when they ran."""

import os
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from runners.settings.spec import RunSpec
from runners.settings.user_functions import FUNCTION_SETTINGS
from runners.user_code.program_files import named_path
from runners.user_code.reading import split_reference

REFERENCES = ("model", "method", "policy", *FUNCTION_SETTINGS)


def files_of(spec: RunSpec, command_texts: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the path and the text of each file. `command_texts` has a command's by their hash."""
    for setting in REFERENCES:
        if not (sources := getattr(spec, f"{setting}_source")):
            continue
        file = os.path.normpath(split_reference(getattr(spec, setting))[0])
        (first, text), *imported = [("", sources)] if setting == "policy" else sources.items()
        yield file, text
        # Modules are named from the folder that holds the first one's outermost package.
        top = os.path.join(os.path.dirname(file), *[os.pardir] * first.count("."))
        for module, text in imported:
            yield os.path.normpath(os.path.join(top, *module.split("."))) + ".py", text
    for path, key in (spec.command_files or {}).items():
        if key in command_texts:
            yield path, command_texts[key]


def bundled_path(path: str, reserved: tuple[str, ...]) -> str:
    """Return `path`, or one under `files/` if it is reserved or leads out of the folder."""
    parts = PurePath(path).parts
    if path in reserved or path.startswith(("/", "~")) or os.pardir in parts:
        return os.path.join("files", *(part for part in parts if part.strip("/") not in ("", "..")))
    return path


def moved(text: str, paths: Mapping[str, str]) -> str:
    """Put the new path in FILE, FILE:NAME or --flag=FILE. Any other text stays as it is."""
    for file in (named_path(text), split_reference(text)[0]):
        old = os.path.normpath(file)
        if paths.get(old, old) != old:
            return text.replace(file, paths[old], 1)
    return text
