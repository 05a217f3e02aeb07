"""The processor cores that a worker may use."""

import os
from pathlib import Path

import torch

_GROUP_LIMIT = Path("/sys/fs/cgroup/cpu.max")


def share_of_cores(num_workers: int) -> int:
    """Cores that a scheduler has bound to this process alone are all its own."""
    allowed = _allowed_cores()
    return max(1, allowed if "SLURM_CPUS_PER_TASK" in os.environ else allowed // num_workers)


def num_at_once(device: torch.device, num_workers: int) -> float:
    """Of the workers that share this one's machine or GPU, how many run at full speed."""
    if device.type != "cpu":
        return 1
    cores = _allowed_cores() * (num_workers if "SLURM_CPUS_PER_TASK" in os.environ else 1)
    return max(cores / torch.get_num_threads(), 1)


def _allowed_cores() -> int:
    """A container may see all of a machine's cores, and have the time of only a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, _GROUP_LIMIT.read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return min(cores or 1, -(-quota // period))
