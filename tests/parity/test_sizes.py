"""Exact methods on the far side of every size threshold."""

import pytest
from parity.cases import ABOVE_THRESHOLDS, LARGE, ON_LARGE, TASKS, spec_of
from parity.oracle import assert_matches_one_process

from runners.base.errors import UserError


@pytest.mark.parametrize("case", [name for name in ABOVE_THRESHOLDS if name not in TASKS])
def test_with_every_threshold_lowered(traces, case):
    assert_matches_one_process(case, traces("above-thresholds", case))


@pytest.mark.parametrize("case", LARGE)
def test_on_22000_vertices_a_setting_is_exact_or_refuses_the_norm(traces, case):
    if case in ON_LARGE:
        assert_matches_one_process(case, traces("large", case))
    else:
        with pytest.raises(UserError, match="--norm batch"):
            spec_of(case)
