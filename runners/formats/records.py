"""The names of a run's files, and the content of `result.json`."""

import json
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from runners.base.errors import UserError, describe_os_error
from runners.base.files import file_crc32, write_json
from runners.formats.encoding import encoding_of
from runners.settings.metrics import record_key
from runners.settings.spec import DEFAULTS

RECORD_VERSION = 2
WARM_UP_EPOCHS = 5
_FIRST_MISLABELLED_SIZE = 4096
_READ_FACTS = (
    *("num_vertices", "num_edges", "num_features", "num_classes", "class_names", "weighted"),
    *("num_train", "num_val", "num_test"),
)


@dataclass(frozen=True)
class RunFiles:
    """Every file name in a run's folder."""

    folder: Path

    @property
    def result(self) -> Path:
        return self.folder / "result.json"

    @property
    def model(self) -> Path:
        return self.folder / "model.pt"

    @property
    def logits(self) -> Path:
        return self.folder / "logits.npy"

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.csv"

    @property
    def spreadsheet(self) -> Path:
        """A copy of `predictions`, made only if a spreadsheet would find a formula in it."""
        return self.folder / "predictions-spreadsheet.csv"

    @property
    def embeddings(self) -> Path:
        return self.folder / "embeddings.npy"

    @property
    def learned_embeddings(self) -> Path:
        return self.folder / "learned-embeddings.npy"

    @property
    def learned_ids(self) -> Path:
        """In a typed graph, the ids of the vertices of `learned_embeddings`, by type."""
        return self.folder / "learned-ids.json"

    @property
    def timeline(self) -> Path:
        return self.folder / "timeline.json"

    @property
    def trained(self) -> Path:
        """During a prediction: a line of JSON about the training graph, and then `model.pt`."""
        return self.folder / ".trained"

    @property
    def trained_embeddings(self) -> Path:
        """During a prediction: a copy of the run's `learned_embeddings`."""
        return self.folder / ".trained-embeddings"

    @property
    def trained_ids(self) -> Path:
        """During a prediction: a copy of the run's `learned_ids`."""
        return self.folder / ".trained-ids"

    @property
    def trained_predictions(self) -> Path:
        """During a prediction: a copy of the run's `predictions`, which has each vertex's split."""
        return self.folder / ".trained-predictions"

    @property
    def initial(self) -> Path:
        """During a run on other hosts: a folder with copies of the files of `--init-from`."""
        return self.folder / ".initial"

    def answer(self, stops: bool) -> Path:
        """The empty file by which the launcher tells rank 0 what `on_epoch` returned."""
        return self.folder / (".stop" if stops else ".continue")

    def pairs(self, name: str) -> Path:
        """During a prediction: a copy of the user's file `name`, of pairs or of users."""
        return self.folder / f".pairs{''.join(Path(name).suffixes[-2:])}"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def curves(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def lock(self) -> Path:
        return self.folder / ".lock"

    @property
    def remote_name(self) -> Path:
        """Names the folder on the first host that holds an unfinished run's checkpoints."""
        return self.folder / ".remote"

    def outputs(self) -> list[Path]:
        """The files of a finished run, in the order in which they are written."""
        return [
            self.model,
            self.timeline,
            self.learned_embeddings,
            self.learned_ids,
            self.embeddings,
            self.logits,
            self.predictions,
            self.spreadsheet,
            self.result,
        ]

    def checksums(self) -> dict[str, int]:
        """The CRC-32 of each array that the run wrote, by file name."""
        arrays = (self.logits, self.embeddings, self.learned_embeddings, self.learned_ids)
        return {path.name: file_crc32(path) for path in arrays if path.exists()}

    def checkpoint(self, epoch: int) -> Path:
        return self.checkpoints / f"epoch-{epoch:08d}.pt"

    def has_checkpoints(self) -> bool:
        """Whether the run has checkpoints, here or on the first host."""
        return bool(self.saved_checkpoints()) or self.remote_name.exists()

    def saved_checkpoints(self) -> list[Path]:
        """Return the checkpoints in this folder, newest first."""
        return sorted(self.checkpoints.glob("epoch-*.pt"), reverse=True)


class RunRecord(BaseModel):
    """The content of `result.json`. The fields' docstrings become docs/reference.md."""

    model_config = ConfigDict(extra="allow")

    format_version: int = RECORD_VERSION
    """A record of an earlier version may lack keys."""
    status: Literal["ok", "failed", "stopped"]
    error: str | None = None
    """`ok`, `failed` or `stopped`, and a failure's message."""
    spec: dict[str, Any]
    """Every setting, after defaults. Your own model gets only those in `model_settings`."""
    environment: dict[str, Any] = {}
    """Versions, commit, hosts, workers, devices, backend, link rate and `transports`."""
    dataset: dict[str, Any] = {}
    """Counts, names of features and classes, the `encoding`, a typed graph's `schema`, the
    targets' means and deviations, and a hash of the `content`."""
    method_details: dict[str, Any] = {}
    """The method's counts for each rank, such as rows per layer."""
    approximate: bool | None = None
    """Whether the result may differ from one process's."""
    warnings: list[str] = []
    """What to know when reading the figures. Tables repeat them."""
    plan: dict[str, Any] | None = None
    """The `forecasts`, the `chosen` one, and the `reason`."""
    kernels: list[dict[str, dict[str, Any]]] = []
    """On GPUs, per rank and kernel: which version `ran`, and the `reason`."""

    loss: list[float] = []
    """Per epoch, before its update; of several steps, the mean."""
    learning_rates: list[float] = []
    """Per epoch, under a schedule."""
    epoch_seconds: list[float] = []
    """Per epoch, of the slowest rank, with sampling and without evaluation."""
    comm_seconds: list[float] = []
    """Per epoch, the ranks' mean wait for peers, also for one that still computes. It includes
    gradient sync."""
    intra_server_comm_seconds: list[float] = []
    inter_server_comm_seconds: list[float] = []
    """That, by where the peer is. Under NCCL, an exchange with any remote peer is `inter`."""
    gradient_sync_seconds: list[float] = []
    intra_server_sync_seconds: list[float] = []
    inter_server_sync_seconds: list[float] = []
    """Per epoch, the ranks' mean time in gradient sync, and their waits within it."""
    phase_seconds: dict[str, list[float]] = {}
    """The same for a method's phases, such as `sampling` or `broadcast`."""
    inter_server_bytes: list[int] = []
    intra_server_bytes: list[int] = []
    busiest_server_bytes: list[int] = []
    """Sent per epoch, with gradients: by all ranks, and by the busiest server to the others."""
    pair_bytes: list[list[int]] = []
    """`[i][j]` is what rank i sent to rank j in the last epoch."""
    link_bytes: list[int] | None = None
    """In the sandbox, Linux's count per epoch; for a program as a row, one total."""
    timed_after_epoch: int = 0
    """Where the run resumed on other hardware or code. Means start there."""
    setup_seconds: float | None = None
    """Preparing, loading and preloading."""
    peak_memory_bytes: list[int] = []
    """Per rank: on a GPU, allocated memory; on a CPU, resident memory that no file backs, with
    `plan.interpreter_bytes`."""

    metric: str | None = None
    best_epoch: int | None = None
    """What picks the best epoch, and which that was."""
    val_epochs: list[int] = []
    val_scores: list[float] = []
    val_accuracies: list[float] = []
    """Per validation: the epochs done, `metric`, and accuracy."""
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    val_micro_f1: float | None = None
    test_micro_f1: float | None = None
    val_macro_f1: float | None = None
    test_macro_f1: float | None = None
    val_roc_auc: float | None = None
    test_roc_auc: float | None = None
    """At the best epoch, as fractions; null if undefined. Other metrics have such keys too, as in
    `test_r2`, `test_cold_ndcg_at_20`, its standard `_error`, and `test_custom` for your own."""
    baselines: dict[str, dict[str, float]] = {}
    """Each baseline's scores."""
    stopped_early: bool = False
    """Whether `--patience` or `on_epoch` ended the run."""
    disturbed: bool | None = None
    disturbance: dict[str, Any] = {}
    """Whether something slowed the run, the `reasons`, and the counters of its `machines`: the
    shares `lost` to each cause, their `threshold`, and `core_seconds`."""
    code: dict[str, str] = {}
    """Hashes of the code that ran: `core`, `method`, `model` and `command`."""
    checksums: dict[str, int] = {}
    """Each array's CRC-32. `predictions.csv` has none, so you may edit it."""

    @field_validator("spec")
    @classmethod
    def _fill_defaults(cls, spec: dict[str, Any]) -> dict[str, Any]:
        """Earlier records hold None for some defaults, and may lack the task."""
        spec = spec | {"task": spec.get("task")}
        return spec | {name: DEFAULTS.get(name) for name in spec if spec[name] is None}

    def steady(self, values: Sequence[float]) -> float | None:
        """Return the mean of a figure per epoch, after the warm-up. Only the epochs count that
        ran on the hardware and with the code that the record names."""
        return steady(values[self.timed_after_epoch :])

    def set_scores(self, split: str, scores: Mapping[str, float | None]) -> None:
        """Store scores by metric under keys such as `test_roc_auc`."""
        for metric, value in scores.items():
            setattr(self, record_key(split, metric), value)

    def score(self, split: str, metric: str) -> float | None:
        return getattr(self, record_key(split, metric), None)

    def may_be_mislabelled(self) -> bool:
        """Whether this stored record is of the release whose `eas` could mix up the labels.

        Only that release's records lack `warnings`. The next put one in the runs that it resumed.
        """
        if any("could mix up the labels" in warning for warning in self.warnings):
            return True
        return (
            "warnings" not in self.model_fields_set
            and (self.spec.get("method"), self.spec.get("norm")) == ("eas", "batch")
            and self.dataset.get("num_train", 0) >= _FIRST_MISLABELLED_SIZE
        )

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump())


