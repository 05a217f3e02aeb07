"""Models that were written for a whole graph, against the same module in one process."""

import pytest
import torch
from parity import plain_models
from parity.cases import PLAIN, PLAIN_DROPOUT, TOLERANCE
from parity.oracle import OneProcess
from torch_geometric.data import Data


class Unchanged(torch.nn.Module):
    """The user's module, behind the interface of `support.reference.Reference`."""

    def __init__(self, spec):
        super().__init__()
        self.net = plain_models.MODELS[spec.model.rpartition(":")[2]](20, 3)

    def load_state_dict(self, weights):
        self.net.load_state_dict(weights)

    def forward(self, x, edges, drop=None, weights=None):
        is_kept = edges[0] != edges[1]
        if isinstance(self.net, plain_models.OnData):
            return self.net(Data(x, edges[:, is_kept]))
        more = {} if weights is None else {"edge_weight": weights[is_kept]}
        return self.net(x, edges[:, is_kept], **more)


@pytest.mark.parametrize(("run", "case"), [(run, case) for run in PLAIN for case in PLAIN[run]])
def test_a_plain_model_matches_the_same_module_in_one_process(traces, run, case):
    trace = traces(f"plain-{run}", case)
    one = OneProcess(case, trace["initial"], Unchanged)
    trained = {
        name: value for name, value in one.model.net.named_parameters() if value.requires_grad
    }
    optimizer = torch.optim.Adam(trained.values(), one.spec.lr)
    for epoch, gradients in enumerate(trace["gradients"]):
        loss = one.summed_loss(one.visible(1), one.split == 1, epoch) / (one.split == 1).sum()
        true = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(gradients, dict(zip(trained, true, strict=True)), **TOLERANCE)
        for name, weight in trained.items():  # Adam would blow up the rounding of a zero gradient.
            weight.grad = gradients[name]
        optimizer.step()
    torch.testing.assert_close(trace["logits"], one.evaluate(3)[0], **TOLERANCE)
    assert trace["record"]["approximate"] is False


@pytest.mark.parametrize("case", PLAIN_DROPOUT)
@pytest.mark.parametrize("run", ["plain-2x2", "plain-3x2"])
def test_dropout_of_vertices_and_edges_is_the_same_on_every_cluster(traces, run, case):
    alone, split = traces("plain-1x1", case), traces(run, case)
    torch.testing.assert_close(split["gradients"], alone["gradients"], **TOLERANCE)
    assert not split["record"]["warnings"]
    assert abs(split["losses"][0] - split["losses"][1]) > 1e-4  # With no learning, but new masks.


def test_preloading_keeps_rows_off_the_slow_link(traces):
    crossed = [traces("plain-2x2", f"flx{depth}/GraphSAGE")["crossed"] for depth in range(1, 4)]
    weights = traces("plain-2x2", "flx3/GraphSAGE")["gradients"][0].values()
    assert crossed[0] > crossed[1] > crossed[2]
    assert crossed[2] <= 1.01 * 2 * 2 * sum(
        value.nbytes for value in weights
    )  # Two epochs, two ways.
