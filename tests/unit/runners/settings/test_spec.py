import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runners.base.errors import UserError
from runners.base.files import digest
from runners.formats.checkpoint_file import read_checkpoint, write_checkpoint
from runners.formats.records import RunRecord, read_record
from runners.settings.rules import METHOD_RULES
from runners.settings.spec import make_spec


@pytest.mark.parametrize(
    ("given_settings", "expected"),
    [
        (
            {"method": "cob"},
            {"sampler": "sage", "fanout": 25, "resample_every": 1, "epoch_iter": 1},
        ),
        ({"method": "eas"}, {"subgraph_hop": 1, "fanout": 15, "resample_every": 0}),
        ({"method": "flx", "subgraph_hop": 3, "fanout": -1}, {"flexible_hop": None}),
    ],
)
def test_defaults_follow_the_method(given_settings, expected):
    assert expected.items() <= make_spec(dataset="d", **given_settings).model_dump().items()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"method": "flex"}, "Did you mean 'flx'"),
        ({"dropout": 1}, "--dropout 1 is not valid"),
        ({"lr": float("nan")}, "--lr nan"),
        ({"n_hiden": 3}, "Did you mean 'n_hidden'"),
        ({"n_layers": 1}, "leaves no convolution"),
        ({"model": "deepgcn", "n_linear": 0}, "--n-linear to 1"),
        ({"fanout": 5}, "--fanout has no effect on auto"),
        ({"method": "flx", "flexible_hop": 4}, "Choose from 0 to 3"),
        ({"method": "flx", "fanout": 5}, "flx is exact"),
        ({"method": "cob", "subgraph_hop": 1}, "--method eas"),
        ({"method": "cob", "norm": "batch"}, "--norm layer"),
        ({"method": "cob", "sampler": "cluster", "fanout": 2}, "with the cluster sampler"),
        ({"method": "cob", "fanout": "5,5"}, "one for each of the 3 convolutions"),
        ({"method": "cob", "fanout": "5;5"}, "--fanout '5;5' is not valid"),
        ({"method": "cob", "sampler": "ladies"}, "needs --method bulk-sampling"),
        ({"method": "pipeline", "norm": "batch"}, "one chunk at a time"),
        ({"method": "vertex-cut", "hub_threshold": 3}, "with the cvc policy"),
        ({"method": "vertex-cut", "policy": "none.py:f"}, "Cannot read the policy none.py"),
        ({"method": "vertex-cut", "policy": f"{__file__}:f"}, "defines no 'f'"),
        ({"method": "cob", "batch_size": 2, "epoch_iter": 2}, "give only one"),
    ],
)
def test_bad_settings_name_the_flag_and_the_fix(bad, message):
    with pytest.raises(UserError, match=message):
        make_spec(dataset="d", **bad)


@settings(max_examples=300)
@given(
    st.fixed_dictionaries(
        {"method": st.sampled_from(list(METHOD_RULES))},
        optional={name: st.integers(-1, 4) for name in ("fanout", "subgraph_hop", "epoch_iter")}
        | {"sampler": st.sampled_from(["sage", "saint", "cluster", "eas"])},
    )
)
def test_a_spec_is_refused_or_survives_its_own_record(chosen):
    with suppress(UserError):
        spec = make_spec(dataset="d", **chosen)
        assert make_spec(**json.loads(spec.model_dump_json())) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format_version": 1, "sta', "is damaged"),
        ("[]", "no format_version"),
        ('{"format_version": 1, "status": "great", "spec": {}}', "is damaged: status"),
        ('{"format_version": 99}', "Upgrade Halograph"),
    ],
)
def test_unreadable_records_say_why(tmp_path, text, message):
    (tmp_path / "result.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_record(tmp_path / "result.json")


def test_a_record_keeps_keys_that_it_does_not_know(tmp_path):
    RunRecord(status="ok", spec={}, later_addition=3).write(tmp_path / "result.json")
    assert read_record(tmp_path / "result.json").model_dump()["later_addition"] == 3


def test_a_checkpoint_of_the_former_default_method_continues_under_auto(tmp_path):
    def identity(**settings):
        return make_spec(dataset="d", **settings).computation()

    write_checkpoint(tmp_path / "saved", identity(method="full-batch"), b"weights")
    assert read_checkpoint(tmp_path / "saved", identity()).body == b"weights"
    with pytest.raises(UserError, match="--method full-batch, not flx"):
        read_checkpoint(tmp_path / "saved", identity(method="flx"))


def test_the_keys_by_which_stored_sweeps_know_their_runs_stay():
    assert digest(make_spec(dataset="d").computation()) == "958d8a2821c18dc03ab3"
    other = make_spec(dataset="d", method="pipeline", task="link")
    assert digest(other.computation()) == "dba28f2a2f3730baa3b0"


def test_a_switch_that_was_stored_as_none_is_off():
    stored = make_spec(dataset="d").model_dump() | {"ignore_features": None, "tensorboard": None}
    assert make_spec(**stored) == make_spec(dataset="d")
    assert RunRecord(status="ok", spec=stored).spec == make_spec(dataset="d").model_dump()


def test_a_checkpoint_that_spells_out_a_default_resumes(tmp_path):
    identity = make_spec(dataset="d").computation()
    write_checkpoint(tmp_path / "saved", identity | {"ignore_features": False}, b"weights")
    assert read_checkpoint(tmp_path / "saved", identity).body == b"weights"
    with pytest.raises(UserError, match="--ignore-features False, not True"):
        read_checkpoint(tmp_path / "saved", identity | {"ignore_features": True})
