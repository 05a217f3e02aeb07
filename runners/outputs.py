"""Writing the model, its logits and its predictions."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.context import Context
from runners.datasets.loaded import Dataset, View
from runners.datasets.raw import SPLIT_NAMES
from runners.files import atomic_writer
from runners.graph.csr import where
from runners.records import RunFiles

_ROWS_PER_BLOCK = 100_000


def serialise(value: Any) -> bytes:
    """Through memory, because `torch.save` reports a full disk as an obscure RuntimeError."""
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def write_model(files: RunFiles, weights: Mapping[str, Tensor]) -> None:
    with atomic_writer(files.model) as file:
        file.write(serialise(dict(weights)))


def write_predictions(files: RunFiles, context: Context, view: View, logits: Tensor) -> None:
    """Collect every worker's `logits` at rank 0, one block of vertex ids at a time. Collective."""
    topology, dataset = context.topology, context.dataset
    starts = range(0, len(view.owners), _ROWS_PER_BLOCK)
    if topology.rank != 0:
        cuts = np.searchsorted(context.owned(view), starts[1:]).tolist()
        for piece in logits.tensor_split(cuts):
            topology.transfer({0: piece}, {})
        return
    with atomic_writer(files.logits) as logits_file, atomic_writer(files.predictions) as table:
        shape = (len(view.owners), logits.shape[1])
        header = {"descr": logits.numpy().dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(logits_file, header)
        table.write(b"id,split,label,prediction,confidence\n")
        for start in starts:
            owners = view.owners[start : start + _ROWS_PER_BLOCK]
            rows = {rank: where(owners == rank) for rank in topology.ranks}
            own, logits = logits.tensor_split([len(rows[0])])
            pieces = {rank: own.new_empty(len(rows[rank]), shape[1]) for rank in topology.ranks[1:]}
            topology.transfer({}, pieces)
            block = np.empty((len(owners), shape[1]), dtype=own.numpy().dtype)
            for rank, piece in {0: own, **pieces}.items():
                block[rows[rank]] = piece.numpy()
            logits_file.write(block.tobytes())
            table.write(_prediction_lines(dataset, start, block).encode())


def _prediction_lines(dataset: Dataset, start: int, logits: NDArray[Any]) -> str:
    confidences, classes = torch.from_numpy(logits).softmax(1).max(1)
    ids = range(start, start + len(logits))
    columns = (
        dataset.split[start : ids.stop],
        dataset.labels[start : ids.stop],
        classes,
        confidences,
    )
    return "".join(
        f"{vertex},{SPLIT_NAMES[role]},{label if label >= 0 else ''},{chosen},{confidence:.6f}\n"
        for vertex, role, label, chosen, confidence in zip(
            ids, *(column.tolist() for column in columns), strict=True
        )
    )
