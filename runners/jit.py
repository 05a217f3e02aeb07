"""Compiling loops with numba."""

from collections.abc import Callable
from typing import Any

import numba
from numba import types

from runners.keys import keyed_hash


def array(dtype: Any, ndim: int = 1) -> Any:
    """A contiguous argument that is only read, so a memory map fits too."""
    return types.Array(dtype, ndim, "C", readonly=True)


def output(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C")


INDPTR = array(types.int64)
IDS = array(types.int32)
MASK = array(types.boolean)
INT = types.int64


def compiled(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Any]:
    """Compile at import, for exactly these argument types, and cache the machine code.

    Workers are forked after their imports, so a server loads each kernel once. Fixed signatures
    also make every process fill numba's cache in the same order, so concurrent writers agree.
    """
    decorator: Callable[[Callable[..., Any]], Any]
    decorator = numba.njit(list(signatures), cache=True, nogil=True)
    return decorator


compiled_hash = compiled((INT, INT))(keyed_hash)
