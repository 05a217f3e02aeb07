"""Handing each epoch's figures to the `on_epoch` of the program that started the run."""

import time

from runners.base import events
from runners.comm.topology import Topology
from runners.formats.records import RunFiles, RunRecord
from runners.settings.metrics import record_key

_SECONDS_BETWEEN_LOOKS = 0.001


def epoch_figures(record: RunRecord, lr: float) -> dict[str, float]:
    """Return the latest epoch's figures. All are numbers, as trackers want them."""
    figures = {"epoch": len(record.loss), "lr": lr}
    for name in ("loss", "epoch_seconds", "comm_seconds", "inter_server_bytes"):
        figures[name] = getattr(record, name)[-1]
    if record.metric and record.val_epochs[-1:] == [len(record.loss)]:
        figures["val_score"] = figures[record_key("val", record.metric)] = record.val_scores[-1]
    return figures


def caller_stops(topology: Topology, files: RunFiles, figures: dict[str, float]) -> bool:
    """Wait for the launcher's answer, which it writes on rank 0's host. Collective."""
    stops = False
    if topology.rank == 0:
        answers = files.answer(stops=True), files.answer(stops=False)
        for stale in answers:
            stale.unlink(missing_ok=True)
        events.emit("figures", figures=figures)
        while not any(answer.exists() for answer in answers):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        stops = answers[0].exists()
        files.answer(stops).unlink()
    return bool(topology.all_gather(stops)[0])
