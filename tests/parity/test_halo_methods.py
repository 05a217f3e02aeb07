"""`bns` and `pipegcn` against one process that models their sampling and staleness.

The model multiplies by dense matrices: one of the edges inside a worker, and one of the cut edges.
"""

import numpy as np
import pytest
import torch
from parity.cases import CASES, HALO, TOLERANCE
from parity.oracle import OneProcess

from runners.base.keys import keyed_hash, make_key


class WithHalo(OneProcess):
    """`halo(layer, h)` gives the rows that the cut edges read."""

    def __init__(self, case, trace, halo):
        super().__init__(case, trace["initial"])
        size, owners = len(self.y), trace["owners"]
        matrix = (
            torch.zeros(size, size)
            .double()
            .index_put(tuple(self.edges.flip(0)), torch.tensor(1.0).double())
        )
        degrees = matrix.sum(1, keepdim=True)
        is_gcn = self.spec.model == "gcn"
        matrix = matrix / (degrees * degrees.T).sqrt() if is_gcn else matrix / degrees
        cut = matrix * (owners[:, None] != owners)
        assert cut.any()

        def convolution(layer, conv):
            def forward(h, *_):
                summed = (matrix - cut) @ h + cut @ halo(layer, h)
                return (
                    conv.lin(summed) + conv.bias if is_gcn else conv.lin_l(summed) + conv.lin_r(h)
                )

            return forward

        for layer, conv in enumerate(self.model.convs):
            conv.forward = convolution(layer, conv)

    def epochs(self, trace, more_loss=lambda: 0):
        """Yield before each epoch, and compare its loss and gradients with the trace's."""
        training = self.split == 1
        optimizer = torch.optim.Adam(self.model.parameters(), self.spec.lr)
        assert len(trace["losses"]) == self.spec.n_epochs
        for epoch in range(self.spec.n_epochs):
            yield epoch
            optimizer.zero_grad()
            loss = self.summed_loss(self.visible(1), training, epoch) / training.sum()
            (loss + more_loss()).backward()
            assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
            torch.testing.assert_close(trace["gradients"][epoch], self.gradients(), **TOLERANCE)
            optimizer.step()


def cases_of(method):
    of_method = [case for case in HALO if case.startswith(method)]
    return [(shape, case) for shape in CASES for case in of_method if case in CASES[shape]]


@pytest.mark.parametrize(("shape", "case"), cases_of("bns"))
def test_bns_scales_the_halo_rows_that_it_keeps_and_drops_the_others(traces, shape, case):
    trace, rate = traces(shape, case), HALO[case]["boundary_rate"]
    one = WithHalo(case, trace, lambda _, h: h * factors[:, None])
    for epoch in one.epochs(trace):
        draws = keyed_hash(torch.arange(len(one.y)), make_key(one.spec.seed, "method", epoch))
        factors = (draws < rate * 2**32).double() / (rate or 1)
    assert trace["record"]["approximate"]


def test_the_draws_of_bns_keep_each_vertex_at_its_rate():
    """So the mean aggregate over many epochs is the exact one."""
    draws = [keyed_hash(np.arange(200), make_key(5, "method", epoch)) for epoch in range(4000)]
    np.testing.assert_allclose((np.array(draws) < 0.1 * 2**32).mean(0), 0.1, atol=0.02)


def test_bns_at_rate_0_sends_only_the_gradients_of_the_weights(traces):
    trace = traces("2+1", "bns/none-kept")
    weights = sum(gradient.numel() for gradient in trace["gradients"][0].values())
    assert trace["crossed"] == len(trace["losses"]) * 2 * 8 * weights


@pytest.mark.parametrize(("shape", "case"), cases_of("pipegcn"))
def test_pipegcn_uses_the_last_epoch_s_rows_and_gradients(traces, shape, case):
    trace, rows, gradients, seen = traces(shape, case), {}, {}, {}

    def halo(layer, h):
        seen[layer] = h, rows.get(layer, torch.zeros_like(h)).clone().requires_grad_()
        return seen[layer][1]

    def stale_gradients():
        return sum((seen[layer][0] * old).sum() for layer, old in gradients.items())

    one = WithHalo(case, trace, halo)
    for _ in one.epochs(trace, stale_gradients):
        for layer, (h, stale) in seen.items():
            for kind, means, new in (("rows", rows, h), ("gradients", gradients, stale.grad)):
                kept = one.spec.smoothing if one.spec.smooth_only in (None, kind) else 0
                means[layer] = kept * means.get(layer, 0) + (1 - kept) * new.detach()
