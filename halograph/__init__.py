"""Halograph: train graph neural networks across servers.

The supported interface is the `halograph` command, `configs.py`, the result files, and the names
in `__all__`. Every other module, and the packages `ae`, `launcher` and `runners`, are internal.
"""

from runners import __version__

__all__ = ["__version__"]
