"""Executing queued runs one after another, and repeating those that were disturbed."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from ae.console.display import Display
from ae.hosts.site import Site
from ae.results.manifest import repeat_folder
from ae.running.estimate import Estimate, RunSize
from ae.running.execution import QueuedRun, execute
from runners.base.errors import UserError, describe_os_error
from runners.datasets.named.names import title
from runners.formats.records import RunRecord
from runners.settings.metrics import METRICS
from runners.settings.tasks import TASKS

_MAX_DISTURBED_IN_A_ROW = 3
# Repeats may add this share to a sweep's time, or this many seconds if that is more.
_REPEAT_SHARE, _REPEAT_SECONDS = 0.5, 600


class QueueOptions(BaseModel):
    """How a sweep's queues are executed. A single run has the defaults."""

    max_repeats: int = 0
    """How often a disturbed run may be repeated."""
    run_sizes: list[RunSize] = []
    """One for each queued run, in the order of execution."""


class Executor:
    """Executes the queues of one command, which share an estimate and the limits on repeats."""

    def __init__(self, options: QueueOptions, display: Display) -> None:
        self._max_repeats, self._display = options.max_repeats, display
        self._estimate = Estimate(options.run_sizes)
        self._run_sizes, self._num_trials = options.run_sizes, Counter(options.run_sizes)
        self._rows: dict[RunSize, list[str]] = defaultdict(list)
        self._num_ended = 0
        self._first_seconds = self._repeat_seconds = 0.0
        self._num_disturbed_in_a_row = 0

    def execute_all(self, site: Site, queue: Sequence[QueuedRun]) -> list[str]:
        """Execute every run, whatever happens to the others. Return the errors of failed ones."""
        with self._display.whole_queue():
            outcomes = [self._execute(site, queued) for queued in queue]
        return [outcome for outcome in outcomes if isinstance(outcome, str)]

    def _execute(self, site: Site, queued: QueuedRun) -> RunRecord | str:
        """Return the record that tables will use, or else the run's error."""
        position, total = self._num_ended, len(self._run_sizes)
        count = f"[{position + 1}/{total}] " if total > 1 else ""
        self._display.detail(f"{count}{queued.title}{self._estimate.describe()}")
        self._display.advance(position / (total or 1), queued.title, self._estimate.time_left())
        outcome, seconds = self._attempt(site, queued)
        self._first_seconds += seconds
        self._num_ended += 1
        if isinstance(outcome, str):
            self._estimate.finish(seconds, [])
            self._display.complain(f"Error: {queued.title} failed. {outcome}")
        else:
            self._estimate.finish(seconds, [] if queued.resume else outcome.epoch_seconds)
            if self._max_repeats:
                # A resumed run took only the time of its last epochs, and a repeat takes all.
                seconds = max(seconds, sum(outcome.epoch_seconds))
                outcome = self._repeat(site, queued, outcome, seconds)
        if total:
            self._note_trial(self._run_sizes[position], outcome)
        return outcome

    def _note_trial(self, size: RunSize, outcome: RunRecord | str) -> None:
        """Count a trial of a row, and tell of the row after its last."""
        states = self._rows[size]
        if isinstance(outcome, str):
            states.append("failed")
        else:
            states.append("disturbed" if outcome.disturbed else "")
        if len(states) < self._num_trials[size]:
            return
        parts = ["1 run" if len(states) == 1 else f"{len(states)} runs"]
        parts += [f"{count} {state}" for state, count in Counter(states).items() if state]
        left = self._estimate.time_left()
        self._display.finish_row(
            f"[{self._num_ended}/{len(self._run_sizes)}] {size.experiment} {title(size.dataset)} "
            f"{size.row}: {', '.join(parts)}{f' ({left})' if left else ''}"
        )

    def _attempt(self, site: Site, queued: QueuedRun) -> tuple[RunRecord | str, float]:
        """Return the run's record or else its error, and the seconds that it took."""
        started = time.monotonic()
        outcome: RunRecord | str
        try:
            record = execute(site, queued, self._display)
            outcome = record if record.error is None else record.error
        except UserError as problem:
            outcome = str(problem)
        except OSError as problem:
            outcome = f"Cannot write {describe_os_error(problem)}."
        if isinstance(outcome, RunRecord):
            self._display.detail(f"  {_summary(outcome)}")
        return outcome, time.monotonic() - started

    def _repeat(
        self, site: Site, queued: QueuedRun, record: RunRecord, seconds: float
    ) -> RunRecord:
        """Repeat a run while it is disturbed and the limits allow, each time in a new folder.

        Return the last attempt that finished.
        """
        number = 1
        while record.disturbed:
            if obstacle := self._obstacle(number, seconds):
                self._display.detail(f"  It stays disturbed, and tables mark it. {obstacle}")
                self._num_disturbed_in_a_row += 1
                return record
            self._display.detail(f"  Repeating the disturbed run ({number} of {self._max_repeats})")
            fresh = {"out": repeat_folder(queued.out, number), "resume": False}
            outcome, seconds = self._attempt(site, queued.model_copy(update=fresh))
            self._repeat_seconds += seconds
            if isinstance(outcome, str):
                self._display.complain(
                    f"Warning: the repeat of {queued.title} failed, so tables keep the disturbed "
                    f"attempt. {outcome}"
                )
                self._num_disturbed_in_a_row += 1
                return record
            record, number = outcome, number + 1
        if record.disturbed is not None:
            self._num_disturbed_in_a_row = 0
        return record

    def _obstacle(self, number: int, seconds: float) -> str | None:
        """Return the reason not to make repeat `number` of a run that takes `seconds`, if any."""
        if number > self._max_repeats:
            return f"None of its {number} attempts was quiet."
        if self._num_disturbed_in_a_row >= _MAX_DISTURBED_IN_A_ROW:
            return (
                f"The {self._num_disturbed_in_a_row} runs before it stayed disturbed too, so no "
                "run is repeated until one is quiet."
            )
        whole = self._first_seconds + (self._estimate.seconds_left() or 0)
        if self._repeat_seconds + seconds > max(_REPEAT_SHARE * whole, _REPEAT_SECONDS):
            return f"With another repeat, repeats would add over {_REPEAT_SHARE:.0%} to the sweep."
        return None


def _summary(record: RunRecord) -> str:
    parts = ["Done"]
    if (seconds := record.steady(record.epoch_seconds)) is not None:
        mean = f"{seconds:.3f} s" if seconds >= 1 else f"{1000 * seconds:.2f} ms"
        parts.append(f"{mean} per epoch")
    if record.loss:
        parts.append(f"loss {record.loss[-1]:.4f}")
    name = record.metric or TASKS[record.spec["task"]].metrics[0]
    if (score := record.score("test", name)) is not None:
        when = "" if record.best_epoch is None else f" (epoch {record.best_epoch})"
        parts.append(f"test {METRICS[name].title} {score:.4f}{when}")
    return ", ".join(parts)
