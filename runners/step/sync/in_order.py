"""The gradient sync that starts its buckets in a fixed order, with no thread."""

from runners.comm.reduce import AllReduce
from runners.step.sync.base import GradientSync


class InOrder(GradientSync):
    """A built-in model's backward runs in the same order on every rank, so all ranks begin their
    transfers in the same order, as NCCL demands."""

    def _start(self, index: int) -> None:
        # The last bucket has no hooks, so it is never ready.
        while self._buffers[len(self._sums)].is_ready:
            self._start_next()

    def _start_next(self) -> None:
        """Start the next bucket's reduce-scatter, and the all-gather of the one before it."""
        buffer = self._buffers[len(self._sums)]
        buffer.pack()
        total = AllReduce(self._ranks, buffer.blocks, self._topology, self._wire)
        total.advance()
        if self._sums:
            self._sums[-1].advance()
        self._sums.append(total)

    def _complete(self) -> None:
        started = self._buffers[: len(self._sums)]
        assert all(buffer.is_ready for buffer in started), "A gradient came too late"
        while len(self._sums) < len(self._buffers):
            self._start_next()
        self._sums[-1].advance()
        for total in self._sums:
            total.complete()
