"""The pipeline with several chunks. With one chunk it is in test_parity.py."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parity.cases import STALE, TOLERANCE
from support.alone import make_trainer

from runners.methods.pipeline.stages import split_layers

OVERLAP = """
import os, sys, time, torch
from runners.formats.job import Job
from runners.models.networks import GraphSAGE
from runners.settings.spec import make_spec
from runners.worker import run_job

layer, num_calls = GraphSAGE.layer, 0

def waiting_layer(self, index, *arguments):
    '''The first stage holds back its second chunk until the last stage has its first.'''
    global num_calls
    if index in (0, 2) and torch.is_grad_enabled() and hasattr(arguments[1], "chunk"):
        num_calls += 1
        if index == 2:
            open("arrived", "w").close()
        while index == 0 and num_calls == 2 and not os.path.exists("arrived"):
            time.sleep(0.01)
    return layer(self, index, *arguments)

GraphSAGE.layer = waiting_layer
run_job(Job(spec=make_spec(dataset=sys.argv[1], method="pipeline", n_epochs=1), out="out"))
"""


@pytest.mark.parametrize("case", STALE)
@pytest.mark.parametrize(
    ("shape", "suffix"),
    [("2x1", ""), ("2x2", ""), ("3x2", ""), ("2x2", "/hybrid"), ("3x2", "/hybrid")],
)
def test_the_result_does_not_depend_on_stages_or_parts(traces, case, shape, suffix):
    alone, split = traces("1x1", case), traces(shape, case + suffix)
    for key in ("losses", "gradients", "logits"):
        torch.testing.assert_close(split[key], alone[key], **TOLERANCE)


@pytest.mark.parametrize(("model", "copies"), [("graphsage", 1), ("gcnii", 2)])
@pytest.mark.parametrize(("shape", "stages"), [("2x1", 2), ("2x2", 4), ("3x2", 6)])
def test_bytes_equal_the_formula_and_a_stage_keeps_only_its_layers(
    traces, model, copies, shape, stages
):
    trace = traces(shape, f"stale/{model}")
    assert trace["sent"].sum() == len(trace["losses"]) * 8 * copies * 2 * (stages - 1) * 150 * 8
    details = trace["record"]["method_details"]
    assert details["history_rows"] == [150 * (stop - start) for start, stop in details["layers"]]
    assert sum(details["history_rows"]) == 150 * 6


def frozen(folder, graph, **settings):
    return make_trainer(folder, dataset=str(graph), lr=0, dropout=0, **settings)


def losses(trainer, epochs):
    return [loss.item() for epoch in epochs for loss in trainer.steps(epoch)]


@pytest.mark.parametrize("history_every", [1, 100])
def test_frozen_weights_give_an_exact_forward_pass_after_l_refreshes(
    tmp_path, small_graph, history_every
):
    (exact,) = losses(frozen(tmp_path, small_graph), [0])
    trainer = frozen(
        tmp_path, small_graph, method="pipeline", chunks=6, history_every=history_every
    )
    assert losses(trainer, [0]) == pytest.approx([exact], abs=1e-10)  # The first history is exact.
    for history in trainer.method.state()["histories"]:
        history["snapshot"].zero_()
    is_exact = np.isclose(losses(trainer, range(1, 5)), exact, atol=1e-10, rtol=0)
    assert not is_exact[0]
    assert is_exact[3] == (history_every == 1)


def first_gradient(trainer, epoch=0):
    for _ in trainer.steps(epoch):
        gradient = trainer.optimizer.gradients.clone()
    return gradient


def test_one_layer_has_the_exact_gradient_on_average_over_all_orders(tmp_path, small_graph):
    """deepgcn's encoder lies before the convolution, so its gradient is the input's."""
    settings = {"model": "deepgcn", "n_layers": 2}
    exact = first_gradient(frozen(tmp_path, small_graph, **settings))
    trainer, gradients = frozen(tmp_path, small_graph, method="pipeline", chunks=3, **settings), []
    for order in itertools.permutations(range(3)):
        trainer.method.chunk_order = lambda _, order=order: list(order)
        gradients.append(first_gradient(trainer))
    assert not torch.allclose(gradients[0], exact, atol=1e-6)
    torch.testing.assert_close(torch.stack(gradients).mean(0), exact, **TOLERANCE)


def test_historical_gradients_become_exact_with_frozen_weights(tmp_path, small_graph):
    exact = first_gradient(frozen(tmp_path, small_graph))
    trainer = frozen(tmp_path, small_graph, method="pipeline", chunks=4, historical_gradients=True)
    gradients = [first_gradient(trainer, epoch) for epoch in range(4)]
    assert not torch.allclose(gradients[0], exact, atol=1e-6)
    torch.testing.assert_close(gradients[-1], exact, **TOLERANCE)


@pytest.mark.parametrize(("no_shuffle", "num_orders"), [(False, 3), (True, 1)])
def test_the_shuffle_has_a_switch(tmp_path, small_graph, no_shuffle, num_orders):
    method = frozen(
        tmp_path, small_graph, method="pipeline", chunks=9, no_shuffle=no_shuffle
    ).method
    assert len({tuple(method.chunk_order(epoch)) for epoch in range(3)}) == num_orders


@given(st.lists(st.integers(1, 20), min_size=1, max_size=7), st.data())
def test_layers_are_split_as_evenly_as_possible(costs, data):
    stages = data.draw(st.integers(1, len(costs)))
    ranges = split_layers(costs, stages)
    assert [layer for stage in ranges for layer in stage] == list(range(len(costs)))
    assert len(ranges) == stages
    assert all(ranges)
    cuts = itertools.combinations(range(1, len(costs)), stages - 1)
    best = min(max(map(sum, np.split(np.array(costs), list(cut)))) for cut in cuts)
    assert max(sum(costs[layer] for layer in stage) for stage in ranges) == best


def test_stages_overlap(shell, small_graph):
    """Stages that took turns would wait for each other here forever."""
    (shell.folder / "overlap.py").write_text(OVERLAP)
    assert (
        shell.halograph("launch --servers 1 --workers 3 -- python overlap.py", small_graph)
        .finish(90)
        .code
        == 0
    )
    assert (shell.folder / "out/result.json").exists()
