"""A layer's rows or their gradients, on the host, as chunks read and write them."""

import weakref
from functools import partial

import torch
from torch import Tensor

from runners.base.scratch import using
from runners.kernels.base.host import new_rows, upload
from runners.kernels.sparse_rows import Inputs
from runners.kernels.streaming import Offload


class Table:
    """Rows that chunks read."""

    def __init__(self, rows: Inputs, offload: Offload, is_reread: bool = False) -> None:
        """If it `is_reread`, as many of the first rows as fit also stay on the device."""
        self.rows, self._offload = rows, offload
        self._kept: Tensor | None = None
        if is_reread and isinstance(rows, Tensor) and offload.free_device_bytes:
            row_bytes = max(rows.shape[1] * rows.itemsize, 1)
            self._kept = upload(rows[: offload.free_device_bytes // row_bytes], offload.device)
            offload.free_device_bytes -= self._kept.nbytes
            weakref.finalize(self, _give_back, offload, self._kept.nbytes)

    def read(self, rows: range) -> Inputs:
        """Return `rows` on the device."""
        if self._kept is not None and rows.stop <= len(self._kept):
            return self._kept[rows.start : rows.stop]
        part, device = self.rows[rows.start : rows.stop], self._offload.device
        if device.type == "cpu" or not getattr(part, "is_cpu", True):
            return part
        return self._offload.conveyor.fetch(partial(upload, part.to_dense(), device))


class Total:
    """The sum of what chunks produce for `num_rows` rows. It is made when the first part comes."""

    def __init__(self, num_rows: int, offload: Offload) -> None:
        self._num_rows, self._offload = num_rows, offload
        self._rows: Tensor | None = None
        self._num_written = 0
        """The rows after these count as zero, which spares a pass that clears them."""

    def add(self, rows: range, part: Tensor) -> None:
        """Add `part` [rows, width], which is on the device."""
        total = self._made_like(part)
        target = total[rows.start : rows.stop]
        if rows.start == self._num_written:
            self._num_written = rows.stop
            self._offload.conveyor.send(part, target.copy_)
        else:
            self._clear_rest(total)
            self._offload.conveyor.send(part, target.add_)

    def add_at(self, places: Tensor, part: Tensor) -> None:
        total = self._made_like(part)
        self._clear_rest(total)
        self._offload.conveyor.send(part, partial(total.index_add_, 0, places))

    def add_whole(self, rows: Tensor) -> None:
        """Add a table on the host, which may be overwritten."""
        if self._rows is not None:
            rows[: self._num_written].add_(self._rows[: self._num_written])
        self._rows, self._num_written = rows, self._num_rows

    def finish(self) -> Tensor:
        """Return the sum, and let go of it."""
        total, self._rows = self._rows, None
        assert total is not None
        self._clear_rest(total)
        return total

    def _made_like(self, part: Tensor) -> Tensor:
        if self._rows is None:
            with using(self._offload):
                like = torch.empty(0, dtype=part.dtype)
                self._rows = new_rows(like, self._num_rows, part.shape[1])
        return self._rows

    def _clear_rest(self, total: Tensor) -> None:
        total[self._num_written :].zero_()
        self._num_written = self._num_rows


def _give_back(offload: Offload, num_bytes: int) -> None:
    offload.free_device_bytes += num_bytes
