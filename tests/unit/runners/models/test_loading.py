"""What a user is told about a model that cannot work, and how a class becomes source."""

import shutil
from dataclasses import dataclass

import pytest
import torch
from support.alone import make_trainer
from torch import nn

from halograph.actions.class_source import source_of
from runners.base.errors import UserError
from runners.settings.spec import make_spec
from runners.user_code.importing import import_reference

TEMPLATE = """import torch
from torch import nn
class Net(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.out, self.extra = nn.Linear(num_features, num_classes), {extra}
    def forward(self, x, blocks):
        for block in blocks{blocks}:
            x = {step}
        return {result}
"""
GOOD = {"extra": "None", "blocks": "", "step": "block.aggregate(x)", "result": "self.out(x)"}


def write(folder, **changes):
    (folder / "mine.py").write_text(TEMPLATE.format(**GOOD | changes))
    return f"{folder}/mine.py:Net"


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({"blocks": "[:2]"}, {}, "but it uses 2. Give --n-layers 3"),
        ({"step": "blocks[3].aggregate(x)"}, {}, "line 9: IndexError.*gives it 3 blocks"),
        ({"blocks": "[::-1]"}, {}, "line 9: A block takes the output of the block before"),
        ({"step": "block.aggregate(x, 'max')"}, {}, "For max, use gather"),
        ({"step": "block.aggregate(x.relu_())"}, {}, "changes the features in place"),
        ({"result": "x"}, {}, "must return 3 logits"),
        ({"result": "self.missing(x)"}, {}, "mine.py, line 10: AttributeError"),
        ({"extra": "__import__('not_installed')"}, {}, "Install it on every host"),
        ({"extra": "nn.BatchNorm1d(3)"}, {}, "give --norm batch"),
        ({"extra": "("}, {}, "mine.py, line 6.*It must be Python"),
        ({"step": "block.gather(x)[1]"}, {"method": "min-cover"}, "needs a linear aggregation"),
        ({}, {"method": "pipeline"}, "needs a built-in model"),
        ({}, {"recompute": True}, "needs a built-in model"),
    ],
)
def test_a_mistake_is_named(tmp_path, small_graph, changes, settings, message):
    with pytest.raises(UserError, match=message):
        make_trainer(
            tmp_path, dataset=str(small_graph), model=write(tmp_path, **changes), **settings
        )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("graphsag", "Did you mean 'graphsage'"),
        ("mine.py", "mine.py:Net"),
        ("none.py:Net", "Cannot read the model none.py"),
        ("mine.py:Nit", "defines no 'Nit'. It has: Net"),
    ],
)
def test_a_bad_name_is_refused_before_anything_starts(tmp_path, monkeypatch, model, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path)
    with pytest.raises(UserError, match=message):
        make_spec(dataset="d", model=model)


@pytest.mark.parametrize("method", ["min-cover", "vertex-cut", "pipeline"])
def test_gat_is_refused_where_rows_are_summed_on_the_way(method):
    with pytest.raises(UserError, match="needs a linear aggregation"):
        make_spec(dataset="d", model="gat", method=method)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_the_file_and_its_neighbour_travel_however_they_were_saved(tmp_path, small_graph, encoding):
    declared = "# coding: cp1252\r\n" * (encoding == "cp1252")
    (tmp_path / "my_steps.py").write_text(
        declared + "def step(block, x):\r\n  return block.aggregate(x) # é", encoding
    )
    text = "from my_steps import step\n" + TEMPLATE.format(**GOOD | {"step": "step(block, x)"})
    (tmp_path / "types.py").write_text(text, encoding, newline="\r\n")
    spec = make_spec(
        dataset=str(small_graph), model=f"{tmp_path}/types.py:Net", dtype="bfloat16", threads=1
    )
    for name in ("my_steps.py", "types.py"):
        (tmp_path / name).unlink()
    trainer = make_trainer(tmp_path, **spec.model_dump())
    assert next(trainer.steps(0)) > 0
    assert list(trainer.model.state_dict()) == ["out.weight", "out.bias"]


@pytest.mark.parametrize(
    ("package", "line", "has_init"),
    [
        ("first", "from .parts import step", True),
        ("second", "from . import parts; step = parts.step", False),
        ("third", "from third.nets.parts import step", True),
        ("fourth", "from fourth.nets.parts import step", False),
    ],
)
def test_a_package_travels(tmp_path, small_graph, monkeypatch, package, line, has_init):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / package
    (folder / "nets/parts").mkdir(parents=True)
    (folder / "nets/parts/__init__.py").write_text("from .sums import step")
    (folder / "nets/parts/sums.py").write_text("def step(block, x): return block.aggregate(x)")
    for name in ("__init__.py", "nets/__init__.py") if has_init else ():
        (folder / name).touch()
    text = TEMPLATE.format(**GOOD | {"step": "step(block, x)"})
    (folder / "nets/mine.py").write_text(f"{line}\n{text}")
    spec = make_spec(dataset=str(small_graph), model=f"{package}/nets/mine.py:Net", threads=1)
    shutil.rmtree(folder)
    assert next(make_trainer(tmp_path, **spec.model_dump()).steps(0)) > 0


def test_torch_s_own_dropout_follows_the_seed_and_the_epoch(tmp_path, small_graph):
    model = write(tmp_path, step="block.aggregate(torch.dropout(x, 0.5, self.training))")
    trainer = make_trainer(tmp_path, dataset=str(small_graph), model=model, lr=0)
    first, second, again = (next(trainer.steps(epoch)) for epoch in (0, 1, 0))
    assert first == again != second


WIDTH, x = 7, torch.zeros(3)


def doubled(values):
    return 2 * values


class Base(nn.Module):
    def __init__(self, width=WIDTH):
        super().__init__()
        self.layer = nn.Linear(width, 1)


def test_a_class_brings_what_it_uses_and_nothing_else():
    scale = 0.5

    class Net(Base):
        def forward(self, x):
            return torch.relu(doubled(self.layer(x))) * scale

    copy = import_reference("model.py:Net", {"model": source_of(Net)}, "model")()
    original, rows = Net(), torch.randn(9, 7)
    copy.load_state_dict(original.state_dict())
    assert type(copy) is not Net
    assert torch.equal(copy(rows), original(rows))
    assert "pytest" not in source_of(Net)


@dataclass
class Shape:
    depth: int = 2


def test_a_class_travels_as_it_is_now_and_may_use_a_dataclass():
    class Net(Base):
        steps, kind, same = 2, nn.ReLU, [1]

        def describe(self):
            return self.steps, self.kind, self.added, Shape().depth

    Net.steps, Net.kind, Net.added = 5, nn.Tanh, "new"
    copy = import_reference("model.py:Net", {"model": source_of(Net)}, "model")()
    assert copy.describe() == (5, nn.Tanh, "new", 2)
    assert "Net.same" not in source_of(Net)


def test_a_class_that_uses_a_global_tensor_is_refused():
    class Net(Base):
        def forward(self, rows):
            return rows + x

    with pytest.raises(UserError, match="the variable x, a Tensor"):
        source_of(Net)
