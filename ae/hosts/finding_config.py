"""Finding the config if no flag names one: `configs.py`, or the artifact's `AE/configs.py`."""

import os
from pathlib import Path

from ae.hosts.config import Config, default_config, load_config
from runners.base.errors import UserError

_VARIABLE = "HALOGRAPH_CONFIG"
_USUAL, _ARTIFACTS = "configs.py", "AE/configs.py"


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
    config = load_config(path)
    usual = _place() / _USUAL
    if usual != path and usual.exists() and load_config(usual) not in (config, default_config()):
        raise UserError(
            f"{path} and {usual} disagree. Remove one of them, or choose one with --config."
        )
    return config


def _place() -> Path:
    """Return the config file, or the folder to look in."""
    return Path(os.environ.get(_VARIABLE) or os.curdir)
