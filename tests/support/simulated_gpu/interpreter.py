"""Triton's interpreter on the simulated device: a kernel is one launch, and may not stray."""

import math
import os
from dataclasses import replace
from operator import index

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder

from runners.kernels.gpu import tiles
from support.simulated_gpu import device

# The interpreter takes milliseconds for a program of any size, so it gets larger tiles.
_ENLARGES_TILES = not os.environ.get("SIMULATED_GPU_REAL_TILES")

_extents, _patched = [], {}


def _launching(run):
    def launch(kernel, *arguments, grid, **options):
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        if not all(
            device.is_simulated(argument) and argument.is_contiguous() for argument in tensors
        ):
            raise RuntimeError(f"{kernel.__name__} was given a host tensor, or one with gaps")
        device.launches[f"triton{kernel.__name__}"] += math.prod(grid) > 0
        _extents[:] = [
            (argument.data_ptr(), argument.data_ptr() + argument.nbytes) for argument in tensors
        ]
        _patched.clear()
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        if given.get("rows_of_pieces") is not None and _ENLARGES_TILES:  # A few long rows.
            options |= {"ROWS": 2, "ENTRIES": 128}
            grid = math.ceil(given["num_items"] / 2), grid[1]
        on_host = (
            device.on_host(argument) if device.is_simulated(argument) else argument
            for argument in arguments
        )
        with np.errstate(all="ignore"):
            return run(kernel, *on_host, grid=grid, **options)

    return launch


def _within_bounds(access, mask_position):
    """A GPU would read or write whatever lies there, and say nothing."""

    def checked(builder, pointers, *arguments):
        addresses = pointers.data[arguments[mask_position].data]
        if addresses.size:
            lowest, highest = int(addresses.min()), int(addresses.max())
            assert any(start <= lowest and highest < end for start, end in _extents), (
                "out of bounds"
            )
        return access(builder, pointers, *arguments)

    return checked


def _once_per_launch(patch):
    """The interpreter patches the whole language at every call within a kernel, which is slow."""

    def patched(function):
        if function.__module__ not in _patched:
            _patched[function.__module__] = patch(function)
        return _patched[function.__module__]

    return patched


def _remembering(build, key_of):
    """Return an `__init__` that copies the attributes that `build` gave for the same key."""
    known = {}

    def init(made, *arguments):
        key = key_of(*arguments)
        if key in known:
            vars(made).update(known[key])
        else:
            build(made, *arguments)
            known[key] = vars(made).copy()

    return init


def _describe_each_type_once():
    """Triton works out every value's type and shape anew, in a third of the interpreter's time."""
    tl.block_type.__init__ = _remembering(
        tl.block_type.__init__, lambda element, shape: (element.name, *map(index, shape))
    )
    describe = _remembering(tl.tensor.__init__, lambda _, kind: kind.name)

    def init(tensor, handle, type):
        describe(tensor, handle, type)
        tensor.handle = handle

    tl.tensor.__init__ = init
    numpy_type, numpy_types = interpreter._get_np_dtype, {}

    def remembered(kind):
        if kind.name not in numpy_types:
            numpy_types[kind.name] = numpy_type(kind)
        return numpy_types[kind.name]

    interpreter._get_np_dtype = remembered


def install():
    _describe_each_type_once()
    interpreter._patch_lang = _once_per_launch(interpreter._patch_lang)
    InterpretedFunction.run = _launching(InterpretedFunction.run)
    builder = InterpreterBuilder
    builder.create_masked_load = _within_bounds(builder.create_masked_load, 0)
    builder.create_masked_store = _within_bounds(builder.create_masked_store, 1)
    # Outside its debug mode, the interpreter computes these checks and then ignores them.
    shared = interpreter.interpreter_builder
    shared.options = replace(shared.options, sanitize_overflow=False)
    if _ENLARGES_TILES:
        tiles.TILE_NUMBERS = 1 << 15
        for by_width in tiles.GATHERING_TILES.values():
            by_width.update(dict.fromkeys(by_width, tiles.Tile(128, 8, 64, 1)))
