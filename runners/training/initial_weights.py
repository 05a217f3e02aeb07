"""Starting from the weights of `--init-from`. Only rank 0 reads them."""

import io
import textwrap
from pathlib import Path

import numpy as np
import torch

from runners.base.errors import UserError, first_line
from runners.context import Context
from runners.formats.records import RunFiles
from runners.formats.trained_run import TrainedRun
from runners.formats.weights_file import DECODER_NAME, read_weights
from runners.models.base import Model
from runners.settings.initial_weights import (
    EMBEDDINGS,
    PREDICTIONS,
    RECORD,
    WEIGHTS,
    initial_files,
    initial_key,
)
from runners.step.embeddings import Embeddings, has_learned_row
from runners.training.initial_run import check_meaning, check_splits, other_flags


def load_initial_weights(
    context: Context, files: RunFiles, model: Model, embeddings: Embeddings | None
) -> None:
    """Fill in the model's weights, and a run's learned embeddings. Collective."""
    spec, topology = context.spec, context.topology
    assert spec.init_from is not None
    found, content, flags = dict[str, Path](), b"", list[str]()
    if topology.rank == 0:
        path = files.initial if files.initial.exists() else Path(spec.init_from)
        if initial_key(path) != spec.init_key:
            raise UserError(f"{spec.init_from} changed while this run started. Start it again.")
        found = initial_files(path)
        if RECORD in found:
            earlier = TrainedRun.at(path).record
            check_meaning(context, earlier, embeddings is not None)
            check_splits(context, earlier, found.get(PREDICTIONS))
            flags = other_flags(spec, earlier)
        content = read_weights(found[WEIGHTS])
    _load(model, topology.broadcast_bytes(content), spec.init_from, topology.all_gather(flags)[0])
    if embeddings is not None and topology.all_gather(EMBEDDINGS in found)[0]:
        _fill(context, embeddings, found.get(EMBEDDINGS))


def _load(model: Model, content: bytes, origin: str, flags: list[str]) -> None:
    """`flags` are those of the earlier run that differ from this one's."""
    try:
        state = dict(torch.load(io.BytesIO(content), "cpu", weights_only=True))
    except Exception as error:  # Another kind of file raises nearly anything.
        raise UserError(
            f"--init-from {origin} is no state dict: {first_line(error)}. Write it with "
            "torch.save(model.state_dict(), FILE)."
        ) from None
    # A module that was trained elsewhere lacks the decoder that a task adds.
    decoder = {k: v for k, v in model.state_dict().items() if k.startswith(DECODER_NAME)}
    try:
        model.load_state_dict(decoder | state)
    except RuntimeError as error:
        if flags:
            raise UserError(
                f"--init-from {origin} has another model's weights. Give what that run had: "
                f"{', '.join(flags)}."
            ) from None
        reason = textwrap.shorten(str(error).splitlines()[1], 300, placeholder=" ...").rstrip(". ")
        raise UserError(
            f"--init-from {origin} has another model's weights: {reason}. Give the --model and "
            "the sizes that they were trained with."
        ) from None


def _fill(context: Context, embeddings: Embeddings, path: Path | None) -> None:
    """Only rank 0 has the `path`."""
    spec, dataset = context.spec, context.dataset
    rows, learned = np.empty(0), np.arange(len(dataset.split))
    if dataset.schema is not None:
        learned = learned[has_learned_row(spec, dataset.schema)]
    if path is not None:
        rows, shape = np.load(path, mmap_mode="r"), (len(learned), embeddings.table.shape[1])
        if rows.shape != shape:
            raise UserError(
                f"--init-from {spec.init_from} has learned embeddings of the shape {rows.shape}, "
                f"but this run's are {shape}. Give its --learned-embeddings."
            )
    embeddings.fill(embeddings.table, lambda ids: torch.from_numpy(rows[learned.searchsorted(ids)]))
