"""A user's class gets each number under the name that it has for it."""

from unittest.mock import MagicMock

import pytest
import torch
from torch import nn

from runners.base.errors import UserError
from runners.comm.topology import Topology
from runners.context import Context
from runners.models import build_model
from runners.models.user.arguments import bound_arguments
from runners.settings.spec import make_spec
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.task import LinkPrediction


def bound(parameters, **settings):
    source = {"net": f"def Net({parameters}): pass"}
    spec = make_spec(dataset="g", model="net.py:Net", model_source=source, **settings)
    return bound_arguments(eval(f"lambda {parameters}: None"), spec, 4, 3)


@pytest.mark.parametrize(
    ("parameters", "settings", "expected"),
    [
        ("in_channels, hidden_channels, out_channels", {}, [4, 64, 3]),
        ("hidden_channels, out_channels", {"n_hidden": 9}, [9, 3]),
        ("nclass, nhid, nfeat, dropout", {}, [3, 64, 4, 0.5]),
        ("in_feats, num_layers, heads=2, *, n_classes", {"n_layers": 2}, [4, 2, None, 3]),
        ("in_channels=1433, hidden_channels=48, out_channels=1", {}, [4, None, 3]),
        ("n_hidden=48, dropout=0.1, n_blocks=7", {}, [None, None, 3]),
        ("hidden_dim=48, dropout_rate=0.1", {"n_hidden": 64, "dropout": 0.5}, [64, 0.5]),
        ("num_classes, out_channels=32", {}, [3, None]),
    ],
)
def test_names_decide_and_a_default_stands_unless_its_flag_is_given(parameters, settings, expected):
    names = [part.partition("=")[0] for part in parameters.split(", ") if part != "*"]
    assert list(map(bound(parameters, **settings).get, names)) == expected


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ("in_channels, width, out_channels", "'width' has no default.*hidden_channels"),
        ("in_channels, out_channels, num_classes", "out_channels and num_classes"),
    ],
)
def test_a_name_that_does_not_settle_it_is_a_stop(parameters, words):
    with pytest.raises(UserError, match=words):
        bound(parameters)


def test_a_class_that_passes_its_arguments_on_has_those_of_its_base():
    class Wide(nn.Linear):
        def __init__(self, *arguments, **more):
            super().__init__(*arguments, **more)

    spec = make_spec(dataset="g")
    assert bound_arguments(Wide, spec, 4, 3) == {"in_features": 4, "out_features": 3}
    assert bound_arguments(nn.Module, spec, 4, 3) == {}


STORED = """from torch import nn
class Net(nn.Module):
    def __init__(self, in_channels, hidden_channels=64, out_channels=1, n_hidden=9):
        super().__init__()
        self.first, self.width = nn.Linear(in_channels, hidden_channels), n_hidden
    def forward(self, x, edge_index):
        return self.first(x)
    def decode(self, z, pairs):
        raise AssertionError
"""


def test_a_stored_model_is_built_by_position_and_scored_by_our_decoder():
    settings = {"model": "net.py:Net", "model_source": {"net": STORED}, "task": "link"}
    spec = make_spec(dataset="g", earlier_key="its key", **settings)
    context = Context(spec, MagicMock(), Topology(0, [1], torch.device("cpu")), 10**9)
    context.dataset.links.sides = None
    model = build_model(spec, 4, 3, LinkPrediction(context).decoder)
    assert (model.net.first.weight.shape, model.net.width) == ((3, 4), 64)
    assert type(model.decoder) is PairDecoder
