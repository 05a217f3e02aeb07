"""The intervals, on simulated trials whose truth is known."""

import numpy as np
import pytest

from ae.comparison.intervals import Paired

NUM_SWEEPS = 1000


def speedups(truth, num_trials, noise=0.1):
    """Each sweep's paired ratios. The machine's speed drifts between trials, for both rows."""
    random, shape = np.random.default_rng(num_trials), (NUM_SWEEPS, num_trials)
    drift = random.lognormal(0, 0.5, shape)
    slow, fast = (drift * random.lognormal(0, noise, shape) for _ in range(2))
    return [Paired(list(ratios), is_ratio=True) for ratios in (truth * slow / fast).tolist()]


@pytest.mark.parametrize("num_trials", [2, 3, 10])
def test_the_interval_covers_the_truth_95_times_in_100(num_trials):
    ratios = [paired.interval for paired in speedups(2.3, num_trials)]
    assert 0.93 <= np.mean([low <= 2.3 <= high for low, high in ratios]) <= 0.97
    losses = np.random.default_rng(0).normal(-0.004, 0.01, (NUM_SWEEPS, num_trials)).tolist()
    differences = [Paired(paired, is_ratio=False).interval for paired in losses]
    assert 0.93 <= np.mean([low <= -0.004 <= high for low, high in differences]) <= 0.97


def test_equal_rows_are_rarely_called_different_and_never_from_one_trial():
    assert np.mean([paired.shows_difference for paired in speedups(1, 5)]) <= 0.07
    assert not any(paired.shows_difference for paired in speedups(1, 1, noise=1))


def test_the_advised_number_of_trials_settles_most_claims():
    spread = 0.1 * 2**0.5
    seen = Paired(list(1.15 * np.exp([-spread, 0, spread])), is_ratio=True)
    assert not seen.shows_difference
    advised = seen.trials_to_settle(1)
    assert 0.75 <= np.mean([paired.shows_difference for paired in speedups(1.15, advised)]) <= 0.9
    assert seen.trials_to_settle(1.149) is None
