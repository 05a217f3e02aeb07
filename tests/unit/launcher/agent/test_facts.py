import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.agent.facts import visible_among

UUIDS = ["GPU-8932f937-d72c", "GPU-89a1b2c3-0000", "GPU-17ffffff-1111"]
GPUS = [
    {"index": str(index), "uuid": uuid, "name": "A100", "users": ["someone"]}
    for index, uuid in enumerate(UUIDS)
]
LISTING = f"""GPU 0: A100 (UUID: {UUIDS[0]})
GPU 1: A100 (UUID: {UUIDS[1]})
  MIG 3g.20gb     Device  0: (UUID: MIG-c6d4f1ef-42e4)
  MIG 1g.5gb      Device  1: (UUID: MIG-cba663e8-9bed)
"""


@given(
    st.permutations(range(3)),
    st.integers(0, 3),
    st.lists(st.integers(0, 17), min_size=3, max_size=3),
)
def test_numbers_and_starts_of_uuids_choose_gpus_in_their_order(order, count, lengths):
    names = [
        UUIDS[n][:size] if size >= 7 else str(n) for n, size in zip(order, lengths, strict=True)
    ]
    assert visible_among(GPUS, ",".join(names[:count]), "") == [GPUS[n] for n in order[:count]]


@pytest.mark.parametrize("wrong", ["-1", "7", "GPU-89", "GPU-", "MIG-0", ""])
def test_the_list_ends_at_a_name_that_is_no_single_gpus(wrong):
    assert visible_among(GPUS, f"2, {wrong},0", LISTING) == [GPUS[2]]


def test_each_mig_instance_is_a_gpu_of_its_own():
    visible = f"MIG-cba663e8-9bed,MIG-c6d4f1ef-42e4,MIG-{UUIDS[0]}/1/0"
    found = visible_among(GPUS, visible, LISTING)
    assert [gpu["name"] for gpu in found] == ["A100 MIG 1g.5gb", "A100 MIG 3g.20gb", "A100"]
    assert not any(gpu["users"] for gpu in found)
