"""Hashes of the code that a run executes, by part: `core`, `method`, `model` and `command`.

The source of `runners` is read when this module is imported. Workers are forked from a process that
imported it earlier, so a later edit on disk changes neither what they run nor their fingerprint.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runners.base.files import digest

if TYPE_CHECKING:  # So that the source is read before any more of it is imported.
    from runners.settings.spec import RunSpec

Code = dict[str, str]

_ROOT = Path(__file__).parents[1]
_HALO = ("methods/halo/", "settings/rules/halo.py")
_COB_MODULES = ("cob", "batches", "host_batches", "device_batches", "samplers")
_COB = (*(f"methods/granndis/{name}.py" for name in _COB_MODULES), "settings/rules/granndis.py")
METHOD_FILES = {
    "full-batch": ("methods/granndis/full_batch.py",),
    "flx": ("methods/granndis/flx.py", "settings/rules/granndis.py"),
    "cob": _COB,
    "eas": _COB,
    "pipeline": ("methods/pipeline/", "settings/rules/pipeline.py"),
    "vertex-cut": ("methods/vertex_cut/", "settings/rules/vertex_cut.py"),
    "bulk-sampling": ("methods/bulk_sampling/", "settings/rules/bulk_sampling.py"),
    "min-cover": ("methods/min_cover/", "settings/rules/min_cover.py"),
    "bns": ("methods/bns/", *_HALO),
    "pipegcn": ("methods/pipegcn/", *_HALO),
    "auto": ("settings/rules/auto.py",),
    "command": ("command/", "settings/rules/command.py"),
}
"""The files and folders that only some methods run. Every other file is part of `core`."""


def _hash_file(name: str) -> str:
    try:
        return digest((_ROOT / name).read_text(encoding="utf-8", errors="replace"))
    except OSError:  # An editor is replacing it.
        return ""


def _hash_modules() -> dict[str, str]:
    """Hash each module of `runners`. Editors' backups and lock files are not modules."""
    paths = (path.relative_to(_ROOT) for path in _ROOT.rglob("*.py"))
    modules = (path for path in paths if all(map(str.isidentifier, path.with_suffix("").parts)))
    return {path.as_posix(): _hash_file(path.as_posix()) for path in modules}


_hashes = _hash_modules()
_checked: set[str] = set()


def check_imports() -> None:
    """Read again the modules that were imported since the last call. If one was edited meanwhile,
    either version may have been imported, so it gets a hash that matches neither."""
    for name in _imported_files() - _checked:
        _checked.add(name)
        current = _hash_file(name)
        if current != _hashes.get(name):
            _hashes[name] = digest([_hashes.get(name), current])


def _imported_files() -> set[str]:
    prefix = f"{_ROOT}/"
    files = [
        getattr(module, "__file__", None) or ""
        for name, module in list(sys.modules.items())
        if name.startswith(("runners", "__main"))
    ]
    return {file.removeprefix(prefix) for file in files if file.startswith(prefix)}


def fingerprint(spec: "RunSpec") -> Code:
    """Return a hash of each part of the code that this process would run for `spec`."""
    check_imports()
    candidates = spec.rules.candidates(num_servers=2)
    methods = {spec.method, *(candidate["method"] for candidate in candidates)}
    of_method = tuple(file for method in methods for file in METHOD_FILES.get(method, ()))
    if spec.method_source:
        of_method += _HALO
    not_core = tuple(file for files in METHOD_FILES.values() for file in files)
    parts: dict[str, dict[str, object]] = {
        "core": {name: _hashes[name] for name in _hashes if not name.startswith(not_core)},
        "method": {name: _hashes[name] for name in _hashes if name.startswith(of_method)},
    }
    for name, value in spec.model_dump(mode="json", exclude_none=True).items():
        if name.startswith("command"):
            parts.setdefault("command", {})[name] = value
        elif name == "model_source":
            parts["model"] = {name: value}
        elif name.endswith("_source"):  # Any other code of the user's, such as a policy.
            parts["method"][name] = value
    return {part: digest(content) for part, content in parts.items()}


def changed_parts(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the parts in which two fingerprints differ, or none if either is unknown."""
    parts = {**before, **now} if before and now else {}
    return [part for part in parts if before.get(part) != now.get(part)]


def combined(codes: Sequence[Code]) -> Code:
    """Return the fingerprint of a run that executed all of `codes`. Where they differ it matches
    none of them."""
    result = {}
    for part in dict.fromkeys(part for code in codes for part in code):
        hashes = sorted({code.get(part, "") for code in codes})
        result[part] = hashes[0] if len(hashes) == 1 else digest(hashes)
    return result
