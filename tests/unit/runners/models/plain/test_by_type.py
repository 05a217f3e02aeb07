"""Users' models on typed graphs: what they are given, refused and warned of."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.alone import make_trainer
from support.typed import saved, typed_graph
from torch_geometric.data import Data
from torch_geometric.nn import GATConv

from runners.base.errors import UserError
from runners.blocks.piece import Piece, PieceForm
from runners.models.trial_graph import TrialGraph
from runners.models.user.probes import LossInput, probe

BY_TYPE = """import torch
from torch import nn
from torch_geometric import nn as pyg
WRITES = "author", "writes", "paper"
class Net(nn.Module):
    def __init__(self, out_channels):
        super().__init__()
        self.conv, self.out = pyg.SAGEConv((-1, -1), 4), nn.Linear(4, out_channels)
        self.layer = {layer}
    def forward(self, x_dict, edge_index_dict):
        x, edges = (x_dict["author"], x_dict["paper"]), edge_index_dict[WRITES]
        h = self.conv(x, edges)
        return {step}
"""
FLAT = """from torch import nn
from torch_geometric import nn as pyg
class Net(nn.Module):
    def __init__(self, in_channels, out_channels, num_relations=1, edge_dim=None):
        super().__init__()
        self.layer = {layer}
    def forward(self, x, edge_index, edge_type=None, edge_attr=None):
        return {step}
"""
ON_BLOCKS = """from torch import nn
from torch_geometric import nn as pyg
class Net(nn.Module):
    def __init__(self, in_channels, out_channels, num_relations, edge_dim):
        super().__init__()
        self.first = pyg.RGCNConv(in_channels, 4, num_relations)
        self.second = pyg.GINEConv(nn.Linear(4, out_channels), edge_dim=edge_dim)
    def forward(self, x, blocks):
        x = self.first(blocks[0].gather(x), blocks[0].edge_index, blocks[0].edge_type)
        return self.second(blocks[1].gather(x), blocks[1].edge_index, blocks[1].edge_attr)
