"""Counting a worker's bytes and waiting time."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

GRADIENT_SYNC = "gradient_sync"


class Span(NamedTuple):
    name: str
    start: float
    end: float
    num_bytes: int
    """Sent during the span."""
    in_background: bool


class Trace(NamedTuple):
    start: float
    """By `time.perf_counter`. The spans' times are seconds since then."""
    spans: list[Span]
    """Each comes after those that lie in it."""


class Reading(NamedTuple):
    seconds: dict[str, float]
    """By the spans' names."""
    sent: dict[int, int]
    """Bytes by peer."""


class Meter:
    """Sums named spans of time and the bytes sent to each peer, since the last reading.

    On a GPU a span lies between two CUDA events, so timing does not make the host wait. A span that
    lies directly in another is also summed as "outer/inner".
    """

    def __init__(self, device: torch.device) -> None:
        self._gpu = None if device.type == "cpu" else torch.get_device_module(device)
        self._spans: list[tuple[str | None, str, Any, Any, int]] = []
        self._open: str | None = None
        self._seconds: dict[str, float] = {}
        self._bytes: Counter[int] = Counter()
        self._num_bytes = 0
        self._trace_start: Any = None
        self._traced: list[tuple[str, Any, Any, int, bool]] = []

    def count(self, peer: int, num_bytes: int) -> None:
        self._bytes[peer] += num_bytes
        self._num_bytes += num_bytes

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        outer, self._open = self._open, name
        start, before = self._mark(), self._num_bytes
        yield
        self._open = outer
        end, sent = self._mark(), self._num_bytes - before
        self._spans.append((outer, name, start, end, sent))
        if self._trace_start:
            self._traced.append((name, start, end, sent, False))

    def detail(self, name: str) -> AbstractContextManager[None]:
        """Return a span that only a trace shows. It is in no sum, and is skipped otherwise."""
        return self._detail(name) if self._trace_start else nullcontext()

    @contextmanager
    def _detail(self, name: str) -> Iterator[None]:
        start, before = self._mark(), self._num_bytes
        yield
        self._traced.append((name, start, self._mark(), self._num_bytes - before, False))

    def start_trace(self) -> None:
        """Keep every span from now on."""
        self._trace_start = self._mark()

    def stop_trace(self) -> Trace:
        """Return the spans since `start_trace`. It waits for the device."""
        first, last = self._trace_start, self._mark()
        self.wait_for_device()
        # A device may have been behind the host when the trace began, but is not now.
        origin = time.perf_counter() - self._elapsed(first, last) if self._gpu else first
        spans = []
        for name, start, end, sent, in_background in self._traced:
            if in_background:  # Such a thread is timed by the host's clock.
                times = start - origin, end - origin
            else:
                times = self._elapsed(first, start), self._elapsed(first, end)
            spans.append(Span(name, *times, sent, in_background))
        self._trace_start, self._traced = None, []
        return Trace(origin, [span for span in spans if span.start >= 0])

    def collect(self) -> Reading:
        """Return the sums, and reset them. It waits for the device."""
        read = self.cut()
        self.wait_for_device()
        return read()

    def cut(self) -> Callable[[], Reading]:
        """Reset the sums without waiting. After `wait_for_device`, the result returns them."""
        spans, seconds, sent = self._spans, self._seconds, dict(self._bytes)
        self._spans, self._seconds, self._bytes = [], {}, Counter()

        def read() -> Reading:
            for outer, name, start, end, _ in spans:
                elapsed = self._elapsed(start, end)
                keys = [name, f"{outer}/{name}"] if outer else [name]
                for key in keys:
                    seconds[key] = seconds.get(key, 0.0) + elapsed
            return Reading(seconds, sent)

        return read

    def wait_for_device(self) -> None:
        if self._gpu:
            self._gpu.synchronize()

    def absorb(self, other: "Meter", names: Sequence[str]) -> None:
        """Take over a background thread's bytes and `names` spans. Its waits delay no step."""
        if self._trace_start:
            for _, name, start, end, num_bytes in other._spans:
                self._traced.append((name, start, end, num_bytes, True))
        seconds, sent = other.collect()
        self._bytes.update(sent)
        self._num_bytes += sum(sent.values())
        self._seconds.update({name: seconds.get(name, 0.0) for name in names})

    def _elapsed(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end) / 1000 if self._gpu else end - start)

    def _mark(self) -> Any:
        if not self._gpu:
            return time.perf_counter()
        event = self._gpu.Event(enable_timing=True)
        event.record()
        return event
