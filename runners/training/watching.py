"""Watching a run's epochs for disturbance, on all ranks at once."""

import torch

from runners.comm.topology import Topology
from runners.formats.records import WARM_UP_EPOCHS, RunRecord
from runners.machine.devices import uses_mig
from runners.machine.disturbance import WHOLE_RUN, Evidence, Usage, Watch, joined, judge

MIN_WINDOW_SECONDS = 0.25


class RunWatch:
    """Judges the steady epochs, or all epochs if those are too short, or else set-up as well.

    Every method is collective. Nothing is read or sent in an ordinary epoch.
    """

    def __init__(self, topology: Topology) -> None:
        self._topology, self._earlier = topology, Evidence()
        self._has_epochs = self._is_steady = False
        # nvidia-smi lists the processes of all MIG instances under their one card.
        has_gpu = topology.device.type != "cpu" and not uses_mig()
        gpus = [topology.processors[topology.rank]] if has_gpu else []
        self._watch = Watch(torch.get_num_threads(), gpus, holds_gpus=True)
        self._mark(WHOLE_RUN)

    def before_epoch(self, epoch: int, record: RunRecord) -> bool:
        """Start a window if one is due. Return whether it did, which delays ranks unequally."""
        if not self._has_epochs:
            self._has_epochs, self._earlier = True, record.disturbance
            self._mark("epochs")
        elif epoch >= WARM_UP_EPOCHS and not self._is_steady:
            self._is_steady = True
            self._mark("steady epochs")
        else:
            return False
        return True

    def update(self, record: RunRecord) -> None:
        """Record the verdict so far, for a checkpoint."""
        self._record(self._watch.report(self._window()), record)

    def finish(self, record: RunRecord) -> None:
        """Record the verdict. A resumed run that had no epoch left keeps its checkpoint's."""
        if self._has_epochs:
            self._record(self._watch.stop(self._window()), record)

    def _mark(self, window: str) -> None:
        self._topology.all_gather(None)  # Else a late rank's work would count as a stranger's.
        self._watch.mark(window)

    def _window(self) -> str:
        lengths = self._topology.all_gather(self._watch.lengths())[0]
        return [WHOLE_RUN, *(name for name in lengths if lengths[name] >= MIN_WINDOW_SECONDS)][-1]

    def _record(self, report: Usage, record: RunRecord) -> None:
        record.disturbance = joined(self._earlier, judge(self._topology.all_gather(report)))
        record.disturbed = bool(record.disturbance["reasons"])
