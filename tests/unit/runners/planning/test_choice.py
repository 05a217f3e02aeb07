"""The rule by which `auto` chooses, on made-up forecasts."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runners.formats.forecasts import Forecast
from runners.planning.choice import TIE, settle, simplest_of_fastest
from runners.settings.spec import make_spec

FLX = [f"flx --flexible-hop {hops}" for hops in range(4)]
COVER = [f"min-cover --flexible-hop {hops}" for hops in range(4)]
PRICED = [f"{COVER[1]} --fetch-cost {cost}" for cost in (16, 8)]


def forecast(settings, seconds, share=0.5):
    sizes = {"inter_server_bytes": 10**6, "replication": 1, "memory_bytes": [int(share * 1e9)] * 2}
    return Forecast(
        settings=settings, is_exact=True, memory_share=share, epoch_seconds=seconds, **sizes
    )


def plan(times, too_large=()):
    """Plan for two servers, on which the plans that `times` does not name take 10 s."""

    def made_up(settings):
        name = str(forecast(settings, None))
        return forecast(settings, times.get(name, 10), 2 if name in too_large else 0.5)

    planner = SimpleNamespace(
        forecast=lambda choices, timed: [made_up(settings) for settings in choices],
        fetch_cost=lambda: 8,
        grid=SimpleNamespace(workers=(1, 1)),
        model=SimpleNamespace(check_method=lambda rules: None),
        room=SimpleNamespace(places=lambda: ["disk"]),
        speeds=SimpleNamespace(network=SimpleNamespace(across_rate=1e7)),
        budgets=np.array([10**9] * 2),
        interpreter_bytes=0,
    )
    return settle(planner, make_spec(dataset="synthetic-arxiv"))


@pytest.mark.parametrize(
    ("simpler", "other"),
    [
        (FLX[3], FLX[2]),
        (FLX[0], COVER[3]),
        (COVER[0], f"{FLX[3]} --recompute"),
        (COVER[1], PRICED[0]),
        (PRICED[0], PRICED[1]),
    ],
)
def test_a_plan_must_be_clearly_faster_than_a_simpler_one(simpler, other):
    tied = plan({simpler: 1.02, other: 1})
    assert str(tied.chosen) == simpler and tied.chosen in tied.forecasts
    assert tied.reason == (
        f"auto chose {simpler}: the simplest plan within 3% of the fastest exact plan that fits, "
        f"at about 1.02 s and 1 MB between servers per epoch, against 1.00 s for {other}."
    )
    clear = plan({simpler: 1.04, other: 1})
    assert clear.reason.startswith(f"auto chose {other}: the fastest exact plan that fits, at")


def test_only_plans_that_fit_are_compared():
    made = plan({FLX[3]: 1, FLX[2]: 2.05, COVER[2]: 2}, too_large=[FLX[3]])
    assert str(made.chosen) == FLX[2]
    assert f"It would be faster, but {FLX[3]} needs about 2.00 GB" in made.reason
    assert "would be faster" not in plan({FLX[3]: 1.01, FLX[2]: 1}, too_large=[FLX[3]]).reason


@given(st.lists(st.floats(1, 1.1), min_size=1, max_size=12))
def test_the_choice_ties_with_the_fastest_and_no_simpler_plan_does(times):
    forecasts = [forecast({"place": place}, seconds) for place, seconds in enumerate(times)]
    place = simplest_of_fastest(forecasts).settings["place"]
    assert times[place] <= (1 + TIE) * min(times) < min(times[:place], default=np.inf)


@given(st.lists(st.floats(-TIE / 2.1, TIE / 2.1), min_size=1, max_size=12), st.floats(1e-3, 1e3))
def test_neither_noise_nor_the_machines_speed_decides_between_equal_plans(noise, speed):
    forecasts = [forecast({"place": place}, speed * (1 + off)) for place, off in enumerate(noise)]
    assert simplest_of_fastest(forecasts) is forecasts[0]
