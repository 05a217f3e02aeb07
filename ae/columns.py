"""The figures that a table can show for a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from runners.records import RunRecord

WARM_UP_EPOCHS = 5
TARGET_SHARE = 0.95

Figure = Callable[[RunRecord, RunRecord | None], float | None]
"""Of a run, given the run of the table's first row."""


@dataclass(frozen=True)
class Column:
    heading: str
    figure: Figure
    decimals: int = 0
    meaning: str = ""


def steady(values: Sequence[float]) -> float | None:
    """The mean per epoch after the warm-up; of all epochs if there are no others."""
    return fmean(values[WARM_UP_EPOCHS:] or values) if values else None


def _scaled(values: Callable[[RunRecord], Sequence[float]], factor: float) -> Figure:
    return lambda run, _: steady([factor * value for value in values(run)])


def _phase(name: str, meaning: str = "", if_absent: Sequence[float] = ()) -> Column:
    figure = _scaled(lambda run: run.phase_seconds.get(name, if_absent), 1000)
    return Column(f"{name.capitalize()} (ms)", figure, meaning=meaning)


def _speedup(run: RunRecord, baseline: RunRecord | None) -> float | None:
    own, other = steady(run.epoch_seconds), steady(baseline.epoch_seconds) if baseline else None
    return other / own if own and other else None


def _compute(run: RunRecord) -> list[float]:
    return [total - comm for total, comm in zip(run.epoch_seconds, run.comm_seconds, strict=True)]


def _replication(run: RunRecord, _: RunRecord | None) -> float:
    return float(sum(run.method_details["num_proxies"]) / sum(run.method_details["num_masters"]))


def _balance(run: RunRecord, _: RunRecord | None) -> float | None:
    edges = run.method_details["num_edges"]
    return max(edges) / fmean(edges) if any(edges) else None


def _time_to_accuracy(run: RunRecord, baseline: RunRecord | None) -> float | None:
    if baseline is None or baseline.val_accuracy is None:
        return None
    for epoch, accuracy in zip(run.val_epochs, run.val_accuracies, strict=True):
        if accuracy >= TARGET_SHARE * baseline.val_accuracy:
            return sum(run.epoch_seconds[:epoch])
    return None


TOTAL_TIME = Column("Total Time (sec)", _scaled(lambda run: run.epoch_seconds, 1000), 2)
COMM_TIME = Column("Comm Time (sec)", _scaled(lambda run: run.comm_seconds, 1000), 2)
SPEEDUP = Column("Speedup", _speedup, 2)

EPOCH = Column("Epoch (ms)", TOTAL_TIME.figure)
COMM = Column("Comm (ms)", COMM_TIME.figure, meaning="Comm is time spent waiting on peers.")
COMPUTE = Column("Compute (ms)", _scaled(_compute, 1000))
GRADIENT_SYNC = Column("Sync (ms)", _scaled(lambda run: run.gradient_sync_seconds, 1000))
TRAFFIC = Column(
    "Traffic (MB)",
    _scaled(lambda run: run.inter_server_bytes, 1e-6),
    2,
    "Traffic is between servers.",
)
ACCURACY = Column(
    "Accuracy",
    lambda run, _: run.test_accuracy,
    4,
    "Accuracy is on the test set, at the best validation epoch.",
)
# A policy that does not need a phase skips it, and so spends no time in it.
BROADCAST, REDUCE = _phase("broadcast", if_absent=[0]), _phase("reduce", if_absent=[0])
REPLICATION = Column("Replication", _replication, 2, "Replication is proxies per vertex.")
BALANCE = Column("Balance", _balance, 2, "Balance is the most edges on a worker over the mean.")
SAMPLING, FETCHING = _phase("sampling"), _phase("fetching")
TRAINING = _phase(
    "training", "Sampling and fetching overlap training, which includes gradient sync."
)
TIME_TO_ACCURACY = Column(
    "To target (s)",
    _time_to_accuracy,
    1,
    f"The target is {TARGET_SHARE:.0%} of the first row's best validation accuracy.",
)
