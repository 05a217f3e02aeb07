"""Writing curves in TensorBoard's format."""

import time
from collections.abc import Mapping
from pathlib import Path

from runners.base.errors import UserError


class CurveFile:
    """One attempt's event file in `folder`.

    It is written without TensorBoard's background thread, so a full disk is the caller's error.
    """

    def __init__(self, folder: Path) -> None:
        try:  # Only now: the import is slow, and hosts that only train need not have the package.
            from tensorboard.compat.proto.event_pb2 import Event
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError as error:
            raise UserError(
                f"--tensorboard cannot write its curves: {error}. Run `pip install tensorboard` "
                "on this machine or, with --detach, torchrun or srun, on the first host."
            ) from None
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._event = Event
        self._writer = RecordWriter(path.open("xb"))
        self._write(file_version="brain.Event:2")

    def add(self, epoch: int, values: Mapping[str, float]) -> None:
        """Add a point to each named curve, where a running TensorBoard sees it at once."""
        points = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(step=epoch, summary={"value": points})

    def close(self) -> None:
        self._writer.close()

    def _write(self, **fields: object) -> None:
        self._writer.write(self._event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()
