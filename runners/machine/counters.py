"""Reading the counters of processor time that the kernel keeps, and what `nvidia-smi` shows."""

import os
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_CPUS = Path("/sys/devices/system/cpu")
_STATES = {
    "busy": ("user", "nice", "system"),
    "idle": ("idle", "iowait"),
    "interrupts": ("irq", "softirq"),
    "steal": ("steal",),
}
# A power cap is not among them: it is how a GPU normally runs under full load.
_GPU_SLOWDOWNS = ("hw_thermal_slowdown", "sw_thermal_slowdown", "hw_power_brake_slowdown")
_GPU_SHARING_SERVER = "nvidia-cuda-mps-server"


def allowed_cores() -> list[int]:
    """Return the numbers of the cores that this process's affinity and cpuset allow."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def core_seconds(cores: Collection[int]) -> dict[str, dict[str, float]]:
    """Return, per core, the seconds in each of `_STATES`, and those slowed by `heat`."""
    times = psutil.cpu_times(percpu=True)
    # A container may list only its own cores, and number them from 0.
    numbers = cores if len(times) == len(cores) else range(len(times))
    result = {}
    for core, core_times in zip(numbers, times, strict=True):
        if core in cores:
            seconds = {"heat": _heat_seconds(core)}
            for state, names in _STATES.items():
                seconds[state] = sum(getattr(core_times, name, 0.0) for name in names)
            result[str(core)] = seconds
    return result


def _heat_seconds(core: int) -> float:
    """Return how long the core was slowed for its temperature. Only Intel's on Linux tell."""
    files = (_CPUS / f"cpu{core}/thermal_throttle").glob("*_throttle_total_time_ms")
    with suppress(OSError, ValueError):
        return max(int(file.read_text()) for file in files) / 1000
    return 0.0


def group_seconds(group: Path) -> dict[str, float]:
    """Return the core-seconds that a cgroup `used` and was `throttled`, as far as it tells."""
    seconds = {}
    with suppress(OSError, ValueError):
        stat = dict(map(str.split, (group / "cpu.stat").read_text().splitlines()))
        if "usage_usec" in stat:  # Version 2.
            seconds["throttled"] = int(stat.get("throttled_usec", 0)) / 1e6
            seconds["used"] = int(stat["usage_usec"]) / 1e6
        else:
            seconds["throttled"] = int(stat.get("throttled_time", 0)) / 1e9
            seconds["used"] = int((group / "cpuacct.usage").read_text()) / 1e9
    return seconds


def process_seconds(processes: Iterable[psutil.Process]) -> dict[int, float]:
    """Return the processor time of all threads of each process that still runs, by pid."""
    seconds = {}
    for process in processes:
        with suppress(OSError, psutil.Error):
            if sys.platform == "linux":  # The id from clock_getcpuclockid(3). psutil has 10 ms.
                seconds[process.pid] = time.clock_gettime(~process.pid << 3 | 2)
            else:
                seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def descendants_seconds(excluded: set[psutil.Process]) -> float:
    """Return the processor time of this process's descendants, running or waited for."""
    total = sum(os.times()[2:4])
    for process in descendants() - excluded:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def gpu_states(names: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return, by UUID, the `pids` that compute on each GPU and its active `slowdowns`.

    A GPU is named by its UUID or by nvidia-smi's index. One that is not listed is left out.
    """
    if not names:
        return {}
    reasons = ",".join(f"clocks_throttle_reasons.{name}" for name in _GPU_SLOWDOWNS)
    gpus = _nvidia_smi(f"--query-gpu=index,uuid,{reasons}", 2 + len(_GPU_SLOWDOWNS))
    programs = _nvidia_smi("--query-compute-apps=gpu_uuid,pid,process_name", 3)
    programs = [row for row in programs if _GPU_SHARING_SERVER not in row[2]]
    states = {}
    for index, uuid, *answers in gpus:
        if {index, uuid, uuid.removeprefix("GPU-")} & set(names):
            slowdowns = zip(_GPU_SLOWDOWNS, answers, strict=True)
            states[uuid] = {
                "pids": [pid for gpu, pid, _ in programs if gpu == uuid],
                "slowdowns": [name for name, answer in slowdowns if answer == "Active"],
            }
    return states


def _nvidia_smi(query: str, num_fields: int) -> list[list[str]]:
    argv = ["nvidia-smi", query, "--format=csv,noheader"]
    try:
        text = subprocess.check_output(argv, stderr=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.split(", ", num_fields - 1) for line in text.decode(errors="replace").splitlines()]
    return [row for row in rows if len(row) == num_fields]
