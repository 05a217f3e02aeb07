"""Scheduling the threads that carry gloo's transfers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def polite_threads() -> Iterator[None]:
    """Give threads started in this context batch scheduling, so they preempt none on waking.

    gloo's socket thread otherwise preempts the worker that holds a connection's lock, and then
    spins on that lock for a whole time slice. Where cores are scarce, that is most of the time
    of a small exchange.
    """
    is_changed = False
    with suppress(AttributeError, OSError):  # Linux only, and a container may forbid it.
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            is_changed = True
    try:
        yield
    finally:
        if is_changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
