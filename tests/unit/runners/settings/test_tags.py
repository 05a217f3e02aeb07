"""Every setting declares what it affects."""

from dataclasses import fields

import pytest

from runners.datasets.base.columns import Chosen
from runners.settings.rules import METHOD_RULES
from runners.settings.spec import RunSpec, make_spec, settings_that_affect
from runners.settings.tags import NOT_THE_RESULT, Affects


@pytest.mark.parametrize("name", RunSpec.model_fields)
def test_every_setting_has_tags_that_agree(name):
    tags = RunSpec.declaration(name).affects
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
