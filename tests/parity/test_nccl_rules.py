"""The transfers that ran over gloo, replayed under the stricter rules of NCCL.

NCCL has no tags and no buffering to rely on. In each lane, a rank's transfers run one after the
other. A send and a receive complete only while both are first in their lanes, and they must be of
one size. Nothing that a rank begins after a wait starts before the awaited transfer is complete.
"""

from collections import defaultdict

import pytest
from parity.cases import RUNS, SHAPES


class Rank:
    """A program holds transfers (lane, sends, receives), and the numbers of awaited ones."""

    def __init__(self, program):
        self.steps, self.begun, self.lanes = list(enumerate(program)), {}, defaultdict(list)

    def advance(self):
        while self.steps:
            number, step = self.steps[0]
            if not isinstance(step, int):
                self.begun[number] = dict(step[1]), dict(step[2])
                self.lanes[step[0]].append(self.begun[number])
            elif any(self.begun[step]):
                break
            self.steps.pop(0)

    def first(self, lane):
        """The sends and receives that are left of the lane's first unfinished transfer."""
        queue = self.lanes[lane]
        while queue and not any(queue[0]):
            queue.pop(0)
        return queue[0] if queue else ({}, {})

    def is_done(self):
        return not self.steps and not any(any(self.first(lane)) for lane in self.lanes)


def replay(programs):
    """Returns the number of messages."""
    ranks, num_messages = [Rank(program) for program in programs], 0
    while True:
        before = num_messages
        for rank in ranks:
            rank.advance()
        if all(rank.is_done() for rank in ranks):
            return num_messages
        for number, rank in enumerate(ranks):
            for lane in list(rank.lanes):
                sends = rank.first(lane)[0]
                for peer in [peer for peer in sends if number in ranks[peer].first(lane)[1]]:
                    assert sends.pop(peer) == ranks[peer].first(lane)[1].pop(number), "sizes differ"
                    num_messages += 1
        assert num_messages > before, "deadlock"


@pytest.mark.parametrize("run", [*(name for name in SHAPES if name != "1x1"), "simulated-buckets"])
def test_every_case_would_complete(traces, run):
    *_, cases = RUNS[run]
    for case in cases:
        assert replay(traces(run, case)["programs"]) > 0, case


def test_a_stage_receives_ahead_in_a_lane_that_its_sends_do_not_use(traces):
    """In one lane, all its receives would have to complete before its first send could start."""
    for rank, program in enumerate(traces("3x2", "stale/graphsage")["programs"][1:-1], start=1):
        ahead = program[: next(n for n, step in enumerate(program) if isinstance(step, int))]
        assert [[peer for peer, _ in receives] for _, _, receives in ahead] == [[rank - 1]] * 5
        transfers = [step for step in program if not isinstance(step, int)]
        onward = {lane for lane, sends, _ in transfers if rank + 1 in dict(sends)}
        assert onward
        assert not onward & {lane for lane, _, _ in ahead}


def test_the_replay_finds_what_nccl_would_not_forgive():
    send, receive = (0, {0: 8}, {}), (0, {}, {0: 8})
    assert replay([[(0, {1: 8}, {1: 8})], [send, receive]]) == 2
    assert replay([[(1, {1: 8}, {}), (0, {}, {1: 8})], [send, (1, {}, {0: 8})]]) == 2
    for first in ([(0, {1: 8}, {}), (0, {}, {1: 8})], [(1, {1: 8}, {}), 0, (0, {}, {1: 8})]):
        with pytest.raises(AssertionError, match="deadlock"):
            replay([first, [send, 0, (first[0][0], {}, {0: 8})]])
    with pytest.raises(AssertionError, match="sizes differ"):
        replay([[(0, {1: 4}, {})], [receive]])
