"""Every setting declares what it affects, and the keys that follow from that stay as released."""

from dataclasses import fields

import pytest

from ae.running.sweep import run_key
from runners.base.files import digest
from runners.datasets.base.columns import Chosen
from runners.formats.checkpoint_file import run_identity
from runners.formats.job import PreparedData
from runners.settings.rules import METHOD_RULES
from runners.settings.spec import RunSpec, make_spec, settings_that_affect
from runners.settings.tags import NOT_THE_RESULT, Affects


@pytest.mark.parametrize("name", RunSpec.model_fields)
def test_every_setting_has_tags_that_agree(name):
    declared = RunSpec.model_fields[name].json_schema_extra
    assert declared, f"Declare {name} with _setting(), and say what it affects."
    tags = Affects(declared["affects"])
    assert bool(tags & NOT_THE_RESULT) != bool(tags & ~NOT_THE_RESULT)


def test_the_column_settings_are_those_in_the_data_s_cache_key():
    in_key = [field.name.removesuffix("s") for field in fields(Chosen) if not field.kw_only]
    tagged = settings_that_affect(Affects.COLUMNS)
    assert in_key == [name.partition("_column")[0].removesuffix("s") for name in tagged]


@pytest.mark.parametrize("method", METHOD_RULES)
def test_a_placement_reads_only_partition_settings(method):
    spec = make_spec(dataset="d", method=method).fitted([2, 2])
    rules = spec.rules
    rules.settings = spec.affecting(Affects.PARTITION)
    assert rules.placement([2, 2]) == spec.rules.placement([2, 2])


def test_finished_runs_and_checkpoints_keep_their_keys():
    """This fails if a new setting has a default other than None, or an old one changes its tags."""
    folders = dict.fromkeys(
        PreparedData.model_fields.keys() - {"features", "has_filled_features", "warnings"}, "x"
    )
    data = PreparedData(features=(), **folders)
    others = {"threads": 2, "device_memory": "1GB", "backend": "gloo", "device": "cpu"}
    others |= {"checkpoint_every": 3, "dataset_path": "/d", "patience": 3, "label_column": "y"}
    methods = "auto full-batch flx cob eas pipeline vertex-cut bulk-sampling min-cover"
    specs = [
        make_spec(dataset="d", method=method, **settings).fitted([2, 2])
        for method in methods.split()
        for settings in ({}, others)
    ]
    assert (
        digest([run_key(spec, "x", {"workers": (2, 2)}) for spec in specs])
        == "1c7bca34ecc8f139b52f"
    )
    assert digest([run_identity(spec, data, [2, 2]) for spec in specs]) == "e7131bfc96464c1608b6"
