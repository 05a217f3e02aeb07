"""Reading the `Logs/` folder that the GraNNDis artifact leaves."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ae.results.manifest import SweepCell
from ae.results.run import RunSummary, describe_damage
from runners.datasets.named.names import canonical_name

_FOLDERS = {
    "granndis_opt_baseline": ("AE1", "Opt_FB"),
    "granndis_flx": ("AE1", "FLX"),
    "granndis_cob": ("AE1", "CoB"),
    "granndis_eas": ("AE1", "EAS"),
    "fb_acc": ("AE2", "FB"),
    "eas_acc": ("AE2", "EAS"),
}
_SAMPLED = ("CoB", "EAS")
_EPOCHS_PER_VALIDATION = 10
_TIME = re.compile(r"\d{4}(?:-\d\d){5}(?=_summary$)")

_Amount = Annotated[float, Field(ge=0)]


class _Summary(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    dataset: str = Field(min_length=1)
    epoch_seconds: _Amount = Field(alias="train_dur_aggregated")
    comm_seconds: _Amount | None = Field(None, alias="comm_dur_aggregated")
    gradient_sync_seconds: _Amount | None = Field(None, alias="reduce_dur_aggregated")
    val_accuracy: _Amount | None = Field(None, alias="best_accuracy")
    test_accuracy: _Amount | None = None
    val_accs: list[_Amount] | None = None


def summaries(logs: Path) -> list[Path]:
    """List the artifact's summary files, oldest first."""
    paths = [path for name in _FOLDERS for path in logs.glob(f"{name}/exp_id_*_summary")]
    return sorted(paths, key=lambda path: (_TIME.findall(path.name), path.name))


def read_summaries(logs: Path, problems: list[str]) -> list[tuple[SweepCell, RunSummary]]:
    """Return a run, which may be missing, for each row and dataset of the artifact's experiments.

    A summary does not record its settings, so several are not averaged: the newest counts.
    """
    found: dict[tuple[str, str], dict[str, RunSummary]] = defaultdict(dict)
    damaged: dict[Path, str] = {}
    for path in summaries(logs):
        experiment, row = _FOLDERS[path.parent.name]
        try:
            summary = _Summary.model_validate(json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            damaged[path] = describe_damage(path, error)
        else:
            found[experiment, canonical_name(summary.dataset)][row] = _as_run(path, summary)
    problems += damaged.values()
    cells = []
    for (experiment, dataset), runs in sorted(found.items()):
        for name, (its_experiment, row) in _FOLDERS.items():
            if its_experiment != experiment:
                continue
            cell = SweepCell(
                experiment=experiment, dataset=dataset, row=row, trial=0, folder=name, key=None
            )
            cells.append((cell, runs.get(row) or _absent(logs / name, damaged)))
    return cells


def _as_run(path: Path, summary: _Summary) -> RunSummary:
    experiment, row = _FOLDERS[path.parent.name]
    if experiment == "AE1":  # It does not evaluate, so its accuracies are placeholders.
        summary.val_accuracy = summary.test_accuracy = summary.val_accs = None
    figures = summary.model_dump(exclude={"dataset", "val_accs"}, exclude_none=True)
    step = _EPOCHS_PER_VALIDATION * summary.epoch_seconds
    curve = [(n * step, accuracy) for n, accuracy in enumerate(summary.val_accs or [], start=1)]
    return RunSummary(path=path, figures=figures, curve=curve, approximate=row in _SAMPLED)


def _absent(folder: Path, damaged: dict[Path, str]) -> RunSummary:
    """Explain a missing row. A damaged summary names no dataset, so it may be any row's."""
    if reasons := [reason for path, reason in damaged.items() if path.parent == folder]:
        return RunSummary(path=folder, status="damaged", problem=" ".join(reasons))
    return RunSummary(path=folder, status="missing", problem=f"no summary in {folder}")
