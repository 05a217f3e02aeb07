"""The processor cores that a worker may use."""

import os

import torch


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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
