"""The end of a run."""

import torch
from support.alone import make_trainer

from runners.training import finishing
from runners.training.finishing import finish


def test_the_closing_check_sees_the_weights_that_are_saved(tmp_path, small_graph, monkeypatch):
    checked = []
    monkeypatch.setattr(
        finishing, "vet_trained_model", lambda *_: checked.append(trainer.optimizer.weights.clone())
    )
    settings = {"method": "full-batch"}
    trainer = make_trainer(tmp_path, dataset=str(small_graph), **settings)
    trainer.run_epoch(0)
    trainer.record_epochs()
    trainer.validate()
    best = trainer.optimizer.weights.clone()
    trainer.run_epoch(1)
    trainer.record_epochs()
    assert not torch.equal(trainer.optimizer.weights, best)
    finish(trainer)
    assert torch.equal(checked[0], best)
