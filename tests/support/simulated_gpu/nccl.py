"""A stand-in for NCCL, over gloo. A group runs its operations strictly one after the other, and a
send completes only when its receive has been reached, so a wrong order hangs as it would there."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch
import torch.distributed as dist

from support.simulated_gpu import device

_streams = {}
_real = SimpleNamespace(new_group=dist.new_group, all_reduce=dist.all_reduce)


def _new_group(*, backend, timeout):
    group = _real.new_group(backend="gloo", timeout=timeout)
    if backend == "nccl":
        _streams[group] = None
    return group


def _all_reduce(tensor, *arguments, group=None):
    if group not in _streams:
        return _real.all_reduce(tensor, *arguments, group=group)
    gpu = torch.get_device_module(device.NAME).get_device_properties(tensor.device).uuid
    seats = [None] * dist.get_world_size()
    dist.all_gather_object(seats, (os.environ.get("NCCL_HOSTID"), gpu), group)
    if len(set(seats)) < len(seats):
        raise RuntimeError("Duplicate GPU detected")
    _streams[group] = ThreadPoolExecutor(1)
    return _real.all_reduce(device.on_host(tensor), *arguments, group=group)


def _batch_isend_irecv(operations):
    (group,) = {operation.group for operation in operations}
    assert all(
        device.is_simulated(operation.tensor) and operation.tensor.is_contiguous()
        for operation in operations
    )
    buffers = [
        device.on_host(operation.tensor).view(-1).view(torch.uint8) for operation in operations
    ]
    device.launches["nccl"] += 1

    def run():
        started = [
            operation.op(data, operation.peer, group)
            for operation, data in zip(operations, buffers, strict=True)
        ]
        for work in started:
            work.wait()

    return [SimpleNamespace(wait=_streams[group].submit(run).result)]


def install():
    dist.new_group, dist.all_reduce = _new_group, _all_reduce
    dist.batch_isend_irecv, dist.is_nccl_available = _batch_isend_irecv, lambda: True
