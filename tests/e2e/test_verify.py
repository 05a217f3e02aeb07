"""`halograph verify`."""

import re

FLAGS = "verify --servers 2 --workers 1 --steps 2 --dataset"

# A model's file runs on every rank, which makes it a handy place to break the exchange.
WRONG_EXCHANGE = """
from threading import current_thread, main_thread
from torch import nn
from runners.comm.exchange import ExchangePlan

give_back = ExchangePlan.give_back
ExchangePlan.give_back = lambda plan, halo, total=None: give_back(
    plan, halo.roll(int(current_thread() is main_thread()), 0), total  # Not in the split check.
)

class Net(nn.Linear):
    def forward(self, x, blocks):
        x = super().forward(x)
        for block in blocks:
            x = block.aggregate(x)
        return x
"""


def gradient_errors(output):
    return [float(row[1]) for row in re.findall(r"\| +(\S+e\S+) +\| +(\S+e\S+) +\|", output)]


def test_an_exact_method_is_proved(warm, small_graph):
    output = warm.halograph(f"{FLAGS} {small_graph} --method min-cover").succeeds().output
    assert "Exact: min-cover" in output
    assert len(gradient_errors(output)) == 2
    assert max(gradient_errors(output)) < 1e-12


def test_an_approximation_is_measured(warm, small_graph):
    output = warm.halograph(f"{FLAGS} {small_graph} --method pipeline").succeeds().output
    assert "Approximate" in output
    assert min(gradient_errors(output)) > 1e-3


def test_a_wrong_exchange_is_caught_although_the_loss_is_right(warm, small_graph):
    (warm.folder / "wrong.py").write_text(WRONG_EXCHANGE)
    flags = "--method full-batch --model wrong.py:Net"
    running = warm.halograph(f"{FLAGS} {small_graph} {flags}").fails("should be exact")
    assert min(gradient_errors(running.output)) > 1e-4
    assert max(map(float, re.findall(r"\| +(\S+e\S+) +\| +\S+e\S+ +\|", running.output))) < 1e-12
