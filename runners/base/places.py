"""The default folders of the cache and the datasets, and the expansion of paths."""

import os
import re
from pathlib import Path

from runners.base.errors import UserError

CACHE_VARIABLE = "HALOGRAPH_CACHE"
PRIVATE_FOLDER = "~/.halograph"
"""Holds code instead of the cache, if other users can write to the cache."""


def cache_folder(chosen: str | None = None) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "halograph"
    return Path(chosen or os.environ.get(CACHE_VARIABLE) or base).expanduser().absolute()


def dataset_folder(chosen: str | None, cache: Path) -> Path:
    return Path(expanded(chosen)) if chosen else cache / "datasets"


def expanded(path: str) -> str:
    """Expand `~` and this machine's variables. A `$` in a path that exists is left alone."""
    path = os.path.expanduser(os.path.expandvars(path))
    unset = re.match(r".*\$\{?([A-Za-z_]\w*)[^/]*", path)
    if unset and not os.path.exists(unset[0]):
        raise UserError(f"The variable {unset[1]} in {path} is not set. Set it, or spell it out.")
    return path
