"""The time to DistDGL's accuracy, with the same model, split, workers and emulated links."""

import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ae.results.run import read_run
from benchmarks.section import Section, Settings, Tables, Trial, add_ratio
from runners.formats.records import read_record
from runners.formats.run_folder import COMMAND_OUTPUT

_GRAPH, _PEER = "amazon-computers", "DistDGL"
# The batch size and the learning rate are those that suit DistDGL.
_FANOUTS, _BATCH_SIZE, _LR = "15,10,5", 256, 0.003
_NUM_FINAL_VALIDATIONS = 5
# DistDGL gives its shared memory the same names on every server, so each needs its own /dev/shm.
_PEER_COMMAND = (
    *("unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /dev/shm && exec "$@"', "sh"),
    *("env", "THP_MEM_ALLOC_ENABLE=1", sys.executable, "-m", "benchmarks.peers.distdgl_row"),
    *("--fanout", _FANOUTS, "--batch-size", str(_BATCH_SIZE)),
)


@dataclass(frozen=True)
class Outcome:
    curve: Sequence[tuple[float, float]]
    """Each validation's seconds of training, and its accuracy."""
    epoch_bytes: float
    test_accuracy: float | None

    def seconds_to(self, target: float) -> float:
        """Return the seconds of training until a validation first reached `target`, or infinity."""
        reached = (seconds for seconds, accuracy in self.curve if accuracy >= target - 1e-9)
        return next(reached, math.inf)


def measure(trial: Trial) -> Tables:
    sampled = {"n_epochs": trial.size(30, 1), "batch_size": _BATCH_SIZE, "fanout": _FANOUTS}
    methods: dict[str, Settings] = {
        _PEER: {"command": list(_PEER_COMMAND), "n_epochs": trial.size(20, 1)},
        "`auto`, exact": {"method": "auto", "n_epochs": trial.size(250, 3)},
        "`bulk-sampling`": {"method": "bulk-sampling", **sampled},
    }
    shared = {"dataset": _GRAPH, "workers": 1, "lr": _LR, "log_every": 1}
    shared["link"] = trial.size("100mbit", "1gbit")
    with trial.running_sweep(methods, shared) as folders:
        outcomes = {label: _read(folder) for label, folder in folders.items()}
    # A single validation may be lucky or unlucky.
    target = fmean(accuracy for _, accuracy in outcomes[_PEER].curve[-_NUM_FINAL_VALIDATIONS:])
    rows = {
        label: {
            "MB per epoch": outcome.epoch_bytes / 1e6,
            "Test accuracy": outcome.test_accuracy,
            "To target (s)": outcome.seconds_to(target),
        }
        for label, outcome in outcomes.items()
    }
    return {"distdgl": add_ratio(rows, "Speedup", "To target (s)", _PEER)}


def _read(folder: Path) -> Outcome:
    record = read_record(folder / "result.json")
    curve: Sequence[tuple[float, float]]
    if record.spec["method"] == "command":
        metrics = json.loads((folder / COMMAND_OUTPUT / "metrics.json").read_text())
        seconds = [metrics["seconds_after_step"][step] for step in metrics["validated_steps"]]
        curve = list(zip(seconds, metrics["val_accuracies"], strict=True))
        num_bytes = sum(metrics["received_bytes"])
    else:
        assert record.link_bytes is not None
        curve, num_bytes = read_run(folder / "result.json").curve, sum(record.link_bytes)
    return Outcome(curve, num_bytes / len(record.epoch_seconds), record.test_accuracy)


SECTION = Section(measure, {"distdgl": "Method"}, (_GRAPH,), ("dgl",), needs_root=True)
