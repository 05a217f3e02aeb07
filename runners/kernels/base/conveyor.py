"""Moving chunks to and from a device while it works on their neighbours."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from runners.kernels.base.host import start_download

_Item = TypeVar("_Item")


class Conveyor:
    """On a CPU nothing moves, so all happens at once."""

    def each(self, chunks: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the chunks. After the last, all results have landed."""
        yield from chunks

    def fetch(self, upload: Callable[[], _Item]) -> _Item:
        """Return what `upload` puts on the device for the current chunk."""
        return upload()

    def send(self, result: Tensor, land: Callable[[Tensor], object]) -> None:
        """Have `land` called with a copy of `result` on the host. Results land in order."""
        land(result.detach())


@dataclass
class _InFlight:
    """What the device may still be using for one chunk."""

    held: list[object] = field(default_factory=list)
    """These must not be freed: torch does not know that a second stream uses them."""
    landings: list[Callable[[], object]] = field(default_factory=list)


class DeviceConveyor(Conveyor):
    """Uploads and downloads have a stream each. The host runs one chunk ahead of the device."""

    def __init__(self, device: torch.device) -> None:
        self._gpu: Any = torch.get_device_module(device)
        self._uploads, self._downloads = self._gpu.Stream(), self._gpu.Stream()
        self._current = _InFlight()

    def each(self, chunks: Iterable[_Item]) -> Iterator[_Item]:
        pending: list[tuple[Any, _InFlight]] = []
        for chunk in chunks:
            yield chunk
            computed = self._gpu.Event()
            computed.record()
            pending.append((computed, self._current))
            self._current = _InFlight()
            if len(pending) > 1:
                _finish(*pending.pop(0))
        if pending:
            _finish(*pending.pop())

    def fetch(self, upload: Callable[[], _Item]) -> _Item:
        with self._gpu.stream(self._uploads):
            uploaded = upload()
        self._gpu.current_stream().wait_stream(self._uploads)
        self._current.held.append(uploaded)
        return uploaded

    def send(self, result: Tensor, land: Callable[[Tensor], object]) -> None:
        result = result.detach().contiguous()
        self._downloads.wait_stream(self._gpu.current_stream())
        with self._gpu.stream(self._downloads):
            wait = start_download(result)
        self._current.held.append(result)
        self._current.landings.append(lambda: land(wait()))


def conveyor_for(device: torch.device) -> Conveyor:
    return Conveyor() if device.type == "cpu" else DeviceConveyor(device)


def _finish(computed: Any, chunk: _InFlight) -> None:
    computed.synchronize()
    for land in chunk.landings:
        land()
