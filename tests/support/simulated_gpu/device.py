"""The device: torch's `PrivateUse1` backend, whose operators are the CPU's on the same memory."""

import ctypes
import functools
import os
import time
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"

aten = torch.ops.aten
launches, waits = Counter(), Counter()

_DLPACK_CPU, _DLPACK_EXTERNAL = 1, 12  # torch reads the second device type as PrivateUse1.
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "set_.source_Storage_storage_offset")
# The host reads a value or a size from these, so it waits until the device has caught up.
_WAITING = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
}
# As on CUDA, these take indices from the host, by a copy that blocks.
_INDEXING = {"index", "index_put_", "_index_put_impl_"}
# torch would break these down into other operators than it does for CUDA.
_FUSED = ("native_layer_norm", "_foreach_add_.List", "_foreach_copy_", "index.Tensor")
_PLAIN = {int, float, bool, str, type(None), torch.dtype}
_DEVICE_FIELD = ctypes.sizeof(ctypes.c_void_p)  # In a DLTensor, it follows the pointer.

_pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
_pointer_in.restype, _pointer_in.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
_libraries = []
_pinned = weakref.WeakSet()
_memory = SimpleNamespace(used=0, peak=0, storages={})


@contextmanager
def counting():
    """Yields the launches and the waits of its body, by operator."""
    launches.clear()
    waits.clear()
    counts = SimpleNamespace()
    yield counts
    counts.launches, counts.waits = launches.copy(), waits.copy()


def is_simulated(value):
    return isinstance(value, torch.Tensor) and not value.is_cpu


def _host_storage(storage):
    return torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )


def _relabelled(tensor, device_type):
    """Return a tensor on the same memory that has another DLPack device type."""
    capsule = torch._C._to_dlpack(tensor)
    field = _pointer_in(capsule, b"dltensor") + _DEVICE_FIELD
    ctypes.c_int32.from_address(field).value = device_type
    return torch._C._from_dlpack(capsule)


def on_host(tensor):
    """Return a CPU tensor on the same memory."""
    if not tensor.numel():  # It may be an `out` that an operator will resize.
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return _relabelled(tensor, _DLPACK_CPU)


def _count_memory(storage):
    """Count a storage until it is freed. What an operator holds while it runs is not seen."""

    if id(storage) in _memory.storages:
        return
    key, size = id(storage), storage.nbytes()

    def free(_):
        del _memory.storages[key]
        _memory.used -= size

    _memory.storages[key] = weakref.ref(storage, free)
    _memory.used += size
    _memory.peak = max(_memory.peak, _memory.used)


def _on_device(tensor):
    """Return a simulated tensor that takes over all of a CPU tensor's storage."""
    storage = tensor.untyped_storage()
    _count_memory(storage)
    if 0 < tensor.nbytes == storage.nbytes():
        return _relabelled(tensor, _DLPACK_EXTERNAL)
    whole = torch.empty(0, dtype=torch.uint8).set_(storage)
    return (
        _relabelled(whole if len(whole) else torch.empty(8, dtype=torch.uint8), _DLPACK_EXTERNAL)
        .view(tensor.dtype)
        .as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    )


def _empty(size, stride=None, *, dtype=None, memory_format=None, **_):
    """Filled with NaN or -1, so that reading what was never written shows."""
    tensor = (
        torch.empty(size, dtype=dtype)
        if stride is None
        else torch.empty_strided(size, stride, dtype=dtype)
    )
    # The storage's own `fill_` goes byte by byte, which is far slower.
    ctypes.memset(tensor.data_ptr(), 255, tensor.untyped_storage().nbytes())
    return _on_device(tensor)


def _copy(source, target, non_blocking=False):
    if not is_simulated(target):
        waits["download"] += not (non_blocking and target.untyped_storage() in _pinned)
    elif is_simulated(source):
        launches["copy_"] += 1
    elif not (non_blocking and source.untyped_storage() in _pinned) and source.numel():
        waits["upload" if source.untyped_storage() in _pinned else "pageable upload"] += 1
    _to_host(target).copy_(_to_host(source))
    return target


def _pin(tensor):
    pinned = tensor.clone()
    _pinned.add(pinned.untyped_storage())
    return pinned


def _through_host(method, restore):
    """A storage's method that would ask the device's allocator, of which there is none."""

    def call(storage):
        if storage.device.type != NAME:
            return method(storage)
        return restore(_host_storage(storage).clone())

    return call


def _uploaded(storage):
    return _on_device(torch.empty(0, dtype=torch.uint8).set_(storage)).untyped_storage()


def _to_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return on_host(value) if is_simulated(value) else value


def _resize(tensor, size, memory_format=None):
    if tuple(size) != tensor.shape:
        assert not tensor.numel(), "the simulated device resizes only empty tensors"
        tensor.data = _empty(size, dtype=tensor.dtype)
    return tensor


