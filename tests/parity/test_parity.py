"""Exact methods against one process of PyG, in float64: loss, every gradient, and the logits."""

import numpy as np
import pytest
import torch
from parity.cases import EXACT, TOLERANCE
from parity.oracle import OneProcess


@pytest.mark.parametrize(("shape", "case"), EXACT)
def test_exact_methods_match_one_process(traces, shape, case):
    trace = traces(shape, case)
    one = OneProcess(case, trace["initial"])
    spec, training = one.spec, one.split == 1
    optimizer = torch.optim.Adam(one.model.parameters(), spec.lr, weight_decay=spec.weight_decay)
    assert len(trace["losses"]) == spec.n_epochs
    for epoch in range(spec.n_epochs):
        optimizer.zero_grad()
        loss = one.summed_loss(one.visible(1), training, epoch) / training.sum()
        loss.backward()
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(trace["gradients"][epoch], one.gradients(), **TOLERANCE)
        optimizer.step()
    assert trace["record"]["val_accuracy"] == pytest.approx(one.evaluate(2)[1].item())
    logits, accuracy = one.evaluate(3)
    assert trace["record"]["test_accuracy"] == pytest.approx(accuracy.item())
    torch.testing.assert_close(trace["logits"], logits, **TOLERANCE)


def test_the_cases_include_an_empty_worker_and_an_empty_server(traces):
    owners = traces("3x2", "full-batch/empty-parts")["owners"]
    assert len({int(rank) // 2 for rank in owners[owners >= 0]}) < 3


def test_initial_weights_and_dropout_do_not_depend_on_the_shape(traces):
    curves = [traces(shape, "flx2/graphsage")["losses"] for shape in ("1x1", "2x2", "3x2", "2+1")]
    np.testing.assert_allclose(curves, [curves[0]] * 4, **TOLERANCE)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_every_method_is_exact_on_a_gpu(traces):
    for case in (case for shape, case in EXACT if shape == "2x2"):
        assert traces("2x2", case)["device"] == "cuda"
        test_exact_methods_match_one_process(traces, "2x2", case)
