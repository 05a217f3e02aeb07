"""Deciding whether a sweep keeps a finished run or runs it again, and saying why."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ae.experiments.run_specs import PlannedRun
from ae.running.earlier import EarlierRun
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


def why_skipped(run: PlannedRun, finished: EarlierRun) -> str:
    assert finished.record is not None
    doubts = []
    if finished.changed:
        doubts.append(f"{_changes(finished)} changed since")
    if finished.record.disturbed:
        doubts.append("it stayed disturbed")
    line = f"{run}: skipped, finished in {finished.folder}"
    if not doubts:
        return f"{line} (--fresh repeats it)"
    return f"{line}, but {' and '.join(doubts)} (--redo {shlex.quote(run.row)} repeats it)"


def why_again(run: PlannedRun, finished: EarlierRun) -> str:
    return f"{run}: runs again, as {_changes(finished)} changed since {finished.folder}"


def _changes(finished: EarlierRun) -> str:
    return " and ".join(_PARTS.get(part, part) for part in finished.changed)
