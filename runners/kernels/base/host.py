"""Running compiled kernels on CPU tensors: their types, their buffers and their threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from numba import types
from numpy.typing import NDArray
from torch import Tensor

from runners.base.scratch import active_scratch
from runners.base.spilling import large_array
from runners.compiling.jit import compiled

_Result = TypeVar("_Result")

_REALS = (
    (types.float32, types.float32),
    (types.float64, types.float64),
    (types.uint16, types.float32),  # bfloat16, which numba lacks.
)
_MIN_WORK_PER_THREAD = 1 << 20  # Elements read. For fewer, waking a thread does not pay.
_MIN_LARGE_BYTES, _LINE_BYTES = 1 << 20, 64
_PINNED_BYTES = 32 << 20


def kernel(signature: Callable[[Any, Any], tuple[Any, ...]]) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function for float32, float64 and bfloat16 tensors.

    `signature(stored type, computed type)` gives its argument types. A kernel allocates nothing,
    and may reorder its sums. NaN and infinity keep their meaning.
    """
    signatures = dict.fromkeys(signature(*reals) for reals in _REALS)
    return compiled(*signatures, fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False)


def is_compiled_for(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.float64, torch.bfloat16)


def computed_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def flat(x: Tensor) -> Any:
    """Return `x` as a flat numpy array for a kernel. It shares memory with a contiguous `x`."""
    x = x.detach().contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy().ravel()


def upload(values: NDArray[Any] | Tensor, device: torch.device) -> Tensor:
    """Put `values` on `device` without waiting for it. On a CPU, the result shares their memory."""
    tensor = torch.as_tensor(values)
    if device.type == "cpu" or not tensor.is_cpu:
        return tensor.to(device)
    return upload_into(torch.empty(tensor.shape, dtype=tensor.dtype, device=device), tensor)


def upload_into(target: Tensor, source: Tensor) -> Tensor:
    """Copy a host tensor to the contiguous `target` through pinned memory, without waiting.

    torch reuses pinned buffers but never frees them, so a large tensor goes in pieces.
    """
    size = _PINNED_BYTES // source.itemsize
    targets, sources = target.view(-1).split(size), source.reshape(-1).split(size)
    for on_device, on_host in zip(targets, sources, strict=True):
        on_device.copy_(on_host.pin_memory(), non_blocking=True)
    return target


def start_download(tensor: Tensor) -> Callable[[], Tensor]:
    """Queue a copy to the host. The result waits for that copy only, not for later work."""
    if tensor.is_cpu:
        return lambda: tensor
    landing = torch.empty(tensor.shape, dtype=tensor.dtype).pin_memory()
    landing.copy_(tensor, non_blocking=True)
    arrival = torch.get_device_module(tensor.device).Event()
    arrival.record()

    def wait() -> Tensor:
        arrival.synchronize()
        return landing

    return wait


def factors(values: Tensor | None, x: Tensor) -> tuple[Any, int]:
    """Return `values` as a kernel's array and its stride. None gives a single 1 with stride 0."""
    if values is None:
        return np.ones(1, np.float64 if x.dtype == torch.float64 else np.float32), 0
    return flat(values.to(computed_type(x))), 1


def new_rows(like: Tensor, num_rows: int, width: int) -> Tensor:
    """Return an uninitialised [num_rows, width] tensor with the dtype and device of `like`.

    Large ones come from numpy, which uses huge pages. torch asks glibc for aligned blocks, and a
    freed one is too small for the next request of its size, so the heap would grow for many epochs.
    """
    size = num_rows * width * like.itemsize
    scratch = active_scratch()
    if size < (1 if scratch else _MIN_LARGE_BYTES) or not like.is_cpu:
        return like.new_empty(num_rows, width)
    memory = scratch.table(size) if scratch else aligned(size, np.uint8)
    return _rows_in(memory, like.dtype, num_rows, width)


def lasting_rows(num_rows: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return uninitialised rows that outlast a step."""
    size = num_rows * width * dtype.itemsize
    if device.type != "cpu" or not (size and active_scratch()):
        return torch.empty(num_rows, width, dtype=dtype, device=device)
    return _rows_in(large_array(size, np.uint8), dtype, num_rows, width)


def stacked(*parts: Tensor) -> Tensor:
    """Return `torch.cat(parts)` in `new_rows`, outside autograd."""
    rows = new_rows(parts[0], sum(map(len, parts)), parts[0].shape[1])
    return torch.cat([part.detach() for part in parts], out=rows)


def _rows_in(memory: NDArray[np.uint8], dtype: torch.dtype, num_rows: int, width: int) -> Tensor:
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=dtype).set_(storage, 0, (num_rows, width), (width, 1))


def aligned(size: int, dtype: Any) -> Any:
    """Return an uninitialised array that starts at a cache line boundary."""
    spacious = np.empty(size + _LINE_BYTES, dtype)
    address = spacious.__array_interface__["data"][0]
    start = -address % _LINE_BYTES // spacious.itemsize
    return spacious[start : start + size]


def shares(size: int, work: int) -> list[int]:
    """Return bounds that split `range(size)` evenly among as many threads as `work` justifies."""
    count = max(min(torch.get_num_threads(), work // _MIN_WORK_PER_THREAD), 1)
    return [size * index // count for index in range(count + 1)]


def in_threads(task: Callable[[int, int], _Result], bounds: Sequence[int]) -> list[_Result]:
    """Run `task(start, stop)` for each range in a thread of its own. Kernels release the GIL."""
    first, *others = pairwise(bounds)
    if not others:
        return [task(*first)]
    pool = _pool(os.getpid(), torch.get_num_threads())
    futures = [pool.submit(task, *span) for span in others]
    try:
        return [task(*first), *(future.result() for future in futures)]
    except BaseException:
        wait(futures)  # They write to the caller's tensors.
        raise


def summed_in_threads(task: Callable[[int, int], Tensor], bounds: Sequence[int]) -> Tensor:
    first, *others = in_threads(task, bounds)
    return sum(others, first)


@cache
def _pool(process: int, num_threads: int) -> ThreadPoolExecutor:
    """Return the thread pool. It is cached per `process`, since threads do not survive a fork."""
    return ThreadPoolExecutor(num_threads - 1, "kernel")
