"""Turning the record into the curves of `--tensorboard`, as it grows."""

import os

from runners.base import events
from runners.formats.curve_file import CurveFile
from runners.formats.records import RunFiles, RunRecord


class Curves:
    """Sends points to our launcher, which writes them where the user is. Without one, rank 0
    writes them itself."""

    def __init__(self, files: RunFiles) -> None:
        self._num_epochs = self._num_validations = 0
        self._file = None if events.JOB_VARIABLE in os.environ else CurveFile(files.curves)

    def update(self, record: RunRecord) -> None:
        """Add what is new in `record`. After a resume, that includes the checkpoint's epochs."""
        series: dict[str, list[float] | list[int]] = {
            "train/loss": record.loss,
            "train/learning_rate": record.learning_rates,
            "time/epoch_seconds": record.epoch_seconds,
            "time/comm_seconds": record.comm_seconds,
            "traffic/inter_server_bytes": record.inter_server_bytes,
        }
        for index in range(self._num_epochs, len(record.loss)):
            self._add(index + 1, {name: values[index] for name, values in series.items() if values})
        for index in range(self._num_validations, len(record.val_scores)):
            score = {f"validation/{record.metric}": record.val_scores[index]}
            self._add(record.val_epochs[index], score)
        self._num_epochs, self._num_validations = len(record.loss), len(record.val_scores)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _add(self, epoch: int, values: dict[str, float]) -> None:
        if self._file:
            self._file.add(epoch, values)
        else:
            events.emit("curves", epoch=epoch, values=values)
