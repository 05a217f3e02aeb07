"""Running the text of the user's Python files on any host, and reporting what it raises."""

import importlib.abc
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

from runners.base.errors import UserError
from runners.user_code.reading import Sources, split_reference

_USER_FILE = "__halograph_file__"
"""The global that marks a module as the user's, and holds the name of its file."""


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Lets `import` find the modules in `sources`."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        is_package = any(name.startswith(f"{fullname}.") for name in self._sources)
        if not is_package and fullname not in self._sources:
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        is_package = hasattr(module, "__path__")
        name = f"{module.__name__}.__init__" if is_package else module.__name__
        run_source(self._sources.get(name, ""), _file_of(name), module)


def _file_of(name: str) -> str:
    return f"{name.replace('.', '/')}.py"


def run_source(source: str, file: str, module: ModuleType) -> None:
    """Run `source` in `module`, as if it had been read from `file`."""
    # PyG reads its subclasses' source, and tracebacks show it.
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    vars(module).update({"__file__": file, _USER_FILE: file})
    exec(compile(source, file, "exec"), vars(module))


def import_reference(reference: str, sources: Sources, kind: str) -> Any:
    """Run `sources`, and return what NAME in FILE:NAME stands for in the first of them."""
    (first, source), *others = sources.items()
    package = first.rpartition(".")[0]
    if others or package:
        sys.meta_path.insert(0, _Importer(sources if package else dict(others)))
    if package:
        module = importlib.import_module(first.removesuffix(".__init__"))
    else:  # Under its own name, a `models.py` or `types.py` would hide another module.
        module = sys.modules[f"halograph_{kind}"] = ModuleType(f"halograph_{kind}")
        run_source(source, f"{first}.py", module)
    _, name = split_reference(reference)
    if not hasattr(module, name):
        raise UserError(f"{_file_of(first)} defines no {name!r}. Check the name after the colon.")
    return getattr(module, name)


def user_line(frames: Iterable[tuple[FrameType, int]], quote_line: bool = False) -> str | None:
    """Name the file and line of the last of `frames` that is in the user's code."""
    where = None
    for frame, number in frames:
        if (file := frame.f_code.co_filename) == frame.f_globals.get(_USER_FILE):
            line = f"`{linecache.getline(file, number).strip()}`" if quote_line else number
            where = f"{file}, line {line}"
    return where


@contextmanager
def user_errors(what: str, advice: str = "", quote_line: bool = False) -> Iterator[None]:
    """Turn any exception into a `UserError` that names the user's file and line, or else `what`.

    `quote_line` gives the line's text instead of its number, for source that was reformatted.
    """
    try:
        yield
    except (Exception, SystemExit) as error:  # The user's own program may raise anything.
        where = user_line(traceback.walk_tb(error.__traceback__), quote_line) or what
        if isinstance(error, UserError):
            raise UserError(f"{where}: {error}") from None
        if isinstance(error, ModuleNotFoundError):
            advice = "Install it on every host that runs this file."
        raise UserError(f"{where}: {type(error).__name__}: {error}. {advice}".strip()) from None
