"""How much memory a worker has, and how much it used.

On a CPU, only memory that no file backs is counted: the kernel takes a mapped file's pages back
when it needs them. Files in a tmpfs are memory, and do count.
"""

import ctypes
import os
import re
import threading
import time
from functools import cache
from pathlib import Path

import psutil
import torch

from runners.machine.limits import free_memory

USABLE_SHARE = 0.8

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_STATUS = Path("/proc/self/status")
_UNBACKED = re.compile(rb"^Rss(?:Anon|Shmem):\s*(\d+) kB", re.MULTILINE)
_SECONDS_BETWEEN_SAMPLES = 0.025


class _HostPeak:
    """The kernel's own peak includes mapped files, so ours is sampled. Little is missed: after
    `keep_freed_memory`, what a worker has once used stays with it."""

    def __init__(self) -> None:
        self._highest, self._lock = 0, threading.Lock()
        threading.Thread(target=self._watch, name="memory peak", daemon=True).start()

    def sample(self) -> int:
        """Return the peak up to now."""
        with self._lock:
            self._highest = max(self._highest, _unbacked_bytes())
            return self._highest

    def _watch(self) -> None:
        while True:
            self.sample()
            time.sleep(_SECONDS_BETWEEN_SAMPLES)


@cache
def _host_peak(process_id: int) -> _HostPeak:
    """A forked process has no threads, and needs one for itself."""
    return _HostPeak()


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
    return _host_peak(os.getpid()).sample()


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
