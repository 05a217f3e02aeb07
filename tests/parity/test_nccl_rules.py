"""The transfers that ran over gloo, replayed under the stricter rules of NCCL.

NCCL has no tags and no buffering to rely on. A rank's groups of operations run one after the
other, a send and a receive complete only while both ranks are in the groups that hold them, and
they must be of one size.
"""

import pytest
from parity.cases import CASES, SHAPES


def replay(groups_per_rank):
    """A group is its sends and its receives, as bytes per peer. Returns the number of messages."""
    queues = [[[dict(side) for side in group] for group in own] for own in groups_per_rank]
    num_messages = 0
    while any(queues):
        before = num_messages
        for rank, queue in enumerate(queues):
            for peer in list(queue[0][0]) if queue else []:
                if queues[peer] and rank in queues[peer][0][1]:
                    assert queue[0][0].pop(peer) == queues[peer][0][1].pop(rank), "sizes differ"
                    num_messages += 1
        assert num_messages > before, "deadlock"
        for queue in queues:
            if queue and not any(queue[0]):
                queue.pop(0)
    return num_messages


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape != "1x1"])
def test_every_case_would_complete(traces, shape):
    for case in CASES[shape]:
        assert replay(traces(shape, case)["groups"]) > 0, case


def test_the_replay_finds_what_nccl_would_not_forgive():
    send, receive = ({0: 8}, {}), ({}, {0: 8})
    assert replay([[({1: 8}, {1: 8})], [send, receive]]) == 2
    with pytest.raises(AssertionError, match="deadlock"):
        replay([[({1: 8}, {}), ({}, {1: 8})], [send, receive]])
    with pytest.raises(AssertionError, match="sizes differ"):
        replay([[({1: 4}, {})], [receive]])
