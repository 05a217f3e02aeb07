"""How much memory a worker has, needs and used."""

import ctypes
import resource
import sys
from pathlib import Path

import numpy as np
import psutil
import torch

from runners.graph.csr import Graph, Ids
from runners.spec import RunSpec

_USABLE_SHARE = 0.8
# Hidden-width matrices per layer that autograd keeps, and that one layer needs in passing.
_KEPT_MATRICES, _PASSING_MATRICES = 5, 4
_BYTES_PER_EDGE = 8  # An int32 in the adjacency and one in its transpose.

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the kernel, only to fault them in next step."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def memory_budget(device: torch.device, num_sharers: int) -> int:
    """This worker's share of its device's free memory."""
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
    else:
        free = min(psutil.virtual_memory().available, _container_limit())
    return int(_USABLE_SHARE * free / num_sharers)


def _container_limit() -> int:
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    return int(text) if text.isdigit() else sys.maxsize


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def preloading_bytes(
    graph: Graph, own: Ids, num_workers: int, num_features: int, spec: RunSpec
) -> list[int]:
    """An estimate per worker for each depth from 0 to all, for a server with vertices `own`."""
    num_layers = spec.num_convs
    distances = graph.distances(own, num_layers)
    rows = np.cumsum(np.bincount(distances, minlength=num_layers + 2))
    edges = np.cumsum(np.bincount(distances, np.diff(graph.indptr) + 1, minlength=num_layers + 2))
    item = getattr(torch, spec.dtype).itemsize
    estimates = []
    for depth in range(num_layers + 1):
        hops_out = np.maximum(depth - 1 - np.arange(num_layers), 0)
        inputs = 2 * rows[depth] * num_features * item  # As loaded, and after dropout.
        kept = _KEPT_MATRICES * rows[hops_out].sum() * spec.n_hidden * item
        structure = _BYTES_PER_EDGE * edges[hops_out].sum()
        # A worker's halo can reach every row that its server's widest layer reads.
        passing = _PASSING_MATRICES * rows[max(depth, 1)] * spec.n_hidden * item
        estimates.append(int((inputs + kept + structure) / num_workers + passing))
    return estimates
