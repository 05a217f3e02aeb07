"""Users' models whose results depend on how the graph is split, and some that only seem to."""

import pytest
from support.alone import make_trainer

from runners.base.errors import UserError
from runners.training.finishing import finish

PLAIN = """import torch
from torch import nn
from torch_geometric import nn as pyg, utils
class Net(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.conv, self.out = pyg.SAGEConv(num_features, 4), nn.Linear(4, num_classes)
        self.layer = {layer}
    def forward(self, x, edge_index):
        h = self.conv(x, edge_index)
        h = {step}
        return self.out(h)
"""
ON_BLOCKS = """import torch
from torch import nn
from torch_geometric import nn as pyg
class Net(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first, self.out = nn.Linear(num_features, 4), nn.Linear(4, num_classes)
        self.layer = {layer}
    def forward(self, x, blocks):
        h = self.first(x)
        for i, block in enumerate(blocks): h = {step}
        return self.out(h)
"""
BY_DEGREES = "block.targets(self.layer(block.gather(h)[0], block.edge_index))"
CACHED = "nn.ModuleList(pyg.GCNConv(4, 4, cached=True) for _ in range(3))"
BY_ROW = "(h + self.layer(torch.arange(len(h))))"


@pytest.fixture
def trainer_of(tmp_path, small_graph):
    def make(template, layer, step, **settings):
        (tmp_path / "mine.py").write_text(template.format(layer=layer, step=step))
        model = f"{tmp_path}/mine.py:Net"
        return make_trainer(tmp_path, dataset=str(small_graph), model=model, **settings)

    return make


DEPENDENT = [
    (ON_BLOCKS, "pyg.GCNConv(4, 4)", BY_DEGREES, r"layer \(GCNConv\) at mine.py, line 11.*degrees"),
    (ON_BLOCKS, CACHED, BY_DEGREES.replace("layer", "layer[i]"), "layer.0"),
    (ON_BLOCKS, "None", "pyg.LayerNorm(4, affine=False)(block.aggregate(h))", "LayerNorm at.*rows"),
    (ON_BLOCKS, "nn.Embedding(999, 4)", f"block.aggregate{BY_ROW}", r"\(Embedding\).*no vertex id"),
    (PLAIN, "nn.Embedding(999, 4)", BY_ROW, r"layer \(Embedding\) at mine.py, line 11"),
    (PLAIN, "pyg.GPSConv(4, pyg.SAGEConv(4, 4))", "self.layer(h, edge_index)", "attend to all"),
    (PLAIN, "pyg.GraphUNet(4, 4, 4, 1)", "self.layer(h, edge_index)", "mine.py, line 11"),
    (PLAIN, "None", "h.softmax(0)", r"out \(Linear\) at mine.py, line 12. Its input"),
    (PLAIN, "None", "h - h[x[:, 0] > 0].mean(0)", "line 12"),
    (PLAIN, "None", "h + h[utils.degree(edge_index[0], len(h)) == 0].sum(0)", "line 12"),
    (PLAIN, "None", "h / len(h)", "cause is in the code before it"),
    (PLAIN, "None", "h.cumsum(0) if self.training else h", "line 12"),
    (PLAIN, "None", "h + (h / len(h) - (h / len(h)).detach())", "gradient of conv"),
]


@pytest.mark.parametrize(("template", "layer", "step", "message"), DEPENDENT, ids=lambda v: v[:20])
def test_a_model_that_depends_on_the_split_is_stopped(trainer_of, template, layer, step, message):
    with pytest.raises(UserError, match=f"{message}.*--allow-approximate"):
        trainer_of(template, layer, step)


@pytest.mark.parametrize("case", [DEPENDENT[1], DEPENDENT[4]], ids=["blocks", "plain"])
def test_with_the_flag_it_trains_as_approximate(trainer_of, case):
    trainer = trainer_of(*case[:3], allow_approximate=True)
    assert next(trainer.steps(0)) > 0
    assert trainer.record.approximate
    assert "first layer that differs" in trainer.record.warnings[0]


