"""How much memory a worker has, and how much it used.

On a CPU, only memory that no file backs is counted: the kernel takes a mapped file's pages back
when it needs them. Files in a tmpfs are memory, and do count.
"""

import ctypes
import math
import os
import re
import threading
from functools import cache
from pathlib import Path
from time import sleep

import psutil
import torch

from runners.machine.limits import free_memory

USABLE_SHARE = 0.8

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_STATUS = Path("/proc/self/status")
_UNBACKED = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)
_SHORTEST_PAUSE, _LONGEST_PAUSE, _FASTEST_GROWTH = 0.002, 0.025, 4e9  # Seconds, and bytes in one.


class _HostWatch:
    """The kernel's own peak includes mapped files, so ours is sampled. Little is missed: below the
    `limit`, what a worker has once used stays with it, and near it the samples are frequent."""

    def __init__(self) -> None:
        self.limit, self._highest, self._lock = math.inf, 0, threading.Lock()
        threading.Thread(target=self._watch, name="memory", daemon=True).start()

    @property
    def peak(self) -> int:
        self._sample()
        return self._highest

    def _sample(self) -> int:
        with self._lock:
            used = _unbacked_bytes()
            self._highest = max(self._highest, used)
            return used

    def _watch(self) -> None:
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        while True:
            room = self.limit - self._sample()
            if room < 0 and trim is not None:
                trim(0)
            sleep(min(max(room / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE))


@cache
def _host_watch(process_id: int) -> _HostWatch:
    """A forked process has no threads, and needs one for itself."""
    return _HostWatch()


def _unbacked_bytes() -> int:
    if not psutil.LINUX:
        return int(psutil.Process().memory_info().rss)
    return 1024 * sum(map(int, _UNBACKED.findall(_STATUS.read_bytes())))


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the kernel, only to fault them in next step."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def keep_within(device: torch.device, budget: int) -> None:
    """On a CPU, return freed memory to the kernel whenever `budget` more bytes are in use than now.

    The gaps in a heap that is kept can grow as large as what is in use, over many epochs.
    """
    if device.type == "cpu":
        _host_watch(os.getpid()).limit = _unbacked_bytes() + budget


def memory_budget(device: torch.device, num_sharers: int) -> int:
    """Return this worker's share of its device's free memory, in bytes."""
    if device.type != "cpu":
        free = torch.get_device_module(device).mem_get_info(device)[0]
    else:
        free = free_memory()
    return int(USABLE_SHARE * free / num_sharers)


def peak_memory(device: torch.device) -> int:
    """Return the most bytes that were in use. On a CPU, watching begins with the first call."""
    if device.type != "cpu":
        return int(torch.get_device_module(device).max_memory_allocated(device))
    return _host_watch(os.getpid()).peak


def forget_probes(device: torch.device) -> None:
    """Free the GPU memory that trials and probes left cached, and reset the peak."""
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()
        torch.get_device_module(device).reset_peak_memory_stats(device)


def resident_memory(device: torch.device) -> int:
    """Return the bytes in use now, counted as `peak_memory` counts them."""
    if device.type != "cpu":
        return int(torch.get_device_module(device).memory_allocated(device))
    return _unbacked_bytes()
