"""The cores and memory that this process may use: the machine's, less what cgroups and Slurm deny.

A container or a job sees the whole machine, and may have only a part of it.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_PROCESS = Path("/proc/self")


def usable_cores(num_tasks: int = 1) -> int:
    """Return the cores of this process, or the total of `num_tasks` Slurm tasks like it here."""
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    per_task, on_node = _slurm_number("CPUS_PER_TASK"), _slurm_number("CPUS_ON_NODE")
    if "SLURM_STEP_TASKS_PER_NODE" in os.environ:
        granted = per_task * num_tasks or on_node
    else:  # A batch script is no task: it has the cores of all the job's tasks on its node.
        granted = on_node or per_task
    # Without a grant, nothing says that the tasks are bound to different cores.
    limits = [(bound or 1) * num_tasks, granted] if granted else [bound or 1]
    return min(limits + [math.ceil(quota) for quota in cpu_quotas().values()])


def cpu_quotas() -> dict[Path, float]:
    """Return the quota, in cores, of each cgroup that limits this process."""
    quotas = {}
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                text = " ".join((group / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas[group] = quota / period
    return quotas


def usable_memory() -> int:
    """Return the bytes that this job's processes on this machine may use, free now or not."""
    per_core = _slurm_number("MEM_PER_CPU") * _slurm_number("CPUS_ON_NODE")
    granted = (_slurm_number("MEM_PER_NODE") or per_core) << 20
    total = int(psutil.virtual_memory().total)
    return min(total, granted or total, *_memory_limits().values())


def free_memory() -> int:
    """Return the bytes that this job's processes on this machine may yet take."""
    left = [limit - _memory_in_use(group) for group, limit in _memory_limits().items()]
    return max(0, min(int(psutil.virtual_memory().available), usable_memory(), *left))


def _memory_limits() -> dict[Path, int]:
    """Return the limit of each cgroup that has one for this process."""
    limits: dict[Path, int] = {}
    for group in _control_groups("memory"):
        # Above `memory.high`, a process is slowed to a crawl instead of being killed.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limit = int((group / name).read_text())
                limits[group] = min(limit, limits.get(group, limit))
    return limits


def _memory_in_use(group: Path) -> int:
    """Return what a cgroup and those below it use, less cached files, which the kernel gives up."""
    for name, prefix in (("memory.current", ""), ("memory.usage_in_bytes", "total_")):
        with suppress(OSError, ValueError, KeyError):
            counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            cached = int(counts[f"{prefix}active_file"]) + int(counts[f"{prefix}inactive_file"])
            return int((group / name).read_text()) - cached
    return 0


def num_tasks_here() -> int:
    """Return the number of `srun` tasks on this machine, or 1. Slurm lists them as `4(x2),3`."""
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, repeats in listed for _ in range(int(repeats or 1))]
    node = _slurm_number("NODEID")
    return counts[node] if node < len(counts) else 1


def _slurm_number(name: str) -> int:
    """Return `SLURM_<name>`, or 0 if it is unset. Slurm too writes 0 for no limit."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and its ancestors, for cgroup v1 and v2."""
    try:
        memberships = os.fsdecode((_PROCESS / "cgroup").read_bytes()).splitlines()
        mounts = os.fsdecode((_PROCESS / "mountinfo").read_bytes()).splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        for fields in (mount.split() for mount in mounts if "cgroup" in mount):
            root, folder = map(_unescaped, fields[3:5])
            kind, options = fields[-3], fields[-1]
            has_controller = all(controller in names.split(",") for names in (controllers, options))
            if (kind == "cgroup" and has_controller) or (kind == "cgroup2" and not controllers):
                # A container may have only its own part of the hierarchy mounted.
                group = Path(path).relative_to(root) if Path(path).is_relative_to(root) else Path()
                yield from (folder / part for part in (group, *group.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)
