"""The probe of a link, on a made-up link with a clock of its own."""

from types import SimpleNamespace

import pytest
import torch

from runners.planning import network


class TimedLink:
    """Rank 0 of two servers. The first transfer also connects."""

    rank, ranks, leaders, server_ranks = 0, range(2), (0, 1), range(1)
    device, meter = torch.device("meta"), SimpleNamespace(collect=lambda: None)

    def __init__(self, backend, rate, latency, connecting):
        self.backend, self._rate, self._latency, self._connecting = (
            backend,
            rate,
            latency,
            connecting,
        )
        self.now = 0.0

    def all_gather(self, value):
        return [value]

    def transfer(self, sends, receives):
        for tensor in sends.values():
            self.now += self._connecting + self._latency + tensor.nbytes / self._rate
            self._connecting = 0


@pytest.mark.parametrize(
    ("backend", "rate", "connecting"),
    [("nccl", 12e9, 0.3), ("nccl", 1.2e9, 0.3), ("gloo", 12.5e6, 0), ("gloo", 1.2e9, 0)],
)
def test_the_measured_rate_is_the_links(backend, rate, connecting, monkeypatch):
    link = TimedLink(backend, rate, 100e-6, connecting)
    monkeypatch.setattr(network, "time", SimpleNamespace(perf_counter=lambda: link.now))
    measured = network.measure_network(link)
    assert measured.across_rate == pytest.approx(rate, rel=0.03)
    assert measured.across_round == pytest.approx(100e-6, rel=0.03)
