"""Results as a data frame."""

from pathlib import Path
from typing import Any

import pandas as pd

from ae.results.manifest import SweepCell
from ae.results.run import PER_EPOCH, SCORES, RunSummary
from ae.results.sources import LogSource, find_sources
from runners.settings.spec import RunSpec

_FIGURES = (*PER_EPOCH, "loss", "peak_memory_bytes", "setup_seconds", *SCORES)


def results_frame(logs: Path) -> pd.DataFrame:
    """One row per run in a logs folder, a sweep's folder or a run's folder; oldest sweep first.

    The columns say where the run belongs, its cluster, its figures (named as in `result.json`; per
    epoch, the mean after the warm-up) and its settings. A run without a result has its `status` and
    `problem`. A run that a later sweep reused is listed once per experiment.
    `attrs["problems"]` names the sweeps that could not be read.
    """
    problems: list[str] = []
    rows: dict[Any, dict[str, Any]] = {}
    for source in reversed(find_sources(logs, problems)):
        for cell in source.cells:
            run = source.read(cell)
            key = run.path.resolve(), cell.experiment, cell.dataset, cell.row
            rows.setdefault(key, _row(source, cell, run))
    frame = pd.DataFrame(list(rows.values()))
    frame.attrs["problems"] = problems
    return frame


def _row(source: LogSource, cell: SweepCell, run: RunSummary) -> dict[str, Any]:
    environment = run.environment
    place = {
        "sweep": source.id or None,
        **cell.model_dump(include={"experiment", "dataset", "row", "trial"}),
        "status": run.status,
        "problem": run.problem,
        "path": str(run.path.resolve()),
        "cluster": environment.cluster,
        "num_servers": len(environment.workers) or None,
        "num_workers": sum(environment.workers) or None,
        "link_bits_per_second": environment.link_bits_per_second,
        "device": environment.device_names(", ") or None,
        "backend": environment.backend,
        "approximate": run.approximate,
        "disturbed": run.disturbed,
        "attempts": run.num_attempts,
        "auto_chose": run.choice,
        "epochs_done": run.num_epochs or None,
    }
    figures = dict.fromkeys(_FIGURES, float("nan")) | run.figures
    settings = {name: run.spec.get(name) for name in RunSpec.model_fields if name not in place}
    return place | figures | settings
