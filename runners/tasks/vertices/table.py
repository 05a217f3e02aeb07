"""The rows of `predictions.csv`, with the user's own ids and names.

A row is a vertex, unless the dataset has labelled edges. Then its labels and split are theirs.
"""

from pathlib import Path

import numpy as np

from runners.datasets.base.raw import SPLIT_NAMES, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.graph.csr import Ids, as_ids
from runners.tasks.base import Array
from runners.tasks.cells import Cell, first_formula, quoted
from runners.tasks.vertices.labelling import Labelling


class PredictionTable:
    """The model may have been trained on another graph than `dataset`, with other labels."""

    def __init__(self, dataset: Dataset, of_model: Labelling, of_graph: Labelling) -> None:
        self._dataset, self._of_model, self._of_graph = dataset, of_model, of_graph
        columns = [*_keys(dataset, 0, 0), "split", *of_graph.label_columns, *of_model.columns]
        self.header = ",".join(map(quoted, columns)) + "\n"

    def first_formula(self) -> str | None:
        return first_formula(self._dataset, [*self._of_graph.names, *self._of_model.names])

    def lines(self, start: int, outputs: Array, cell: Cell) -> str:
        """Return a line for each row of `outputs`, of which the first is row `start`'s."""
        dataset, stop, ids = self._dataset, start + len(outputs), self._dataset.id_texts
        keys = (
            map(cell, ids.take(vertices)) if ids else map(str, _numbers(dataset, vertices).tolist())
            for vertices in _keys(dataset, start, stop).values()
        )
        columns = (
            *keys,
            (SPLIT_NAMES[role] for role in dataset.split[start:stop].tolist()),
            self._of_graph.label_cells(dataset.labels[start:stop], cell),
            *self._of_model.prediction_cells(outputs, cell),
        )
        return "".join(",".join(cells) + "\n" for cells in zip(*columns, strict=True))


def roles_in_training(path: Path, dataset: Dataset) -> Array | None:
    """Return `TRAIN` or `VAL` for the rows that may be such rows of a run's table, and else 0.

    Rows are known by their ids, which repeated edges share. But if the dataset's own training and
    validation rows account for all of the run's, its other rows are other examples.
    None if the run's table cannot be read.
    """
    import pyarrow as pa  # Slow to import, and training does without it.
    from pyarrow import compute, csv

    keys, texts = _keys(dataset, 0, len(dataset.labels)), dataset.id_texts
    columns = dict.fromkeys((*keys, "split"), pa.large_string())
    try:
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=columns, include_columns=list(columns)),
        )
    except (OSError, pa.ArrowInvalid, pa.ArrowKeyError):
        return None

    def ids(vertices: Ids) -> pa.Array:
        if texts is None:
            return pa.array(_numbers(dataset, vertices)).cast(pa.large_string())
        buffers = map(pa.py_buffer, (texts.offsets, texts.utf8))
        return pa.LargeStringArray.from_buffers(len(texts), *buffers).take(vertices)

    separator = pa.scalar("\0", pa.large_string())
    ours = compute.binary_join_element_wise(*map(ids, keys.values()), separator)
    of_run = compute.binary_join_element_wise(*(table[name] for name in keys), separator)
    encoded = ours.dictionary_encode()
    codes, size = encoded.indices.to_numpy(), len(encoded.dictionary)
    roles = np.zeros(size, np.uint8)
    unmatched = -np.bincount(codes[np.isin(dataset.split, (TRAIN, VAL))], minlength=size)
    for role in (VAL, TRAIN):
        used = of_run.filter(compute.equal(table["split"], SPLIT_NAMES[role]))
        found = compute.index_in(used, encoded.dictionary).drop_null().to_numpy()
        roles[found] = role
        unmatched += np.bincount(found, minlength=size)
    return np.asarray(roles[codes] * (unmatched > 0).any())


def _keys(dataset: Dataset, start: int, stop: int) -> dict[str, Ids]:
    """Return the vertices that name some rows, by their column."""
    if edges := dataset.labelled_edges:
        return {"source": edges.sources[start:stop], "target": edges.targets[start:stop]}
    return {"id": as_ids(np.arange(start, stop))}


def _numbers(dataset: Dataset, vertices: Ids) -> Array:
    """Without the user's ids, a vertex is known by its number within its type."""
    schema = dataset.schema
    return vertices if schema is None else vertices - schema.starts[schema.type_of(vertices)]
