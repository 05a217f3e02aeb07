"""The rows of `predictions.csv`, with the user's own ids and names."""

from pathlib import Path

import numpy as np

from runners.datasets.base.raw import SPLIT_NAMES, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.graph.csr import Mask
from runners.tasks.base import Array
from runners.tasks.cells import Cell, first_formula, quoted
from runners.tasks.vertices.labelling import Labelling


class PredictionTable:
    """The model may have been trained on another graph than `dataset`, with other labels."""

    def __init__(self, dataset: Dataset, of_model: Labelling, of_graph: Labelling) -> None:
        self._dataset, self._of_model, self._of_graph = dataset, of_model, of_graph
        columns = ["id", "split", *of_graph.label_columns, *of_model.columns]
        self.header = ",".join(map(quoted, columns)) + "\n"

    def first_formula(self) -> str | None:
        return first_formula(self._dataset, [*self._of_graph.names, *self._of_model.names])

    def lines(self, start: int, outputs: Array, cell: Cell) -> str:
        """Return a line for each row of `outputs`, of which the first is vertex `start`'s."""
        dataset, stop, ids = self._dataset, start + len(outputs), self._dataset.id_texts
        numbers = range(start - dataset.predicted.start, stop - dataset.predicted.start)
        columns = (
            map(str, numbers) if ids is None else map(cell, ids.strings(start, stop)),
            (SPLIT_NAMES[role] for role in dataset.split[start:stop].tolist()),
            self._of_graph.label_cells(dataset.labels[start:stop], cell),
            *self._of_model.prediction_cells(outputs, cell),
        )
        return "".join(",".join(cells) + "\n" for cells in zip(*columns, strict=True))


def used_in_training(path: Path, dataset: Dataset) -> Mask | None:
    """Return which vertices have the id of a training or validation vertex in a run's table.

    None if that table cannot be read.
    """
    import pyarrow as pa  # Slow to import, and training does without it.
    from pyarrow import compute, csv

    columns = dict.fromkeys(("id", "split"), pa.large_string())
    try:
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=columns, include_columns=list(columns)),
        )
    except (OSError, pa.ArrowInvalid, pa.ArrowKeyError):
        return None
    is_used = compute.is_in(table["split"], pa.array([SPLIT_NAMES[TRAIN], SPLIT_NAMES[VAL]]))
    texts, count = dataset.id_texts, len(dataset.labels)
    if texts is None:
        ids = pa.array(np.arange(count) - dataset.predicted.start).cast(pa.large_string())
    else:
        ids = pa.LargeStringArray.from_buffers(
            count, *map(pa.py_buffer, (texts.offsets, texts.utf8))
        )
    return np.asarray(compute.is_in(ids, table["id"].filter(is_used).combine_chunks()))
