"""A resume that must fail is refused before a detached run moves the finished one aside."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from ae.hosts.config import default_config
from ae.hosts.staging import Staged, Stager
from halograph.actions import single_runs
from runners.base.errors import UserError
from runners.formats.checkpoint_file import Inherited, run_identity, write_checkpoint
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec


def test_too_few_epochs_are_refused_before_the_run_is_handed_on(tmp_path, monkeypatch):
    def resume(n_epochs):
        spec = make_spec(dataset="d", n_epochs=n_epochs)
        single_runs.train(default_config(1, 1), spec, tmp_path, resume=True, detach=True)

    names = ("labels", "split", "graph", "train_graph", "train_owners", "val_graph", "eval_owners")
    folders = dict.fromkeys(names, "x")
    staged = Staged(data=[PreparedData(features=(), **folders)], workers=[1], seconds=0)
    started = Mock(**{"site.session.workers": (1,), "carry_out.return_value": []})
    monkeypatch.setattr(single_runs, "start", lambda *_: nullcontext(started))
    monkeypatch.setattr(Stager, "stage", lambda *_, **__: staged)
    monkeypatch.setattr(single_runs, "inherited_from", lambda _: Inherited())
    identity = run_identity(make_spec(dataset="d"), staged.data[0], [1])
    write_checkpoint(RunFiles(tmp_path).checkpoint(4), identity, b"state")

    with pytest.raises(UserError, match=r"raise --n-epochs from 3\. .* is as it was"):
        resume(3)
    started.carry_out.assert_not_called()
    resume(4)
    started.carry_out.assert_called_once()