def steady(values: Sequence[float]) -> float | None:
    """Return the mean of the epochs after the warm-up, or of all if there are no others."""
    return fmean(values[WARM_UP_EPOCHS:] or values) if values else None


def settings_of_format_1(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run of format 1 on `dataset` implies, where its own settings are unset.

    That format knew only one kind of vertex, and found fewer columns of weights by their names.
    """
    weights = {} if dataset.get("weighted") else {"weight_column": "none"}
    return {"earlier_key": dataset["key"], "sides": 1} | weights


def refuse_other_reading(stored: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Stop if a run's own files now give another graph or split. Both are a record's `dataset`."""
    encoding = encoding_of(now, "The cache")
    if encoding and encoding.changes_values() and not encoding_of(stored, "The run"):
        raise UserError("The run does not say how it scaled its columns. Train again.")
    for name in _READ_FACTS:
        if name in stored and name in now and stored[name] != now[name]:
            raise UserError(
                f"The run's release read these files differently: {name} was "
                f"{reprlib.repr(stored[name])}, and is now {reprlib.repr(now[name])}. Train again, "
                "with a new --out."
            )


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read a JSON object whose `format_version` is at most `version`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {describe_os_error(error)}.") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise UserError(f"{path} is damaged: it has no format_version.")
    if found > version:
        raise UserError(f"{path} has format {found}, newer than this release's. Upgrade Halograph.")
    return dict(content)


def read_record(path: Path) -> RunRecord:
    try:
        return RunRecord(**read_versioned(path, RECORD_VERSION))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path} is damaged: {problem['loc'][0]}: {problem['msg']}.") from None
