"""The record of a run whose checkpoint or other servers had other code."""

from types import SimpleNamespace

import pytest
from support.logs import made_up

from runners.base.errors import UserError
from runners.formats.fingerprint import fingerprint
from runners.formats.job import Job
from runners.settings.spec import make_spec
from runners.worker import _begin, _require_same_code

JOB = Job(spec=make_spec(dataset="g"), resume=True)
CODE = fingerprint(JOB.spec)
OTHER = CODE | {"method": "other"}


@pytest.mark.parametrize(("saved", "is_mixed"), [(CODE, False), ({}, False), (OTHER, True)])
def test_epochs_of_other_code_are_not_timed_and_the_run_passes_for_neither_version(saved, is_mixed):
    record = made_up().model_copy(update={"code": saved})
    _begin(SimpleNamespace(record=record, resume=lambda: None), JOB, SimpleNamespace(rank=0))
    warning = "The code changed (in: method) before the run was resumed after epoch 10"
    assert [warning in text for text in record.warnings] == [True] * is_mixed
    assert record.code not in (CODE, OTHER) if is_mixed else record.code == CODE
    assert record.steady([9.0] * 10 + [1.0] * 2) == (1 if is_mixed else pytest.approx(47 / 7))


def test_servers_with_other_code_stop():
    _require_same_code(JOB, SimpleNamespace(all_gather=lambda code: [code, CODE]))
    with pytest.raises(UserError, match=r"The servers run different code \(in: method\)"):
        _require_same_code(JOB, SimpleNamespace(all_gather=lambda code: [code, OTHER]))
