"""Calling a method's code so that a crash or a hang in it is reported with its file and line."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from runners.base import events
from runners.base.errors import UserError
from runners.comm.default_group import NOT_INITIALIZED, as_default, default_group
from runners.user_code.importing import user_errors, user_line

_SEE_DOCS = "docs/methods.md shows what a method is given and must return."
_WATCH_SECONDS = 0.25


class _TransferError(BaseException):
    """Carries a transfer's failure, such as a lost peer, past the handlers for users' errors."""


@contextmanager
def _guarded(what: str) -> Iterator[None]:
    """Name the user's line for any error, and refuse transfers that the record would miss."""
    with user_errors(what, _SEE_DOCS), as_default(None):
        try:
            yield
        except ValueError as error:
            if NOT_INITIALIZED not in str(error):
                raise
            raise UserError(
                "a method cannot use torch.distributed, whose bytes would not be counted. "
                "self.worker has rank, halo, all_reduce and all_gather."
            ).with_traceback(error.__traceback__) from None


class Calls:
    """`reference` is FILE:CLASS for a user's method, and None for one of ours."""

    def __init__(self, reference: str | None, timeout: float | None) -> None:
        self._reference, self._group = reference, default_group()
        self.is_user_method = reference is not None
        self.num_open_transfers = 0
        self._running: tuple[int, float] | None = None
        """The thread that is in the method's own code, and the time at which it entered."""
        if self.is_user_method and timeout is not None:
            threading.Thread(target=self._watch, args=(timeout,), daemon=True).start()

    @contextmanager
    def calling(self, name: str) -> Iterator[None]:
        """Run the method's function `name` in here."""
        self._running = threading.get_ident(), time.monotonic()
        try:
            with _guarded(f"{self._reference}.{name}") if self.is_user_method else nullcontext():
                yield
        except _TransferError as error:
            raise error.args[0] from None
        finally:
            self._running = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wait for other workers in here. That time does not count as the method's own."""
        running, self._running = self._running, None
        started = time.monotonic()
        try:
            with as_default(self._group):
                yield
        except RuntimeError as error:
            raise _TransferError(error) from None
        if running is not None:
            thread, entered = running
            self._running = thread, entered + time.monotonic() - started

    def _watch(self, timeout: float) -> None:
        while True:
            running = self._running
            if running is not None:
                thread, entered = running
                if time.monotonic() - entered >= timeout:
                    break
            time.sleep(_WATCH_SECONDS)
        frames = list(traceback.walk_stack(sys._current_frames()[thread]))
        where = user_line(frames[::-1]) or self._reference
        events.emit(
            "error",
            text=f"{where}: the method hangs: one call has taken over {timeout:g} s. If it needs "
            "that long, raise --stall-timeout.",
        )
        os._exit(1)