def _each(function, values):
    """Apply `function` to `values`, also inside lists, but not to plain numbers and the like."""
    results = list(values)
    for place, value in enumerate(results):
        if type(value) in (list, tuple):
            results[place] = _each(function, value)
        elif type(value) not in _PLAIN:
            results[place] = function(value)
    return results


@functools.cache
def _describe(operator):
    """Return an operator's name, and the places of the tensors that Python is handed as numbers."""
    name = operator.overloadpacket.__name__
    if torch._C._should_allow_numbers_as_tensors(name):
        return name, []
    kinds = [str(argument.type) for argument in operator._schema.arguments]
    return name, [place for place, kind in enumerate(kinds) if kind == "Tensor"]


def _count_operator(name, indices, options):
    is_sized_by_data = name == "repeat_interleave" and options.get("output_size") is None
    has_slow_index = any(index.is_cpu or index.dtype == torch.bool for index in indices)
    if name in _WAITING or is_sized_by_data or has_slow_index:
        waits[name] += 1
    launches[name] += name != "_local_scalar_dense"


def _run(operator, *arguments, **options):
    name, tensor_places = _describe(operator)
    indices = []
    if name in _INDEXING:
        indices = [index for index in arguments[1] if index is not None]
        if arguments[0].is_cpu:
            raise RuntimeError(f"Indices of a host tensor must be on the host, in {operator}")
    _count_operator(name, indices, options)
    originals = {}

    def convert(value):
        if not isinstance(value, torch.Tensor):
            return _to_host(value)
        if not value.is_cpu:
            converted = on_host(value)
            originals[id(converted)] = value, converted
            return converted
        if value.dim() and not any(value is index for index in indices):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
        return value

    def restore(value):
        if id(value) not in originals:
            return _on_device(value) if isinstance(value, torch.Tensor) else value
        original = originals[id(value)][0]
        if original.shape != value.shape:
            original.data = _on_device(value)
        return original

    arguments = _each(convert, arguments)
    for place in tensor_places:
        if place < len(arguments) and type(arguments[place]) in (int, float):
            arguments[place] = torch.tensor(arguments[place])
    if options:
        options = dict(zip(options, _each(convert, options.values()), strict=True))
    result = operator(*arguments, **options)
    if isinstance(result, (list, tuple)):
        return (list if isinstance(result, list) else tuple)(_each(restore, result))
    return restore(result)


class Event:
    def __init__(self, enable_timing=False):
        self.moment = None

    def record(self):
        self.moment = time.perf_counter()

    def synchronize(self):
        waits["event"] += 1

    def elapsed_time(self, end):
        return 1000 * (end.moment - self.moment)


class Stream:
    """Every operator has finished when it returns, so there is nothing to wait for."""

    def wait_stream(self, other):
        pass


class Module:
    """What `torch.cuda` is to a real GPU. Each process has its own, unless they are given the
    same `SIMULATED_GPU_UUID`."""

    Event, Stream, current_stream, stream = Event, Stream, Stream, nullcontext

    def device_count(self):
        return 1

    def is_available(self):
        return True

    def get_device_properties(self, device):
        uuid = os.environ.get("SIMULATED_GPU_UUID", os.getpid())
        return SimpleNamespace(name="simulated GPU", uuid=uuid, major=9)

    def synchronize(self, device=None):
        waits["synchronize"] += 1

    def mem_get_info(self, device=None):
        return 16 << 30, 16 << 30

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)

    def _nothing(self, *_):
        return 0

    def memory_allocated(self, device=None):
        return _memory.used

    def max_memory_allocated(self, device=None):
        return _memory.peak

    def reset_peak_memory_stats(self, device=None):
        _memory.peak = _memory.used

    init = empty_cache = set_device = current_device = _nothing
    is_initialized, manual_seed_all, _is_in_bad_fork = is_available, manual_seed, _nothing


def _operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def _bound(function, first):
    return lambda *arguments, **options: function(first, *arguments, **options)


def install():
    from runners.machine import devices

    _setup_privateuseone_for_python_backend(NAME, Module())
    torch.autograd.set_multithreading_enabled(False)
    torch.Tensor.pin_memory = _pin
    storage = torch.UntypedStorage
    storage.clone = _through_host(storage.clone, _uploaded)
    storage.cpu = _through_host(storage.cpu, lambda copy: copy)
    devices.GPU_TYPE = NAME
    every, named = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    every.fallback(_run, "PrivateUse1")
    kernels = {"empty.memory_format": _empty, "empty_strided": _empty, "_copy_from": _copy}
    kernels |= {"resize_": _resize}
    kernels |= {name: _bound(_operator(name).redispatch, _CPU_KEY) for name in _VIEWS}
    kernels |= {name: _bound(_run, _operator(name)) for name in _FUSED}
    for name, kernel in kernels.items():
        named.impl(name, kernel, "PrivateUse1")
    _libraries.extend([every, named])
