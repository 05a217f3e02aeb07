"""Finding the config if no flag names one: `configs.py`, or the artifact's `AE/configs.py`."""

import os
from pathlib import Path
from typing import Any

from ae.hosts.config import SANDBOX, Config, config_of_file, default_config, read_values
from runners.base.errors import UserError

_VARIABLE = "HALOGRAPH_CONFIG"
_USUAL, _ARTIFACTS = "configs.py", "AE/configs.py"
_SHIPPED = {"hosts": [SANDBOX, SANDBOX]}


def default_config_path() -> Path:
    """Return the config file that a command reads if no flag names one. It may not exist."""
    place = _place()
    if not place.is_dir():
        return place
    return place / (_ARTIFACTS if (place / _ARTIFACTS).exists() else _USUAL)


def find_config() -> Config:
    """Load that file, or else return the sandbox. An unedited `configs.py` gives way to `AE/`."""
    path = default_config_path()
    if not path.exists() and _VARIABLE not in os.environ:
        return default_config()
    values = read_values(path)
    config = config_of_file(values, path)
    usual = _place() / _USUAL
    if usual == path or not usual.exists():
        return config
    usual_values = read_values(usual)
    ours, theirs = _keys_set(usual_values), _keys_set(values)
    if ours != _SHIPPED and config_of_file(usual_values, usual) != config:
        keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        raise UserError(
            f"{path} and {usual} disagree on {', '.join(keys) or 'where relative paths lead'}. "
            "Remove one of them, or choose one with --config."
        )
    return config


def _keys_set(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` without the empty ones that stand for defaults."""
    return {key: value for key, value in values.items() if value or key == "link"}


def _place() -> Path:
    """Return the config file, or the folder to look in."""
    return Path(os.environ.get(_VARIABLE) or os.curdir)
