"""Users' models against their own run in one process, in float64."""

import itertools

import pytest
import torch
from parity import own_models
from parity.cases import OWN, TOLERANCE
from parity.oracle import OneProcess
from support.plain_block import PlainBlock

from runners.base.keys import make_key
from runners.kernels.dropout import Dropout


class Adapter(torch.nn.Module):
    """The user's module, behind the interface of `support.reference.Reference`."""

    def __init__(self, spec):
        super().__init__()
        name = spec.model.rpartition(":")[2]
        self.net = getattr(own_models, name)(20, 3, *[spec.n_hidden] * (name == "Attention"))
        self.noise = None

    def load_state_dict(self, weights):
        self.net.load_state_dict(weights)

    def forward(self, x, edges, drop=None, weights=None):
        sites = itertools.count()

        def dropout(h, p=0.5):
            if not self.training:
                return h
            key = make_key(self.noise, next(sites))
            return h * Dropout(torch.arange(len(h)), p, key)(torch.ones_like(h))

        return self.net(x, [PlainBlock(edges, weights, len(x), dropout)] * 3)


@pytest.mark.parametrize("case", OWN)
def test_a_users_model_matches_its_own_single_process_run(traces, case):
    trace = traces("2x2", case)
    one = OneProcess(case, trace["initial"], Adapter)
    trained = {
        name: weight for name, weight in one.model.net.named_parameters() if weight.requires_grad
    }
    optimizer = torch.optim.Adam(trained.values(), one.spec.lr, weight_decay=one.spec.weight_decay)
    for epoch, gradients in enumerate(trace["gradients"]):
        optimizer.zero_grad()
        one.model.noise = make_key(one.spec.seed, "dropout", epoch, 0)
        loss = one.summed_loss(one.visible(1), one.split == 1, epoch) / (one.split == 1).sum()
        loss.backward()
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(
            gradients, {n: weight.grad for n, weight in trained.items()}, **TOLERANCE
        )
        optimizer.step()
    torch.testing.assert_close(trace["logits"], one.evaluate(3)[0], **TOLERANCE)


def test_auto_keeps_to_the_methods_that_gather_rows(traces):
    forecasts = traces("2x2", "auto/Mixed")["record"]["plan"]["forecasts"]
    assert [forecast["settings"]["method"] for forecast in forecasts] == ["flx"]
