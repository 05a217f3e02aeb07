"""The probe of a link, on a made-up link with a clock of its own."""

from types import SimpleNamespace

import pytest
import torch

from runners.comm.topology import Topology
from runners.planning import network

LATENCY = 100e-6


class TimedLink(Topology):
    """Rank 0 of servers with one worker each. `stalls` has extra seconds by a transfer's number,
    and a transfer to several peers is slower by `crowding`."""

    def __init__(self, rate, servers=2, stalls=(), crowding=1):
        super().__init__(0, [1] * servers, torch.device("cpu"))
        self._rate, self._stalls, self._crowding = rate, dict(stalls), crowding
        self.now, self.num_transfers = 0.0, 0

    def all_gather(self, value):
        return [value]

    def begin(self, sends, receives, lane=0):
        size = sum(tensor.nbytes for tensor in sends.values())
        sending = size / self._rate * (self._crowding if len(sends) > 1 else 1)
        self.now += LATENCY + sending + self._stalls.get(self.num_transfers, 0)
        self.num_transfers += 1
        return lambda: None


@pytest.fixture
def measure(monkeypatch):
    def on(link):
        monkeypatch.setattr(network, "time", SimpleNamespace(perf_counter=lambda: link.now))
        return network.measure_network(link, torch.float32)

    return on


@pytest.mark.parametrize("rate", [12.5e6, 1.2e9])
def test_the_measured_rate_is_the_links(rate, measure):
    measured = measure(TimedLink(rate))
    assert measured.across_rate == measured.crowded_rate == pytest.approx(rate, rel=0.03)
    assert measured.across_round == pytest.approx(LATENCY + 256 / rate)


def test_a_link_under_nccl_gets_larger_messages(monkeypatch):
    link = TimedLink(12e9, stalls={0: 0.3})  # The first transfer also connects.
    link.device, link._nccl_groups = torch.device("meta"), [None]
    monkeypatch.setattr(network, "time", SimpleNamespace(perf_counter=lambda: link.now))
    assert network.measure_rates(link) == (float("inf"), pytest.approx(12e9, rel=0.02))


@pytest.mark.parametrize("crowding", [1, 1.5])
def test_the_loss_of_rate_between_many_servers_is_measured(crowding, measure):
    measured = measure(TimedLink(12.5e6, servers=8, crowding=crowding))
    assert measured.across_rate == pytest.approx(12.5e6, rel=0.03)
    assert measured.crowded_rate == pytest.approx(12.5e6 / crowding, rel=0.03)


def test_no_single_stall_changes_what_is_measured(measure):
    quiet = TimedLink(1e8, servers=4, crowding=1.5)
    expected = vars(measure(quiet))
    for number in range(quiet.num_transfers):
        stalled = TimedLink(1e8, servers=4, stalls={number: 0.2}, crowding=1.5)
        assert vars(measure(stalled)) == pytest.approx(expected), number
