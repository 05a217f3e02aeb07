"""`halograph train --help` shows the groups of settings, and the defaults that really hold."""

import re

import pytest
from click.testing import CliRunner

from halograph.commands.train import train
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec, make_spec


@pytest.fixture(scope="module")
def help_text():
    return CliRunner().invoke(train, ["--help"], terminal_width=1000).output


def flags_in(text):
    return re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE)


def test_the_first_section_is_short_and_has_what_a_newcomer_needs(help_text):
    first = flags_in(help_text.partition("Start with these:")[2].partition("\n\n")[0])
    assert len(first) <= 10 and {"--dataset", "--task", "--servers", "--out"} <= set(first)


def test_every_flag_is_shown_once_and_in_a_group(help_text):
    shown = flags_in(help_text.partition("Other options:")[0])
    assert sorted(shown) == sorted(param.opts[0] for param in train.params)
    with_help = [name for name in RunSpec.model_fields if RunSpec.declaration(name).help]
    assert set(map(flag, with_help)) <= set(shown)


@pytest.mark.parametrize(
    ("name", "settings", "shown"),
    [
        ("n_hidden", {}, "default: {}]"),
        ("n_layers", {"task": "regression"}, "{} for regression"),
        ("norm", {"model": "gcnii"}, "{} for gcnii"),
        ("history_every", {"method": "pipeline"}, "default: {}]"),
        ("fanout", {"method": "eas"}, "{} for eas"),
        ("boundary_rate", {"method": "bns"}, "default: {}]"),
    ],
)
def test_a_shown_default_is_the_one_that_a_run_gets(name, settings, shown):
    (param,) = (param for param in train.params if param.name == name)
    assert shown.format(getattr(make_spec(dataset="d", **settings), name)) in param.help
