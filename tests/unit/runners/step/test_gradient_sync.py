"""When gradients set out, and their sums for models that use their weights irregularly."""

import copy
import time

import pytest
import torch
from support.thread_ranks import bytes_across, on_ranks
from torch import nn
from torch.utils.checkpoint import CheckpointFunction

from runners.base.errors import UserError
from runners.blocks.blank_block import BlankBlock
from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology
from runners.models import build_model
from runners.settings.rules import METHOD_RULES
from runners.settings.spec import make_spec
from runners.step import gradient_sync as module
from runners.step.buckets import gradient_buckets
from runners.step.optimizer import FlatAdam

CPU = torch.device("cpu")


def synced(model, topology, wire=None):
    """Returns the flat gradients of a copy of the model, the copy, and its sync."""
    model = copy.deepcopy(model)
    gradients, layers = FlatAdam(model, 0.1, 0).gradients, range(model.num_layers)
    return gradients, model, module.gradient_sync(model, layers, topology.ranks, topology, wire)


def test_gradients_that_cross_in_a_moment_travel_in_one_bucket():
    model = build_model(make_spec(dataset="-"), 500, 7)

    def program(topology):
        shared = range(model.num_layers), topology.ranks, topology, None
        syncs = (module.gradient_sync(copy.deepcopy(model), *shared, rate) for rate in (1e8, 1e10))
        return [len(sync._buffers) for sync in syncs]

    slow, fast = on_ranks([1, 1], program)[0]
    assert slow > fast == 1


@pytest.mark.parametrize("has_gpu", [False, True])
@pytest.mark.parametrize("settings", [{}, {"model": "deepgcn", "n_layers": 9}], ids=str)
def test_all_but_the_last_weight_crosses_before_backward_ends(settings, has_gpu, monkeypatch):
    built, sent, begin = build_model(make_spec(dataset="-", **settings), 500, 7), [], Topology.begin

    def recording(topology, sends, receives):
        sent.extend(sent_rows.numel() for peer, sent_rows in sends.items() if peer == 1)
        return begin(topology, sends, receives)

    monkeypatch.setattr(Topology, "begin", recording)
    monkeypatch.setattr(Topology, "all_gather", lambda *_: [has_gpu])

    def program(topology):
        gradients, model, sync = synced(built, topology)
        for step in range(2):
            gradients.zero_()
            for _ in range(2):  # As in a pipeline with two chunks.
                blocks = [BlankBlock.of(9, 9, CPU)] * model.num_layers
                model(torch.rand(9, 500), blocks).sum().backward()
            deadline, local = time.monotonic() + 30, gradients.clone()
            while step and 2 * len(local) - sum(sent) > 1.01 * 500 * 64:
                assert time.monotonic() < deadline
                time.sleep(0.001)
            sync.finish()
        return local, gradients

    (first, total), (second, other) = on_ranks([1, 1], program)
    assert torch.equal(total, first + second) and torch.equal(total, other)


class Irregular(nn.Module):
    """Stands for a user's model. Each of its layers is a bucket."""

    is_layered, num_layers = False, 1

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(80, 80, bias=False).double() for _ in range(4))
        self.alias = self.layers[2]

    def step(self, topology, order):
        """Runs the layers in `order`, each in a backward call of its own, and one all-reduce."""
        h = torch.full((2, 80), topology.rank + 1.0, dtype=torch.float64, requires_grad=True)
        for index in order[:1]:
            h = self.layers[index](h)
        h = differentiable_sum(h, topology)
        for index in order[1:]:
            h = CheckpointFunction.apply(self.layers[index], False, h)
        h.square().sum().backward()


ORDERS = [  # By step and rank.
    [(0, 1, 2, 3), (3, 2, 1, 0), (), (2, 2, 1)],
    [(0, 1, 2, 3), (3, 2, 1, 0), (), (2, 2, 1)],
    [(0, 1), (3,), (1, 2), (2, 1, 2)],  # Some get no gradient, and some their first.
    [(0, 1, 2, 3), (3, 2, 1, 0), (), (2, 2, 2, 1)],  # One comes after its bucket has left.
    [(0, 1, 2, 3), (3, 2, 1, 0), (), (2, 2, 2, 1)],
    [(0, 1, 2, 3), (3, 2, 1, 0), (), (2, 2, 2, 1)],  # Here one is changed by hand.
]


@pytest.mark.parametrize(("workers", "wire"), [([2, 2], None), ([1, 2, 1], "int8")], ids=str)
def test_ranks_may_use_their_weights_in_any_order_and_any_number_of_times(workers, wire):
    built = Irregular()

    def program(topology):
        (gradients, model, sync), steps = synced(built, topology, wire), []
        for step, orders in enumerate(ORDERS):
            gradients.zero_()
            model.step(topology, orders[topology.rank])
            if (step, topology.rank) == (5, 0):
                model.layers[3].weight.grad += 1
            local = gradients.clone()
            topology.meter.collect()
            sync.finish()
            steps.append((local, gradients.clone(), bytes_across(topology)))
        return steps, torch.cat(sync.state()[::-1]) if wire else 0

    ranks, errors = zip(*on_ranks(workers, program), strict=True)
    size = sum(bucket.bytes_on(wire) for bucket in gradient_buckets(built, range(1), len(workers)))
    exact = applied = 0
    for step, results in enumerate(zip(*ranks, strict=True)):
        local, sums, sent = zip(*results, strict=True)
        assert all(torch.equal(total, sums[0]) for total in sums)
        assert (sums[0] - sum(local)).norm() < (0.05 if wire else 1e-12) * sum(local).norm()
        assert sum(sent) == 2 * (len(workers) - 1) * size * (2 if step in (3, 5) else 1)
        exact, applied = exact + sum(local), applied + sums[0]
    torch.testing.assert_close(applied + sum(errors), exact)  # Nothing is lost for good.


def test_int8_sends_a_quarter_and_a_restored_sync_repeats_the_sums():
    built = build_model(make_spec(dataset="-"), 500, 7)

    def program(topology):
        def step(gradients, _, sync):
            gradients.copy_(torch.arange(len(gradients)).add(topology.rank).sin())
            sync.finish()
            return gradients.clone(), bytes_across(topology)

        whole, resumed = (synced(built, topology, "int8") for _ in range(2))
        first, _ = step(*whole)
        resumed[2].restore(whole[2].state())
        second, sent = step(*whole)
        assert torch.equal(step(*resumed)[0], second) and not torch.equal(first, second)
        assert 3.8 < second.nbytes / sent < 4

    on_ranks([1, 1], program)


@pytest.mark.parametrize("method", METHOD_RULES)
def test_rounded_gradients_make_every_method_approximate(method):
    def is_exact(**settings):
        return make_spec(dataset="-", method=method, **settings).fitted([2, 2]).rules.is_exact()

    assert is_exact(gradient_wire="float32") == is_exact()
    assert not is_exact(gradient_wire="float32", dtype="float64")
    assert not is_exact(gradient_wire="bfloat16", dtype="bfloat16")
    assert not is_exact(gradient_wire="int8")


def test_a_command_refuses_a_gradient_wire():
    with pytest.raises(UserError, match="--gradient-wire has no effect on command"):
        make_spec(dataset="-", command=["x"], gradient_wire="int8")
