"""The time that a sweep has left."""

from ae.running.estimate import Estimate, RunSize


def workload(row, dataset="g", earlier=None):
    return RunSize(
        experiment="own", dataset=dataset, row=row, num_epochs=10, earlier_epoch_seconds=earlier
    )


def test_each_row_counts_with_its_own_time_once_that_is_known():
    estimate = Estimate([workload("fast"), workload("slow")] * 3)
    assert estimate.describe() == ""
    estimate.finish(12, [1] * 10)
    assert estimate.describe() == " (rough estimate: 60 s left in the sweep)"
    estimate.finish(102, [10] * 10)
    assert estimate.seconds_left() == 2 * 12 + 2 * 102
    estimate.finish(1, [])  # It failed.
    assert estimate.describe() == " (estimate: 4 min left in the sweep)"


def test_a_new_row_is_judged_by_an_earlier_sweep_or_else_by_its_dataset():
    estimate = Estimate(
        [workload("a"), workload("a", "big"), workload("b", "big"), workload("c", "big", earlier=3)]
    )
    estimate.finish(12, [1] * 10)
    estimate.finish(1002, [100] * 10)
    assert estimate.seconds_left() == 1002 + 32
