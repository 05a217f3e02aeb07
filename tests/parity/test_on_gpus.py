"""Four workers on GPUs, real or simulated. On a single card they reach NCCL as four hosts."""

import pytest
import torch
from parity.cases import EXACT_CASES, HOST_WAITS, ON_GPUS, RUNS, TOLERANCE
from parity.oracle import assert_matches_one_process
from support.devices import ON_GPU

from runners.settings.rules import METHOD_RULES

CASES = [
    pytest.param(run, case, marks=pytest.mark.gpu_emulated if "simulated" in run else ON_GPU)
    for run, (_, device, _, cases) in RUNS.items()
    for case in cases
    if device == "cuda" and (case in EXACT_CASES or case in ON_GPUS)
]


@pytest.mark.parametrize(("run", "case"), CASES)
def test_gpus_train_and_evaluate_as_one_process_or_the_cpu_does(traces, run, case):
    trace, (_, _, backend, cases) = traces(run, case), RUNS[run]
    assert trace["backend"] == backend
    assert {choice["ran"] for choice in trace["kernels"].values()} == {
        cases[case].get("kernels", "triton")
    }
    if case in EXACT_CASES:
        assert_matches_one_process(case, trace)
    else:
        expected = traces("reference", case)
        for name in ("losses", "gradients", "logits"):
            torch.testing.assert_close(trace[name], expected[name], **TOLERANCE)


@pytest.mark.gpu_emulated
@pytest.mark.parametrize("case", HOST_WAITS)
def test_between_progress_lines_no_host_waits_for_its_device_or_a_peer(traces, case):
    trace = traces("simulated-nccl", case)
    waits, record = trace["host_waits"]
    assert waits == [HOST_WAITS[case]] * 4
    losses = torch.tensor(trace["losses"], dtype=torch.float64)
    expected = losses.view(trace["record"]["spec"]["n_epochs"], -1).mean(1)[:2]
    assert record["loss"] == pytest.approx(expected.tolist(), abs=1e-12)
    assert len(record["epoch_seconds"]) == 2 and min(record["inter_server_bytes"]) > 0


@pytest.mark.gpu_emulated
def test_every_method_is_among_the_cases():
    assert {settings["method"] for settings in ON_GPUS.values()} == set(METHOD_RULES)