def test_edges_against_their_direction_matter_only_in_a_directed_graph(trainer_of):
    model = PLAIN, "pyg.DirGNNConv(pyg.SAGEConv(4, 4))", "self.layer(h, edge_index)"
    assert not trainer_of(*model).record.approximate
    with pytest.raises(UserError, match=r"\(SAGEConv\) at mine.py, line 11.*against their"):
        trainer_of(*model, directed=True)


@pytest.mark.parametrize(
    ("step", "warns"),
    [
        ("nn.functional.dropout(h, 0.5, self.training)", False),
        ("h + self.training * torch.randn_like(h)", True),
        ("self.layer(h, utils.dropout_edge(edge_index, training=self.training)[0])", True),
        ("h if self.training and torch.rand(()) < 0.5 else self.layer(h, edge_index)", False),
        ("h + nn.functional.dropout(h.mean(0), 0.5, self.training)", False),
    ],
)
def test_chance_is_no_reason_to_stop(trainer_of, step, warns):
    trainer = trainer_of(PLAIN, "pyg.GCNConv(4, 4)", step)
    assert next(trainer.steps(0)) > 0
    assert trainer.record.approximate == warns
    assert any("by position" in warning for warning in trainer.record.warnings) == warns


def test_a_dependence_that_sets_in_later_is_marked(trainer_of):
    step = "h.softmax(0) if self.layer.append(0) or len(self.layer) > 9 else h"
    trainer = trainer_of(PLAIN, "[]", step, n_epochs=12)
    assert not trainer.record.approximate
    trainer.train()
    finish(trainer)
    assert trainer.record.approximate
    assert "Once trained" in trainer.record.warnings[0]


@pytest.mark.parametrize(
    ("template", "step", "is_checked"),
    [
        (PLAIN, "self.layer.append(h) or h", True),
        (ON_BLOCKS, "self.layer.append((h, block)) or block.aggregate(h)", True),
        (PLAIN, "self.layer.append(iter(row for row in h) if self.training else 0) or h", False),
    ],
)
def test_what_a_model_keeps_from_training_does_not_end_the_run(
    trainer_of, template, step, is_checked
):
    trainer = trainer_of(template, "[]", step, n_epochs=2)
    trainer.train()
    finish(trainer)
    assert trainer.record.test_accuracy is not None
    assert trainer.record.approximate != is_checked
    assert any("checked again" in warning for warning in trainer.record.warnings) != is_checked


def test_chance_does_not_hide_a_dependence(trainer_of):
    with pytest.raises(UserError, match="other results when a graph is split"):
        trainer_of(PLAIN, "nn.Dropout()", "self.layer(h.softmax(0)) + torch.randn_like(h)")


@pytest.mark.parametrize("method", ["min-cover", "cob", "bulk-sampling", "bns"])
def test_a_plain_model_is_told_which_methods_run_it(trainer_of, method):
    with pytest.raises(UserError, match="Use --method auto, flx or full-batch"):
        trainer_of(PLAIN, "None", "h", method=method)


@pytest.mark.parametrize(
    ("step", "message"),
    [("self.missing(h)", "line 11: AttributeError"), ("h[:5]", "3 logits for each vertex")],
)
def test_a_mistake_in_a_plain_model_is_named(trainer_of, step, message):
    with pytest.raises(UserError, match=message):
        trainer_of(PLAIN, "None", step)


def test_the_models_that_users_brought(tmp_path, small_graph, real_data):
    def trainer(file, name):
        model = f"{real_data.parent}/cases/{file}_models.py:{name}"
        return make_trainer(tmp_path, dataset=str(small_graph), model=model)

    for name in ("Gcn", "JumpingGin", "Attention", "Weighted"):
        assert not trainer("plain", name).record.approximate
    for name in ("LocalDegrees", "Cached", "GraphWideNorm", "EmbeddingByRow"):
        with pytest.raises(UserError, match="first layer that differs"):
            trainer("block", name)
