"""Where things live by default."""

import os
from pathlib import Path

CACHE_VARIABLE = "HALOGRAPH_CACHE"


def cache_folder(chosen: str | None = None) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "halograph"
    return Path(chosen or os.environ.get(CACHE_VARIABLE) or base).expanduser().absolute()


def dataset_folder(chosen: str | None, cache: Path) -> Path:
    return Path(chosen).expanduser() if chosen else cache / "datasets"
