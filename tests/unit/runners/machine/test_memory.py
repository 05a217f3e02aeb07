"""What counts as a worker's memory on a CPU."""

import mmap

import numpy as np
import pytest
import torch
from support.shell import wait_until

from runners.machine import memory

CPU, SIZE = torch.device("cpu"), 40 << 20


def test_a_mapped_file_does_not_count_but_other_memory_does():
    before = memory.resident_memory(CPU)
    library = np.memmap(torch._C.__file__.rsplit("/", 1)[0] + "/lib/libtorch_cpu.so", mode="r")
    assert library[: 2 * SIZE : mmap.PAGESIZE].any()
    assert memory.resident_memory(CPU) - before == pytest.approx(0, abs=SIZE / 4)
    with mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE) as region:
        region[:: mmap.PAGESIZE] = b"x" * (SIZE // mmap.PAGESIZE)
        assert memory.resident_memory(CPU) - before == pytest.approx(SIZE, abs=SIZE / 4)
        peak = memory.peak_memory(CPU)
    assert memory.peak_memory(CPU) >= peak > memory.resident_memory(CPU) + SIZE / 2


def test_gaps_in_the_heap_are_returned_past_the_budget():
    memory.keep_freed_memory()
    blocks = [np.ones(SIZE // 20, np.uint8) for _ in range(40)]
    del blocks[::2]
    with_gaps = memory.resident_memory(CPU)
    try:
        memory.keep_within(CPU, -1)
        wait_until(lambda: memory.resident_memory(CPU) < with_gaps - SIZE / 2)
    finally:
        memory.keep_within(CPU, 1 << 60)
    assert memory.peak_memory(CPU) > memory.resident_memory(CPU) and blocks[0].all()
