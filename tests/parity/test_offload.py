"""Offloaded runs against one process of PyG, and against the resident run for the other tasks."""

import pytest
import torch
from parity.cases import EXACT_CASES, OFFLOADED, RUNS, TOLERANCE
from parity.oracle import assert_matches_one_process
from support.devices import ON_GPU


def marks(run):
    if RUNS[run][1] == "cpu":
        return ()
    return pytest.mark.gpu_emulated if "simulated" in run else ON_GPU


CASES = [
    pytest.param(run, case, marks=marks(run))
    for run, (*_, cases) in RUNS.items()
    for case in cases
    if case in OFFLOADED
]


@pytest.mark.parametrize(("run", "case"), CASES)
def test_offloading_changes_no_loss_gradient_or_output(traces, run, case):
    trace, (place, _, resident) = traces(run, case), case.partition(":")
    offloading = trace["record"]["plan"]["chosen"]["offloading"]
    assert offloading["place"] == place
    assert not trace["record"]["approximate"]
    if resident in EXACT_CASES:
        assert_matches_one_process(resident, trace)
    else:
        expected = traces(RUNS[run][0], resident)
        for name in ("losses", "gradients", "logits"):
            torch.testing.assert_close(trace[name], expected[name], **TOLERANCE)


@pytest.mark.parametrize("method", ["full-batch", "cover1", "cvc"])
def test_an_offloaded_method_sends_what_the_resident_one_does(traces, method):
    case = f"{method}/batch-norm"
    assert torch.equal(traces("2x2", f"disk:{case}")["sent"], traces("2x2", case)["sent"])