"""
SAGE = "pyg.SAGEConv(in_channels, out_channels)", "self.layer(x, edge_index)"


@pytest.fixture
def trainer_of(tmp_path):
    def make(template, layer="None", step="self.out(h)", graph=None, **settings):
        (tmp_path / "mine.py").write_text(template.format(layer=layer, step=step))
        dataset = saved(typed_graph() if graph is None else graph, tmp_path)
        settings = {"dataset": str(dataset), "method": "flx"} | settings
        return make_trainer(tmp_path, model=f"{tmp_path}/mine.py:Net", **settings)

    return make


@pytest.mark.parametrize(
    ("layer", "step", "message"),
    [
        ("None", "self.out(h.softmax(0))", r"split.*out \(Linear\) at mine.py, line 13. Its input"),
        ("None", "self.out(h / len(x[0]))", "other results when a graph is split"),
        (
            "nn.ModuleList([pyg.SAGEConv((4, 3), 3), pyg.SAGEConv((3, 4), 4)])",
            "self.out(self.layer[1]((self.layer[0]((h, x[0]), edges.flip(0)), h), edges))",
            r"layer.0 \(SAGEConv\).*against their direction",
        ),
        ("None", "{'author': self.out(h)}", "3 logits for each paper, .* not nothing"),
        ("pyg.Linear(-1, 3)", "self.layer(x[0])", "3 logits for each paper"),
        (
            "pyg.HeteroConv({('paper', 'by', 'paper'): pyg.SAGEConv(4, 4)})",
            "self.out(h)",
            "layer has a layer for the relation .*'by'.*It has .*'rev_writes'",
        ),
    ],
    ids=["softmax", "length", "backwards", "missing type", "other type", "unknown relation"],
)
def test_a_model_that_would_give_other_numbers_is_stopped(trainer_of, layer, step, message):
    with pytest.raises(UserError, match=message):
        trainer_of(BY_TYPE, layer, step)


def test_too_few_relations_are_refused_since_pyg_would_skip_the_rest(trainer_of):
    with pytest.raises(UserError, match="weights for 4 relations, but the graph has 8"):
        trainer_of(FLAT, "pyg.RGCNConv(in_channels, 3, 4)", "self.layer(x, edge_index, edge_type)")


def test_a_model_for_types_needs_a_typed_graph_and_a_method_for_whole_graphs(
    trainer_of, small_graph
):
    with pytest.raises(UserError, match="the graph has no types"):
        trainer_of(BY_TYPE, dataset=str(small_graph))
    with pytest.raises(UserError, match="Use --method auto, flx or full-batch"):
        trainer_of(BY_TYPE, method="cob")


def test_a_lazy_layer_may_stay_unused_in_a_relation_without_features(trainer_of):
    layer = "pyg.GATConv((-1, -1), 4, add_self_loops=False, edge_dim=-1)"
    trainer = trainer_of(BY_TYPE, layer, "self.out(h + self.layer(x, edges))")
    assert next(trainer.steps(0)) > 0
    fresh = GATConv((-1, -1), 4, add_self_loops=False, edge_dim=-1)
    fresh.load_state_dict(trainer.model.net.layer.state_dict())


def test_what_a_model_ignores_is_named(trainer_of):
    warnings = " ".join(trainer_of(FLAT, *SAGE).record.warnings)
    assert "features. They come as edge_attr." in warnings
    assert "relations. They come as edge_type." in warnings
    layer = "pyg.HeteroConv({WRITES: pyg.SAGEConv((-1, -1), 4)})"
    with pytest.warns(UserWarning, match="do not get updated"):
        step = "self.out(h + self.layer(x_dict, edge_index_dict)['paper'])"
        warnings = trainer_of(BY_TYPE, layer, step).record.warnings
    assert warnings[-1].endswith("no layer for the edges of cites, in, edits.")


def test_a_data_with_edge_types_and_features_gives_both(trainer_of):
    papers, edges = typed_graph()["paper"], typed_graph()["cites"].edge_index
    data = Data(edge_index=edges, **papers.to_dict())
    data.edge_type, data.edge_attr = edges[0] % 3, torch.rand(edges.shape[1], 2)
    layer = "pyg.RGATConv(in_channels, out_channels, num_relations, edge_dim=edge_dim)"
    trainer = trainer_of(FLAT, layer, "self.layer(x, edge_index, edge_type, edge_attr)", data)
    assert (trainer.model.net.layer.num_relations, trainer.model.net.layer.edge_dim) == (6, 2)
    assert not trainer.record.approximate
    assert not any("ignores" in warning for warning in trainer.record.warnings)


def test_blocks_have_each_edges_relation_and_features(trainer_of):
    trainer = trainer_of(ON_BLOCKS, n_layers=2, n_linear=0, method="full-batch")
    assert (trainer.record.warnings, trainer.record.approximate) == ([], False)
    assert trainer.model.net.first.num_relations == 9
    seen, block = [], trainer.method.batch.blocks[0]
    for layer in (trainer.model.net.first, trainer.model.net.second):
        layer.register_forward_pre_hook(lambda _, given: seen.append(given))
    next(trainer.steps(0))
    (_, edges, relations), (_, _, features) = seen
    writes, ends = typed_graph()["writes"], block.inputs.ids[edges]
    found = torch.cat([ends.T, features], 1)[relations == 0]
    true = torch.cat([writes.edge_index.T + torch.tensor([0, 40]), writes.edge_attr], 1)
    assert sorted(found.tolist()) == sorted(true.tolist())
    assert ends[0, relations == 8].tolist() == block.outputs.ids.tolist()


@pytest.mark.parametrize(
    ("layer", "step", "leaks"),
    [
        ("nn.LayerNorm(4)", "self.out(self.layer(h))", False),
        ("nn.BatchNorm1d(4)", "self.out(self.layer(h))", True),
        ("None", "self.out(h - h.mean(0))", True),
    ],
)
def test_statistics_of_all_rows_leak_under_a_split_by_time(trainer_of, layer, step, leaks):
    model = trainer_of(BY_TYPE, layer, step).model
    trial = TrialGraph.made_up(13, model.schema.model_copy(update={"is_split_by_time": True}))
    assert probe(model, trial, LossInput(lambda *_: True, "")).reads_later_rows == leaks


def test_no_two_lengths_in_a_piece_are_alike_whatever_the_models_widths(trainer_of):
    view = trainer_of(FLAT, *SAGE).method.context.dataset.train
    random = np.random.default_rng(0)
    for is_by_type in (False, True) * 20:
        widths = set(random.integers(1, 800, 400).tolist())
        part = replace(view, owners=random.choice([0, -1], len(view.owners)))
        piece = Piece.whole(part, PieceForm(widths, is_by_type))
        lengths = [len(each) for each in (*piece.groups, *piece.edges) if len(each)]
        assert len(set(lengths) - widths) == len(lengths) == (9 if is_by_type else 2)
        for edges in piece.edges:
            ends = zip(edges.edge_index, edges.groups, strict=True)
            assert all((row < len(piece.groups[group])).all() for row, group in ends)
            assert (edges.edge_index[1].diff() >= 0).all()
