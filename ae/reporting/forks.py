"""A parallel `map` in forked processes, which inherit the inputs and need no pickle of them."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from runners.machine.limits import usable_cores

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_PROCESSES = 8

_inherited: Any = None


def map_in_forks(
    function: Callable[[_Item], _Result], items: Sequence[_Item], least_each: int
) -> list[_Result]:
    """Map `function` over `items`, in as many processes as get `least_each` items each.

    The first item is done before forking, so that the children inherit what it imported.
    """
    count = min(usable_cores(), len(items) // least_each, _MOST_PROCESSES)
    if count < 2:
        return list(map(function, items))
    first = function(items[0])
    fork = multiprocessing.get_context("fork")
    try:
        pool = ProcessPoolExecutor(count, fork, _inherit, (function, items))
    except OSError:  # No shared memory for its locks.
        return [first, *map(function, items[1:])]
    with pool:
        return [first, *pool.map(_apply, range(1, len(items)))]


def _inherit(*work: Any) -> None:
    global _inherited
    _inherited = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Only the parent reports Ctrl-C.


def _apply(index: int) -> Any:
    function, items = _inherited
    return function(items[index])
