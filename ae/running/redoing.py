"""Deciding whether a sweep keeps a finished run or runs it again, and saying why."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ae.console.display import Display
from ae.experiments.run_specs import PlannedRun
from ae.running.earlier import EarlierRun
from ae.tables.notes import listed
from runners.base.errors import UserError

_MAX_LISTED = 60
_PARTS = {
    "core": "Halograph's shared code",
    "method": "its method's code",
    "model": "its model's code",
    "command": "its command or that command's files",
}


@dataclass(frozen=True)
class Redo:
    """The finished runs that the user wants again: all if `fresh`, or else the rows `labels`."""

    fresh: bool = False
    labels: Sequence[str] = ()

    def check(self, runs: Sequence[PlannedRun]) -> None:
        """Refuse a label that names no row of `runs`."""
        if self.fresh and self.labels:
            raise UserError("--fresh repeats every row, and --redo only some. Give one of them.")
        methods = [run.series for run in runs if run.series]
        known = list(dict.fromkeys(methods + [run.row for run in runs]))
        for label in self.labels:
            if label.casefold() not in map(str.casefold, known):
                listed = ", ".join(map(repr, known[:_MAX_LISTED]))
                more = ", and more that --dry-run lists" if len(known) > _MAX_LISTED else ""
                raise UserError(
                    f"--redo {label!r} is no row of these experiments. Choose from: {listed}{more}."
                )

    def names(self, run: PlannedRun) -> bool:
        names = {label.casefold() for label in (run.row, run.series) if label is not None}
        return self.fresh or any(label.casefold() in names for label in self.labels)

    def keeps(self, finished: EarlierRun) -> bool:
        """Whether a row that was not named keeps this run. With `--redo` all of them do."""
        return not finished.changed or bool(self.labels)


class Reuse:
    """Says which runs a sweep skips or makes again, and why: each as a detail, and then in sum."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._num_skipped = 0
        self._rows: dict[str, list[str]] = defaultdict(list)

    def skip(self, run: PlannedRun, finished: EarlierRun) -> None:
        assert finished.record is not None
        self._num_skipped += 1
        doubts = []
        if finished.changed:
            doubts.append(f"{_changes(finished)} changed since")
        if finished.record.disturbed:
            doubts.append("it stayed disturbed")
        line = f"{run}: skipped, finished in {finished.folder}"
        if doubts:
            but = f"but {' and '.join(doubts)}"
            self._rows[f"A run is kept, {but} (--redo ROW repeats it)"].append(run.row)
            self._display.detail(f"{line}, {but} (--redo {shlex.quote(run.row)} repeats it)")
        else:
            self._display.detail(f"{line} (--fresh repeats it)")

    def run_again(self, run: PlannedRun, finished: EarlierRun) -> None:
        cause = f"as {_changes(finished)} changed"
        self._rows[f"A run is made again, {cause}"].append(run.row)
        self._display.detail(f"{run}: runs again, {cause} since {finished.folder}")

    def summarise(self) -> None:
        if self._num_skipped:
            self._display.summarise(
                f"Runs skipped, as earlier sweeps finished them: {self._num_skipped} "
                "(--fresh repeats them)"
            )
        for reason, rows in self._rows.items():
            self._display.summarise(f"{reason}, in the rows: {listed(rows, '; ')}")


def _changes(finished: EarlierRun) -> str:
    return " and ".join(_PARTS.get(part, part) for part in finished.changed)
