import numpy as np

from runners.base.scratch import Scratch


def test_tables_never_overlap_and_freed_ones_are_reused(tmp_path):
    random, scratch, held = np.random.default_rng(0), Scratch(tmp_path, 1, "", 20_000, 3000), {}
    for step in range(300):
        held.pop(slot := random.integers(5), None)
        held[slot] = scratch.table(random.integers(1, 2000))
        held[slot][:] = step % 256
        assert held[slot].ctypes.data % 64 == 0
        assert all((table == table[0]).all() for table in held.values())
        assert not any(np.shares_memory(held[slot], held[i]) for i in held if i != slot)
    assert scratch.arena_bytes == 20_000


def test_a_table_beyond_the_forecast_gets_room_of_its_own(tmp_path):
    scratch = Scratch(tmp_path, 1, "", 100)
    tables = [scratch.table(100), scratch.table(500)]
    assert [len(table) for table in tables] == [100, 500]
    assert scratch.arena_bytes == 600
