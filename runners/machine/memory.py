"""How much memory a worker has, and how much it used."""

import ctypes
import resource
import sys

import psutil
import torch

from runners.machine.limits import free_memory

USABLE_SHARE = 0.8

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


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
    if device.type != "cpu":
        return int(torch.get_device_module(device).max_memory_allocated(device))
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def forget_probes(device: torch.device) -> None:
    """Free the GPU memory that trials and probes left cached, and reset the peak."""
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()
        torch.get_device_module(device).reset_peak_memory_stats(device)


def resident_memory(device: torch.device) -> int:
    """Return the bytes in use now, counted as `peak_memory` counts them."""
    if device.type != "cpu":
        return int(torch.get_device_module(device).memory_allocated(device))
    return int(psutil.Process().memory_info().rss)
