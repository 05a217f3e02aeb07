"""Finding the files that a command needs: those that it names, and those that they import."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

from runners.base.errors import UserError, describe_os_error
from runners.base.files import file_sha256

_SCRIPTS = (".py", ".sh")
_SCRIPT_NAME = re.compile(r"[\w./-]+\.(?:py|sh)\b")


def program_files(words: Sequence[str]) -> dict[str, str]:
    """Return a hash of each file of the command, by its path from the current folder or the root.

    An absolute path counts only if it is a script. Others are each host's own programs or data.
    """
    found: dict[str, str] = {}

    def add(path: Path, root: Path) -> None:
        """`root` is the folder in which Python looks first for this file's imports."""
        if (name := os.path.normpath(path)) in found or not os.path.isfile(path):
            return
        found[name] = file_hash(path)
        if path.suffix == ".py":
            for imported in _imported(path, root):
                add(imported, root)
        elif path.suffix == ".sh":
            for script in _SCRIPT_NAME.findall(path.read_text(errors="replace")):
                for called in (Path(script), path.parent / script.lstrip("/")):
                    add(called, called.parent)

    # The system looks for a first word without a slash in PATH, and not in the current folder.
    candidates = words if "/" in words[0] else words[1:]
    names = [named_path(word) for word in candidates]
    try:
        for path in map(Path, names):
            if not path.is_absolute() or path.suffix in _SCRIPTS:
                add(path, path.parent)
        for module in (after for word, after in pairwise(words) if word == "-m"):
            for path in _module_files(Path(), f"{module}.__main__"):
                add(path, Path())
    except OSError as error:
        raise UserError(f"Cannot read the command's file {describe_os_error(error)}.") from None
    return dict(sorted(found.items()))


def named_path(word: str) -> str:
    """Return the part of a command's word that may be a path: all of it, or FILE in --flag=FILE."""
    return word.partition("=")[2] if word.startswith("-") else word


def file_hash(path: Path) -> str:
    """Hash a file. Every row and trial asks, so it is read again only if it has changed."""
    status = path.stat()
    return _hash_version(path.absolute(), status.st_size, status.st_ctime_ns)


@cache
def _hash_version(path: Path, _size: int, _changed: int) -> str:
    return file_sha256(path)[:20]


def _imported(path: Path, root: Path) -> Iterator[Path]:
    """Yield the paths that the imports in a Python file may stand for."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # The program's own Python reports it, or is newer than ours.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(root, alias.name)
        elif isinstance(node, ast.ImportFrom):
            start = path.parent.joinpath(*[".."] * (node.level - 1)) if node.level else root
            for alias in node.names:
                yield from _module_files(start, f"{node.module or ''}.{alias.name}")


def _module_files(folder: Path, module: str) -> Iterator[Path]:
    """Yield the paths at which `module` and each of its parent packages may lie in `folder`."""
    for part in filter(None, module.split(".")):
        yield from (folder / f"{part}.py", folder / part / "__init__.py")
        folder /= part
