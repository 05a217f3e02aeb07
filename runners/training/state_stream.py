"""A state of tensors and plain values as a stream of blocks, so that it is never copied whole.

A stream is the length of the outline, the outline, and each tensor's bytes. The outline is a
`torch.save` archive of the state, with tensors that have a shape and a type but no data.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from runners.comm.topology import Topology

_BLOCK_BYTES, _LENGTH_BYTES = 4 << 20, 8
_ALIGNMENT = 16  # A tensor that is read in place must start at a multiple of its item size.


class StateStream:
    def __init__(self, state: Any) -> None:
        self.tensors: list[Tensor] = []

        def placeholder(tensor: Tensor) -> Tensor:
            self.tensors.append(tensor.detach())
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

        self.outline = serialise(_with_tensors(state, placeholder))

    def __len__(self) -> int:
        sizes = _LENGTH_BYTES + len(self.outline), *(tensor.nbytes for tensor in self.tensors)
        return sum(map(_aligned, sizes))

    def blocks(self) -> Iterator[Tensor]:
        """Yield the bytes, on the host."""
        head = len(self.outline).to_bytes(_LENGTH_BYTES, "little") + self.outline
        for tensor in (torch.frombuffer(bytearray(head), dtype=torch.uint8), *self.tensors):
            for block in _blocks(tensor):
                yield torch.empty(len(block), dtype=block.dtype).copy_(block).view(torch.uint8)
            yield torch.zeros(_aligned(tensor.nbytes) - tensor.nbytes, dtype=torch.uint8)


def state_in(stream: Tensor) -> Any:
    """Return the state whose tensors are views of the bytes of `stream`."""
    length = int.from_bytes(stream[:_LENGTH_BYTES].numpy().tobytes(), "little")
    start = _aligned(_LENGTH_BYTES + length)

    def view(placeholder: Tensor) -> Tensor:
        nonlocal start
        data = stream[start : start + placeholder.nbytes]
        start += _aligned(placeholder.nbytes)
        return data.view(placeholder.dtype).view(placeholder.shape)

    return _with_tensors(deserialise(stream[_LENGTH_BYTES:][:length].numpy()), view)


def handed_out(topology: Topology, state_of: Callable[[int], Any]) -> Any:
    """Return a copy of `state_of(rank)`, which only rank 0 calls. Collective."""
    if topology.rank != 0:

        def received(placeholder: Tensor) -> Tensor:
            tensor = torch.empty(placeholder.shape, dtype=placeholder.dtype)
            for block in _blocks(tensor):
                topology.transfer({}, {0: block})
            return tensor

        return _with_tensors(deserialise(receive_block(topology, 0).numpy()), received)
    for rank in topology.ranks[1:]:
        stream = StateStream(state_of(rank))
        send_block(topology, rank, torch.frombuffer(bytearray(stream.outline), dtype=torch.uint8))
        for block in (block for tensor in stream.tensors for block in _blocks(tensor)):
            topology.transfer({rank: block}, {})
    return _with_tensors(state_of(0), torch.clone)


def send_block(topology: Topology, rank: int, block: Tensor) -> None:
    topology.transfer({rank: torch.tensor([len(block)])}, {})
    topology.transfer({rank: block}, {})


def receive_block(topology: Topology, rank: int) -> Tensor:
    size = torch.zeros(1, dtype=torch.int64)
    topology.transfer({}, {rank: size})
    block = torch.empty(int(size), dtype=torch.uint8)
    topology.transfer({}, {rank: block})
    return block


def serialise(value: Any) -> bytes:
    """Return the bytes of `torch.save`, which would report a full disk obscurely."""
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def deserialise(data: Any) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _with_tensors(state: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Apply `change` to each dense tensor, in order. One that occurs twice stays one."""
    changed: dict[int, Tensor] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, Tensor) and value.layout == torch.strided:
            if id(value) not in changed:
                changed[id(value)] = change(value)
            return changed[id(value)]
        if isinstance(value, dict):
            return {key: visit(item) for key, item in value.items()}
        return type(value)(map(visit, value)) if isinstance(value, list | tuple) else value

    return visit(state)


def _blocks(tensor: Tensor) -> tuple[Tensor, ...]:
    return (
        tensor.contiguous().view(-1).split(_BLOCK_BYTES // tensor.itemsize)
        if tensor.numel()
        else ()
    )


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
