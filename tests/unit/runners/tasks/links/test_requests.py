"""What `predict --top-k` says when it cannot be done."""

import json

import pytest
from support.alone import make_trainer

from runners.base.errors import UserError
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.tasks.links import requests
from runners.training.checkpoints import serialise
from runners.training.predicting import predict


def test_running_out_of_memory_names_top_k(tmp_path, small_graph, monkeypatch):
    def fail(*_):
        raise MemoryError

    trainer, files = (
        make_trainer(tmp_path, dataset=str(small_graph), task="link"),
        RunFiles(tmp_path),
    )
    context, weights = trainer.method.context, serialise(trainer.model.state_dict())
    files.trained.write_bytes(json.dumps(trainer.record.dataset).encode() + b"\n" + weights)
    monkeypatch.setattr(requests, "_best_new", fail)
    with pytest.raises(UserError, match="Lower --top-k"):
        predict(context, files, Job(spec=context.spec, for_training=False, top_k=5))
