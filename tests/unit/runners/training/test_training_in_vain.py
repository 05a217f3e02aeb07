"""A model that cannot fit is refused before it is built, and one that learnt nothing is named."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.alone import evaluated, make_trainer
from support.graphs import random_graph, write_npz

from runners.base.errors import UserError
from runners.training.finishing import finish

WIDE = """
import torch
class Net(torch.nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.wide = torch.nn.Linear(9000, 9000)
"""


@pytest.fixture
def filled(monkeypatch):
    """The sizes of the weights that get values, and so take memory."""
    sizes, fill = [], torch.nn.init.kaiming_uniform_

    def recording(tensor, **options):
        sizes.append(0 if tensor.is_meta else tensor.numel())
        return tensor if tensor.is_meta else fill(tensor, **options)

    monkeypatch.setattr(torch.nn.init, "kaiming_uniform_", recording)
    return sizes


@pytest.mark.parametrize("model", ["graphsage", "gcnii", "wide.py:Net"])
def test_a_model_that_cannot_fit_is_refused_before_it_is_filled(
    tmp_path, small_graph, filled, model, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.py").write_text(WIDE)
    settings = {"dataset": str(small_graph), "model": model, "n_hidden": 2000, "n_layers": 12}
    with pytest.raises(UserError, match=r"at least [\d,]+ weights.*has 1.00 GB. Lower --n-hidden"):
        make_trainer(tmp_path, device_memory="1GB", **settings)
    assert not any(filled)


@pytest.mark.parametrize(
    ("labels", "is_learnable", "expected"),
    [
        (np.arange(300) % 30 == 2, False, "one class for every vertex"),
        (np.c_[np.ones(300), np.arange(300) % 30 == 2], False, "the same labels for every vertex"),
        (np.arange(300) % 3, True, None),
    ],
    ids=["a rare class", "several labels", "a model that learns"],
)
def test_one_answer_for_all_is_a_warning_in_output_and_record(
    tmp_path, capsys, labels, is_learnable, expected
):
    toy = replace(random_graph(300), labels=labels.astype(int))
    path = write_npz(tmp_path / "g.npz", replace(toy, features=toy.features * is_learnable))
    trainer = make_trainer(tmp_path, dataset=str(path), n_epochs=10, n_layers=2, lr=0.1)
    trainer.train()
    finish(trainer)
    assert [expected in warning for warning in trainer.record.warnings] == [True] * bool(expected)
    assert ("Warning: The model predicts" in capsys.readouterr().out) == bool(expected)


def test_one_answer_for_all_of_the_test_is_a_warning_too(tmp_path, small_graph):
    trainer = make_trainer(tmp_path, dataset=str(small_graph))
    context, evaluator = trainer.method.context, evaluated(trainer)[0]
    logits = torch.randn(300, 3) * torch.tensor(context.dataset.split != 3)[:, None]
    assert "every test vertex" in evaluator.warning_of_one_answer(logits)
