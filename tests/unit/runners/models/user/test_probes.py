"""What a user's model may return, its own decoder, and weights that would not be trained."""

import numpy as np
import pytest
import torch
from support.alone import evaluated, make_trainer
from support.graphs import random_graph, write_arrays

from runners.base.errors import UserError
from runners.training.verification import verify

NET = """import torch
from torch import nn
from torch_geometric.nn import SAGEConv
class Net(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv, self.extra = SAGEConv(in_channels, out_channels), {extra}
    def {forward}(self, x, edge_index):
        h = self.conv(x, edge_index)
        return {result}
"""
DECODE = """    def decode(self, z, pairs):
        both = torch.cat([z[pairs[0]], z[pairs[1]]], 1)
        return {}
"""
ON_BLOCKS = """from torch import nn
class Net(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.out, self.drop = nn.Linear(in_channels, out_channels), nn.Dropout({})
    def forward(self, x, blocks):
        for block in blocks:
            x = block.aggregate(self.drop(x))
        return self.out(x).squeeze(-1)
"""
JUDGE = "nn.Sequential(nn.LazyLinear(5), nn.Tanh(), {}, nn.Linear(5, 1))"
TOY = random_graph(40, degree=4)
LABELS = {"regression": 200 + 50 * TOY.features[:, 0], "multi-label": TOY.features[:, :3] > 0}


def net(result="h", extra="None", decode=None, forward="forward"):
    text = NET.format(result=result, extra=extra, forward=forward)
    return text + (DECODE.format(decode) if decode else "")


@pytest.fixture
def trainer_of(tmp_path):
    def make(text, task, arrays=None, **settings):
        (tmp_path / "net.py").write_text(text)
        labels = LABELS.get(task, TOY.labels)
        path = write_arrays(tmp_path / "g.npz", TOY, y=labels, **arrays or {})
        settings |= {"task": task} if task != "multi-label" else {}
        model = f"{tmp_path}/net.py:Net"
        return make_trainer(tmp_path, dataset=str(path), model=model, method="flx", **settings)

    return make


def test_one_output_may_be_squeezed(trainer_of):
    plain, squeezed = (trainer_of(net(result), "regression") for result in ("h", "h.squeeze(-1)"))
    assert next(plain.steps(0)) == next(squeezed.steps(0))


@pytest.mark.parametrize(
    ("task", "result", "words"),
    [
        ("regression", "h.relu()", "from 0 up.*standardised targets"),
        ("regression", "5 * h.sigmoid()", "from 0 to 5"),
        ("regression", "h.tanh()", "from -1 to 1"),
        ("classification", "h.softmax(1)", "from 0 to 1.*applies the softmax itself"),
        ("multi-label", "h.sigmoid()", "applies the sigmoid itself"),
        ("multi-label", "h.log_softmax(1)", "up to 0"),
    ],
)
def test_a_last_activation_that_the_loss_does_not_expect_is_a_stop(trainer_of, task, result, words):
    with pytest.raises(UserError, match=f"forward.. returns only numbers.*{words}"):
        trainer_of(net(result), task)


@pytest.mark.parametrize(
    ("task", "result"),
    [("classification", "h.log_softmax(1)"), ("regression", "h / 100"), ("link", "h.sigmoid()")],
)
def test_other_endings_train(trainer_of, task, result):
    record = trainer_of(net(result), task).record
    assert not record.approximate and not record.warnings


@pytest.mark.parametrize("forward", ["forward", "encode"])
def test_decode_scores_the_pairs_and_is_trained(trainer_of, forward):
    text = net(extra=JUDGE.format("nn.Identity()"), decode="self.extra(both)", forward=forward)
    trainer = trainer_of(text, "link", n_epochs=2)
    before = trainer.model.state_dict()["extra.3.weight"].clone()
    trainer.train()
    weights, (evaluator, z) = trainer.model.state_dict(), evaluated(trainer)
    assert weights.keys() == trainer.model.net.state_dict().keys()
    assert (weights["extra.3.weight"] != before).all() and not trainer.record.warnings
    pairs = np.array([[0, 3, 5], [3, 0, 9]], np.int32)
    with torch.no_grad():
        expected = trainer.model.net.decode(z, torch.tensor(pairs).long())[:, 0]
    np.testing.assert_allclose(evaluator.score_pairs(z, pairs), expected)
    np.testing.assert_allclose(evaluator.decoder.all_pairs(z[:6], z)[*pairs], expected)
    assert verify(trainer.method.context).steps[0].gradient_error < 1e-10


def test_dropout_in_decode_is_approximate_and_off_in_evaluation(trainer_of):
    trainer = trainer_of(net(extra=JUDGE.format("nn.Dropout()"), decode="self.extra(both)"), "link")
    assert trainer.record.approximate
    assert len({trainer.validate() for _ in range(4)}) == 1


@pytest.mark.parametrize(
    ("layer", "decode", "words"),
    [
        ("nn.Identity()", "self.extra(both).sigmoid()", "decode.. returns only numbers from 0 to"),
        ("nn.BatchNorm1d(5)", "self.extra(both)", "from its two rows alone"),
        ("nn.Identity()", "both", "one score for each"),
        ("nn.Identity()", "self.missing(both)", "line 13.*--decoder dot"),
    ],
)
def test_a_decode_that_cannot_be_used_is_a_stop(trainer_of, layer, decode, words):
    with pytest.raises(UserError, match=words):
        trainer_of(net(extra=JUDGE.format(layer), decode=decode), "link")


def test_weights_without_a_gradient_are_named(trainer_of):
    text = net(extra="nn.Linear(16, 1)", decode="self.extra(both)")
    for task, settings in (("classification", {}), ("link", {"decoder": "dot"})):
        (warning,) = trainer_of(text, task, **settings).record.warnings
        assert warning.endswith("saved untrained: extra.weight, extra.bias.")


@pytest.mark.parametrize(
    ("extra", "result", "words"),
    [
        ("[nn.Linear(3, 3)]", "self.extra[0](h)", "neither trained nor saved"),
        ("nn.LazyLinear(3)", "h", "extra.weight is lazy and never used"),
    ],
)
def test_weights_that_cannot_be_trained_are_a_stop(trainer_of, extra, result, words):
    with pytest.raises(UserError, match=words):
        trainer_of(net(result, extra), "classification", dtype="float32")


@pytest.mark.parametrize("rate", [0, 0.5])
def test_torchs_dropout_on_blocks_is_approximate(trainer_of, rate):
    assert trainer_of(ON_BLOCKS.format(rate), "regression", n_layers=3).record.approximate == bool(
        rate
    )


ON_DATA = """from torch_geometric.nn import GraphConv
class Net(GraphConv):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
    def forward(self, data):
        return super().forward(data.x, data.edge_index, {})
"""


def test_edge_weights_that_a_model_misses_are_named(trainer_of):
    edges = np.stack([np.arange(39), np.arange(1, 40)])
    arrays = {"edge_index": edges, "edge_weight": np.arange(1.0, 40)}

    def warnings(weights):
        return trainer_of(ON_DATA.format(weights), "classification", arrays).record.warnings

    assert warnings("data.edge_weight") == []
    assert "ignores the edges' weights" in warnings("None")[0]
    with pytest.raises(UserError, match=r"edge_attr is None\. Read edge_weight"):
        warnings("data.edge_attr")
