"""What `launcher` and `runners` each spell out, since neither may import the other."""

import pytest

from launcher.agent import privacy
from launcher.agent.facts import describe_host
from launcher.jobs import orders
from runners.base.events import JOB_VARIABLE
from runners.base.places import PRIVATE_FOLDER, cache_folder
from runners.training import measurement


def test_the_names_of_variables():
    assert orders.LINK_VARIABLE == measurement.LINK_VARIABLE
    assert JOB_VARIABLE.startswith(orders.JOB_PREFIX)
    assert privacy.PRIVATE_FOLDER == PRIVATE_FOLDER


@pytest.mark.parametrize("chosen", [None, "~/chosen"])
@pytest.mark.parametrize("local", ["", "relative"])
@pytest.mark.parametrize("base", ["", "/base"])
def test_the_place_of_the_cache(monkeypatch, chosen, local, base):
    monkeypatch.setenv("HALOGRAPH_CACHE", local)
    monkeypatch.setenv("XDG_CACHE_HOME", base)
    assert describe_host([], chosen, {})["cache"] == str(cache_folder(chosen))
