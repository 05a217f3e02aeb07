"""Finding which propagations read each other's results. Those that do not are one hop."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# What these return may reach any later tensor unseen.
_EXPORTS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__index__", "__int__"}


class HopTracer(TorchFunctionMode):
    """Inside, it follows which tensors come of the current hop's results."""

    def __init__(self) -> None:
        super().__init__()
        self._hop, self._has_escaped = 0, False
        self._derived: dict[int, Tensor] = {}  # They are kept, so that no key is used again.

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        if any(_key(tensor) in self._derived for tensor in tensors_in((args, kwargs))):
            self._has_escaped |= name in _EXPORTS
            written = args[0] if name in ("__setitem__", "__set__") else result
            self._derived.update((_key(tensor), tensor) for tensor in tensors_in(written))
        return result

    def hop_of(self, computed: Tensor, result: Tensor) -> int:
        """Return the hop of the propagation that has `computed` some rows of its `result`."""
        if self._has_escaped or _key(computed) in self._derived:
            self._hop, self._has_escaped, self._derived = self._hop + 1, False, {}
        self._derived[_key(result)] = result
        return self._hop


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)


def _key(tensor: Tensor) -> int:
    """Views share a key, so that writing to one marks all."""
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout == torch.strided
        return int(tensor.untyped_storage()._cdata) if is_dense else id(tensor)
