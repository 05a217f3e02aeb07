"""Writing arrays and tables whose rows are spread over the workers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from runners.base import events
from runners.base.files import atomic_writer
from runners.context import Context
from runners.datasets.loaded import View
from runners.formats.records import RunFiles
from runners.graph.csr import where
from runners.tasks.cells import Cell, never_a_formula, quoted

_ROWS_PER_BLOCK, _NUMBERS_PER_BLOCK = 1 << 14, 1 << 18


@contextmanager
def table_writer(
    files: RunFiles, header: str, formula: str | None
) -> Iterator[Callable[[Callable[[Cell], str]], None]]:
    """Yield what adds lines to `predictions.csv`, and to a safe copy if a cell has a `formula`."""
    with ExitStack() as stack:
        copies: dict[Cell, BinaryIO] = {
            quoted: stack.enter_context(atomic_writer(files.predictions))
        }
        if formula is not None:
            copies[never_a_formula] = stack.enter_context(atomic_writer(files.spreadsheet))
        for cell, file in copies.items():
            file.write(header.encode("utf-8" if cell is quoted else "utf-8-sig"))

        def write(lines: Callable[[Cell], str]) -> None:
            for cell, file in copies.items():
                file.write(lines(cell).encode())

        yield write
    if formula is not None:
        events.note(
            f"Warning: a spreadsheet would take {formula[:60]!r} in {files.predictions.name} for "
            f"a formula. Open {files.spreadsheet.name} there instead."
        )


def write_rows(path: Path, context: Context, view: View, rows: Tensor) -> None:
    """Write the `rows` of every worker's own vertices as one array. Collective."""
    if context.topology.rank != 0:
        send_rows(context, view, rows)
        return
    with atomic_writer(path) as file:
        write_array_header(file, len(view.owners), rows)
        file.writelines(block.tobytes() for _, block in collected_rows(context, view, rows))


def write_array_header(file: BinaryIO, num_rows: int, like: Tensor) -> None:
    shape = (num_rows, like.shape[1])
    header = {"descr": like.numpy().dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def send_rows(context: Context, view: View, rows: Tensor) -> None:
    """Send this worker's `rows` to rank 0, in the pieces that `collected_rows` expects there."""
    size = _block_size(rows)
    starts = range(size, len(view.owners), size)
    for piece in rows.tensor_split(np.searchsorted(context.owned(view), starts).tolist()):
        context.topology.transfer({0: piece.contiguous()}, {})


def collected_rows(
    context: Context, view: View, rows: Tensor
) -> Iterator[tuple[int, NDArray[Any]]]:
    """On rank 0, yield (first vertex, block of rows), from its own `rows` and the others'."""
    topology, size = context.topology, _block_size(rows)
    for start in range(0, len(view.owners), size):
        owners, width = view.owners[start : start + size], rows.shape[1]
        places = {rank: where(owners == rank) for rank in topology.ranks}
        local, rows = rows.tensor_split([len(places[0])])
        pieces = {rank: local.new_empty(len(places[rank]), width) for rank in topology.ranks[1:]}
        topology.transfer({}, pieces)
        block = np.empty((len(owners), width), dtype=local.numpy().dtype)
        for rank, piece in {0: local, **pieces}.items():
            block[places[rank]] = piece.numpy()
        yield start, block


def _block_size(rows: Tensor) -> int:
    return min(_ROWS_PER_BLOCK, max(_NUMBERS_PER_BLOCK // rows.shape[1], 1))
