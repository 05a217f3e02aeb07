"""Halograph: train graph neural networks across servers.

The supported interface is the `halograph` command, `configs.py`, the result files, and the names
in `__all__`. Every other module, and the packages `ae`, `launcher` and `runners`, are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from halograph.blocks import Block
from runners import __version__
from runners.methods.halo.interface import Halo, HaloMethod, Worker

if TYPE_CHECKING:
    from halograph.api import (
        Cluster,
        Graph,
        HalographError,
        Run,
        import_dgl,
        load_results,
        plan,
        predict,
        train,
    )
    from halograph.predictor import Predictor, load

__all__ = [
    "Block",
    "Cluster",
    "Graph",
    "Halo",
    "HaloMethod",
    "HalographError",
    "Predictor",
    "Run",
    "Worker",
    "__version__",
    "import_dgl",
    "load",
    "load_results",
    "plan",
    "predict",
    "train",
]


def __getattr__(name: str) -> Any:
    """Import the API on first use, since the command line and models' files do not need it."""
    if name in __all__:
        module = "predictor" if name in ("Predictor", "load") else "api"
        return getattr(import_module(f"halograph.{module}"), name)
    raise AttributeError(f"module 'halograph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
