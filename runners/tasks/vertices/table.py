"""The rows of `predictions.csv`, with the user's own ids and names.

A row is a vertex, unless the dataset has labelled edges. Then its labels and split are theirs.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runners.datasets.base.raw import SPLIT_NAMES, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.graph.csr import Ids, Mask, as_ids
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


def roles_in_training(
    path: Path, dataset: Dataset, among: Sequence[int] = (VAL, TRAIN)
) -> Array | None:
    """Return `TRAIN` or `VAL` for the rows that may be such rows of a run's table, and else 0.

    Rows are known by their ids, which repeated edges share. But if the dataset's own training and
    validation rows account for all of the run's, its other rows are other examples.
    Only the splits `among` count. None if the run's table cannot be read.
    """
    from pyarrow import compute  # Slow to import, and training does without it.

    edges, schema = dataset.labelled_edges, dataset.schema
    either_way = edges and schema and schema.relations[edges.relation].reverse == edges.relation
    split = dataset.split
    keys = _keys(dataset, 0, len(split))
    if dataset.id_texts is None:
        keys = {name: _numbers(dataset, vertices) for name, vertices in keys.items()}
    if (read := _keyed(path, dataset, keys, ["split"], bool(either_way))) is None:
        return None
    ours, of_run, table = read
    encoded = ours.dictionary_encode()
    codes, size = encoded.indices.to_numpy(), len(encoded.dictionary)
    roles = np.zeros(size, np.uint8)
    unmatched = -np.bincount(codes[np.isin(split, among)], minlength=size)
    for role in among:
        used = of_run.filter(compute.equal(table["split"], SPLIT_NAMES[role]))
        found = compute.index_in(used, encoded.dictionary).drop_null().to_numpy()
        roles[found] = role
        unmatched += np.bincount(found, minlength=size)
    return np.asarray(roles[codes] * (unmatched > 0).any())


def listed_pairs(
    path: Path, dataset: Dataset, pairs: Ids, among: Sequence[int], either_way: bool
) -> Mask | None:
    """Return which `pairs` are edges of those splits in the table of a run on links."""
    import pyarrow as pa
    from pyarrow import compute

    keys = {"source": pairs[0], "target": pairs[1]}
    if (read := _keyed(path, dataset, keys, ["split", "label"], either_way)) is None:
        return None
    ours, of_run, table = read
    is_among = compute.is_in(table["split"], pa.array([SPLIT_NAMES[role] for role in among]))
    edges = of_run.filter(compute.and_(is_among, compute.equal(table["label"], "1")))
    return np.asarray(compute.is_in(ours, edges.combine_chunks()))


def _keyed(
    path: Path, dataset: Dataset, keys: dict[str, Ids], more: list[str], either_way: bool
) -> tuple[Any, Any, Any] | None:
    """Return a text for each row of `keys`, one for each row of a run's table, and that table."""
    import pyarrow as pa
    from pyarrow import compute, csv

    columns, texts = dict.fromkeys((*keys, *more), pa.large_string()), dataset.id_texts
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
            return pa.array(vertices).cast(pa.large_string())
        buffers = map(pa.py_buffer, (texts.offsets, texts.utf8))
        return pa.LargeStringArray.from_buffers(len(texts), *buffers).take(vertices)

    def joined(*ends: Any) -> Any:
        if either_way:
            ends = compute.min_element_wise(*ends), compute.max_element_wise(*ends)
        return compute.binary_join_element_wise(*ends, pa.scalar("\0", pa.large_string()))

    return joined(*map(ids, keys.values())), joined(*(table[name] for name in keys)), table


def _keys(dataset: Dataset, start: int, stop: int) -> dict[str, Ids]:
    """Return the vertices that name some rows, by their column."""
    if edges := dataset.labelled_edges:
        return {"source": edges.sources[start:stop], "target": edges.targets[start:stop]}
    return {"id": as_ids(np.arange(start, stop))}


def _numbers(dataset: Dataset, vertices: Ids) -> Array:
    """Without the user's ids, a vertex is known by its number within its type."""
    schema = dataset.schema
    return vertices if schema is None else vertices - schema.starts[schema.type_of(vertices)]
