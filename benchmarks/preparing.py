"""Time the preparing of graphs by phase, and measure the memory that no file backs (Linux)."""

import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import click
import psutil

from runners.base import events
from runners.base.cache import Cache
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.settings.spec import make_spec


class Meter:
    def __init__(self) -> None:
        self.cpu_nanoseconds: Counter[str] = Counter()
        self.peak_bytes = 0
        self._in_phase = events.in_phase
        threading.Thread(target=self._watch, daemon=True).start()

    def in_phase(self, name: str, steps: Sequence[Any]) -> Iterator[Any]:
        start = time.process_time_ns()
        try:
            yield from self._in_phase(name, steps)
        finally:
            self.cpu_nanoseconds[name] += time.process_time_ns() - start

    def _watch(self) -> None:
        process = psutil.Process()
        while True:
            memory = process.memory_info()
            self.peak_bytes = max(self.peak_bytes, memory.rss - memory.shared)
            time.sleep(0.02)


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1)
@click.option("--workers", default="1", help="Each server's workers, as in 2,2.")
@click.option("--cache", "kept", help="Keep the graphs in this folder.")
def main(datasets: tuple[str, ...], workers: str, kept: str | None) -> None:
    meter, shape = Meter(), list(map(int, workers.split(",")))
    for name in datasets or ("synthetic-reddit:1.2", "synthetic-reddit:12"):
        with ExitStack() as stack:
            stack.enter_context(patch.object(events, "in_phase", meter.in_phase))
            cache = Cache(kept or stack.enter_context(tempfile.TemporaryDirectory()))
            spec = make_spec(dataset=name, method="full-batch").fitted(shape)
            meter.peak_bytes, wall, cpu = 0, time.monotonic(), time.process_time()
            meter.cpu_nanoseconds.clear()
            data = prepare(spec, shape, cache)
            wall, cpu = time.monotonic() - wall, time.process_time() - cpu
            opening = time.process_time()
            num_edges = Dataset(data, Cache(str(cache.root))).summary()["num_edges"]
            opening = time.process_time() - opening
        print(f"{name}: {num_edges:,} entries in {wall:.1f} s, of CPU {cpu:.1f} s")
        print(f"  Peak memory that no file backs: {meter.peak_bytes / 1e9:.2f} GB")
        for phase, nanoseconds in meter.cpu_nanoseconds.items():
            if nanoseconds > 1e8:
                print(f"  {phase}: {nanoseconds / 1e9:.1f} s of CPU")
        print(f"  Opening it again: {opening:.2f} s of CPU")


if __name__ == "__main__":
    main()
