"""Ending a run's process with a message instead of a traceback."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from runners.base import events
from runners.base.errors import UserError, describe_os_error

# What torch's GPU and CPU allocators say when they run out of memory.
_NO_MEMORY = re.compile("CUDA (error: )?out of memory|DefaultCPUAllocator")


def is_out_of_memory(error: BaseException) -> bool:
    is_torchs = isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error))
    return isinstance(error, MemoryError) or bool(is_torchs)


@contextmanager
def advising_on_memory(phase: str, advice: str) -> Iterator[None]:
    """Turn a lack of memory into a `UserError`. The innermost phase gives the advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"Out of memory while {phase}. {advice}") from None


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn what the user can fix into one message and exit code 1. Bugs keep their traceback."""
    try:
        yield
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{describe_os_error(error)}. Check the disk's space and permissions."
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        message = "Out of memory. Free some, or use a machine that has more."
    else:
        return
    events.emit("error", text=message)
    sys.exit(1)
