"""Estimating how long the rest of a sweep will take."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from statistics import fmean, median

from pydantic import BaseModel, ConfigDict


class RunSize(BaseModel):
    """What is known of a run's cost before it starts. The trials of a row have equal sizes."""

    model_config = ConfigDict(frozen=True)

    experiment: str
    dataset: str
    row: str
    num_epochs: int
    earlier_epoch_seconds: float | None = None
    """The mean time of an epoch of this row in an earlier sweep."""


class Estimate:
    """Follows a sweep whose runs have `run_sizes`, in that order.

    A row that has run takes as long as its trials so far. Any other takes its epochs, plus what
    runs have needed besides theirs. Its epoch takes as long as in an earlier sweep, or else as the
    others' on its dataset, or else as all others'.
    """

    def __init__(self, run_sizes: Sequence[RunSize]) -> None:
        self._left = deque(run_sizes)
        self._seconds: dict[RunSize, list[float]] = defaultdict(list)
        self._epoch_seconds: dict[str, list[float]] = defaultdict(list)
        self._overheads: list[float] = []

    def finish(self, seconds: float, epoch_seconds: Sequence[float]) -> None:
        """Take the next run off the list. Without `epoch_seconds` its time is not typical."""
        size = self._left.popleft() if self._left else None
        if size and epoch_seconds:
            self._seconds[size].append(seconds)
            self._epoch_seconds[size.dataset].append(fmean(epoch_seconds))
            self._overheads.append(max(seconds - sum(epoch_seconds), 0))

    def seconds_left(self) -> float | None:
        """Return the time of the runs that have not finished, or None if there is no basis."""
        epochs = {dataset: fmean(seconds) for dataset, seconds in self._epoch_seconds.items()}
        any_epoch = fmean(epochs.values()) if epochs else None
        total = 0.0
        overhead = median(self._overheads or [0.0])
        for size, count in Counter(self._left).items():
            if size in self._seconds:
                total += count * median(self._seconds[size])
            elif epoch := size.earlier_epoch_seconds or epochs.get(size.dataset, any_epoch):
                total += count * (size.num_epochs * epoch + overhead)
            else:
                return None
        return total

    def time_left(self) -> str:
        """Return a few words for a progress display. Without a basis there are none."""
        seconds = self.seconds_left()
        return f"about {_duration(seconds)} left" if seconds else ""

    def describe(self) -> str:
        """Return the words for a run's heading. Without a basis there are none."""
        if not (seconds := self.seconds_left()):
            return ""
        is_known = all(size in self._seconds for size in self._left)
        kind = "estimate" if is_known else "rough estimate"
        return f" ({kind}: {_duration(seconds)} left in the sweep)"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds / 5), 1) * 5} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
