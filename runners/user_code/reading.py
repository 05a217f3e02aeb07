"""Reading the user's Python files as text, without running them.

The text joins the spec, so every host and the record have exactly the version that was read.
`kind` says in messages what a file is for, such as "model". With FILE:NAME it is also the flag.
"""

import ast
import symtable
from collections.abc import Iterator, Sequence
from importlib.util import decode_source
from itertools import product
from pathlib import Path

from runners.base.errors import UserError, describe_os_error, suggest

Sources = dict[str, str]
"""The text of modules, by dotted name. A package is NAME.__init__. The first is the one that the
user named."""

GENERATED_HEADER = "from __future__ import annotations"
"""Starts the source that is made of a class or function in a script or a notebook."""

_OUR_PACKAGES = ("halograph", "ae", "launcher", "runners")


def read_source(path: Path, kind: str) -> str:
    """Return the text of a Python file, once its syntax is checked."""
    try:
        source = decode_source(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the {kind} {describe_os_error(error)}.") from None
    except (SyntaxError, UnicodeError, LookupError):
        raise UserError(
            f"{path} is not text that Python reads. Save the {kind} as a Python file in UTF-8."
        ) from None
    try:
        compile(source, path, "exec")
    except (SyntaxError, ValueError) as error:  # Before Python 3.11.4, a null byte is a ValueError.
        line = getattr(error, "lineno", None)
        reason = error.args[0]
        where = f"{path}, line {line}" if line else path
        raise UserError(f"{where}: {reason}. It must be Python.") from None
    return source


def split_reference(reference: str) -> tuple[str, str]:
    """Split FILE:NAME. The file is empty if there is no colon."""
    file, _, name = reference.rpartition(":")
    return file, name


def read_reference(
    reference: str, kind: str, built_in: Sequence[str], example: str
) -> tuple[Path, str]:
    """Return the path and the text of FILE in FILE:NAME, after checking that it has NAME."""
    file, name = split_reference(reference)
    if not file:
        hint = suggest(name, built_in) if built_in else f"Give it as in {kind}.py:{example}."
        if name.endswith(".py"):
            hint = f"Add a name: {name}:{example}."
        raise UserError(f"--{kind} {reference} is neither built in nor FILE:NAME. {hint}")
    path = Path(file).expanduser()
    source = read_source(path, kind)
    names = symtable.symtable(source, file, "exec")
    if name not in names.get_identifiers() and "import *" not in source:
        defined = [symbol.get_name() for symbol in names.get_symbols() if symbol.is_namespace()]
        raise UserError(f"{file} defines no {name!r}. It has: {', '.join(defined) or 'none'}.")
    return path, source


def with_imported_files(path: Path, source: str, kind: str) -> Sources:
    """Return `source` and those of the user's files that it imports, directly or not.

    They are looked for where Python would if it ran `path`, its package, or a script in the current
    folder, if `path` lies below that.
    """
    path, here = path.absolute(), Path.cwd()
    levels = [
        node.level for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)
    ]
    depth = min(max(levels, default=0), len(path.parents) - 1)
    while depth < len(path.parents) - 1 and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    top = path.parents[depth]
    roots = [path.parent, top, *([here] if here in path.parents else [])]
    sources: Sources = {}

    def add(module: str, text: str, root: Path) -> None:
        sources[module] = text
        for name, is_relative in _imported(module, text):
            parts = name.split(".")
            for end in range(1, len(parts) + 1):
                find(parts[:end], [root] if is_relative else roots, is_relative)

    def find(parts: list[str], folders: list[Path], is_relative: bool) -> None:
        if not is_relative and parts[0] in _OUR_PACKAGES:
            return
        for folder, names in product(folders, ([*parts, "__init__"], parts)):
            file = folder.joinpath(*names[:-1], f"{names[-1]}.py")
            if file.is_file():
                if (module := ".".join(names)) not in sources:
                    add(module, read_source(file, kind), folder)
                return

    first = ".".join([*path.parent.relative_to(top).parts, path.stem.replace(".", "_")])
    add(first, source, top)
    return sources


def _imported(module: str, text: str) -> Iterator[tuple[str, bool]]:
    """Yield each full name in the imports of `module`, and whether it was written relatively."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module.split(".")[: -node.level] if node.level else []
            for alias in node.names:
                parts = [*package, *filter(None, [node.module]), alias.name]
                yield ".".join(parts), node.level > 0
