"""Calling the user's `on_epoch` from inside the launcher."""

import traceback
from collections.abc import Callable

import numpy as np

from launcher.base.errors import LaunchError


class EpochCallback:
    """What the function raises ends the run as failed, and is kept to be raised again."""

    def __init__(self, function: Callable[[dict[str, float]], object]) -> None:
        self._function = function
        self.error: Exception | None = None

    def __call__(self, figures: dict[str, float]) -> bool:
        """Return whether to stop. A tracker's call may return a handle, which is no answer."""
        try:
            answer = self._function(figures)
        except Exception as error:  # The user's own program may raise anything.
            self.error = error
            frames = traceback.extract_tb(error.__traceback__)
            frame = frames[min(1, len(frames) - 1)]
            where = f"{frame.filename}, line {frame.lineno}"
            raise LaunchError(f"on_epoch: {where}: {type(error).__name__}: {error}") from None
        return isinstance(answer, bool | np.bool_) and bool(answer)
