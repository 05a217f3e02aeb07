"""For each kind of example, from the caller's ids to outputs and rows of `predictions.csv`."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base.errors import UserError
from runners.datasets.base.columns import shown
from runners.datasets.base.raw import NEITHER_SIDE, SPLIT_NAMES, UNLABELLED, UNUSED
from runners.datasets.links.sides import source_first, within_a_side
from runners.datasets.loaded import Dataset
from runners.datasets.tables.cells.rows import first_true
from runners.datasets.typed.building import pair_keys
from runners.formats.predictions_file import read_predictions
from runners.formats.trained_run import TrainedRun
from runners.graph.csr import Ids, as_ids
from runners.serving.additions import Additions
from runners.serving.frames import Frame, as_id_cells
from runners.serving.ids import KnownIds
from runners.serving.loaded_model import LoadedModel
from runners.serving.reopening import dataset_of, spec_of
from runners.settings.tasks import CLASSES
from runners.tasks.cells import quoted
from runners.tasks.edges.decoder import EdgeDecoder
from runners.tasks.edges.task import EdgeTask
from runners.tasks.links.decoder import decoder_of
from runners.tasks.vertices.task import VertexTask


class Answer(NamedTuple):
    keys: dict[str, list[str]]
    """The columns of ids."""
    rows: NDArray[Any]
    """Each example's row in the labelled table. Those of new ones lie past its end."""
    outputs: NDArray[Any]


class Answers:
    def __init__(self, run: TrainedRun, place: dict[str, Any]) -> None:
        """`place` has the settings that say where the run's graph is now, if it has moved."""
        self._spec = spec_of(run, place)
        self._dataset: Dataset = dataset_of(run, self._spec)
        self._loaded = LoadedModel(run, self._spec, self._dataset)
        self._known = KnownIds(self._dataset)

    def answer(self, ids: Any, nodes: Any, edges: Any) -> Answer:
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise UserError(f"`ids` takes a list, such as [{ids!r}].")
        additions = Additions(self._spec, self._dataset, self._known)
        if nodes is not None or edges is not None:
            additions.add(nodes, edges, self._weighted_relations)
        if self._dataset.links:
            answer = self._of_links(additions, ids)
        elif self._dataset.labelled_edges:
            answer = self._of_edges(additions, ids)
        else:
            answer = self._of_vertices(additions, ids)
        if not np.isfinite(answer.outputs.max(axis=1)).all():  # -inf only rules a class out.
            raise UserError(
                "The model's outputs are not finite. Look for huge features or weights."
            )
        return answer

    def table(self, answer: Answer) -> pd.DataFrame:
        task = self._loaded.task
        names, columns = list(answer.keys), [map(quoted, ids) for ids in answer.keys.values()]
        cells: list[Iterable[str]] = [*columns]
        if isinstance(task, VertexTask | EdgeTask):
            labelling, examples = task.labelling, self._dataset.labelled_edges or self._dataset
            unknown = np.nan if examples.labels.dtype.kind == "f" else UNLABELLED
            roles = _rows_or(examples.split, answer.rows, UNUSED)
            names += ["split", *labelling.label_columns, *labelling.columns]
            cells.append([SPLIT_NAMES[role] for role in roles.tolist()])
            cells.append(
                labelling.label_cells(_rows_or(examples.labels, answer.rows, unknown), quoted)
            )
            cells += labelling.prediction_cells(answer.outputs, quoted)
        else:
            names.append("score")
            cells.append([f"{score:.9g}" for score in answer.outputs[:, 0].tolist()])
        lines = [map(quoted, names), *zip(*cells, strict=True)]
        text = "".join(",".join(line) + "\n" for line in lines)
        table = read_predictions(text, self._spec.task_rules.labels == CLASSES)
        whole = [name for name, dtype in table.dtypes.items() if dtype.kind == "i"]
        return table.astype(dict.fromkeys(whole, float)) if whole else table  # For any rows alike.

    def _of_vertices(self, additions: Additions, ids: Any) -> Answer:
        if isinstance(ids, pd.DataFrame):
            cells = Frame(ids, "ids").ids(self._spec.id_column)
        else:
            cells = as_id_cells(_listed(ids), "`ids`")
        schema = self._dataset.schema
        vertex_type = (schema and schema.labelled_type) or 0
        vertices = additions.vertices(vertex_type, cells, "ids")
        outputs, places = self._outputs(additions, vertices)
        return Answer(
            {"id": additions.names(vertex_type, vertices)}, vertices, outputs[places].numpy()
        )

    @torch.no_grad()
    def _of_links(self, additions: Additions, ids: Any) -> Answer:
        types = self._linked_types
        pairs = turned = self._pairs(additions, ids, types)
        if self._known.sides is not None:
            sides = _rows_or(self._known.sides, pairs.ravel(), NEITHER_SIDE)
            places = as_ids(np.arange(pairs.size).reshape(2, -1))
            if (row := first_true(within_a_side(places, sides))) is not None:
                raise UserError(
                    f"ids: pair {row + 1:,} has both ends on one side, but the model has learnt "
                    "only pairs of a source and a target. Delete it, or train with --sides 1."
                )
            turned = pairs.ravel()[source_first(places, sides)]
        outputs, ends = self._outputs(additions, turned)
        scores = decoder_of(self._loaded.model).predict(outputs, *ends)
        return Answer(_keys(additions, pairs, types), np.empty(0), scores[:, None].numpy())

    @torch.no_grad()
    def _of_edges(self, additions: Additions, ids: Any) -> Answer:
        """A pair stands for every edge of the labelled table that joins it."""
        table, schema, graph = self._dataset.labelled_edges, self._dataset.schema, additions.graph
        assert table is not None and schema is not None
        relation = schema.relations[table.relation]
        types = relation.source, relation.target
        pairs, (keys, order) = self._pairs(additions, ids, types), self._sorted_edges
        new = graph.new_edges.get(table.relation)
        new_keys = pair_keys(new.sources, new.targets) if new else keys[:0]
        found = []
        for number, key in enumerate(pair_keys(*pairs)):
            stored = order[np.searchsorted(keys, key) : np.searchsorted(keys, key, "right")]
            found.append(np.append(stored, len(keys) + np.flatnonzero(new_keys == key)))
            if not len(found[-1]):
                source, target = (
                    shown(ids[number]) for ids in _keys(additions, pairs, types).values()
                )
                raise UserError(
                    f"ids: {relation.name} has no edge from {source} to {target}. "
                    "Add it with `edges`."
                )
        rows, pairs = np.concatenate(found), np.repeat(pairs, list(map(len, found)), axis=1)
        outputs, ends = self._outputs(additions, pairs)
        features = torch.from_numpy(graph.edge_features(table.relation, rows))
        decoder = self._loaded.model.decoder
        assert isinstance(decoder, EdgeDecoder)
        decoded = decoder(outputs, ends, features).numpy()
        if decoder.effects:
            of_ends = zip(decoder.effects.of_vertices(self._dataset), pairs, strict=True)
            decoded += sum(_rows_or(effects, vertices, 0) for effects, vertices in of_ends)
        return Answer(_keys(additions, pairs, types), rows, decoded)

    def _pairs(self, additions: Additions, ids: Any, types: tuple[int, int]) -> Ids:
        cells: list[pa.Array]
        if isinstance(ids, pd.DataFrame):
            of_run = self._spec.source_column, self._spec.target_column
            cells = Frame(ids, "ids").ends(of_run, self._dataset.end_names)
        else:
            pairs = _listed(ids)
            if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
                raise UserError(
                    "The model predicts for pairs of ids. Give a list such as [(source, target)], "
                    "or a DataFrame with those columns."
                )
            cells = [as_id_cells([pair[end] for pair in pairs], "`ids`") for end in (0, 1)]
        return np.stack([additions.vertices(types[end], cells[end], "ids", end) for end in (0, 1)])

    def _outputs(self, additions: Additions, vertices: Ids) -> tuple[Tensor, Tensor]:
        """Return the outputs of the distinct `vertices`, and each one's row among them."""
        if not vertices.size:
            raise UserError("`ids` is empty. Give at least one.")
        distinct, places = np.unique(vertices, return_inverse=True)
        outputs = self._loaded.outputs(additions.graph, distinct)
        return outputs, torch.from_numpy(places.reshape(vertices.shape))

    @cached_property
    def _linked_types(self) -> tuple[int, int]:
        schema, links = self._dataset.schema, self._dataset.links
        if schema is None or links is None:
            return 0, 0
        source, target = schema.type_of(np.array([links.sources[0], links.targets[0]])).tolist()
        return source, target

    @cached_property
    def _sorted_edges(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The keys of the labelled edges in ascending order, and their rows."""
        table = self._dataset.labelled_edges
        assert table is not None
        keys = pair_keys(table.sources, table.targets)
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    @cached_property
    def _weighted_relations(self) -> list[int]:
        graph = self._dataset.evaluation_views[1].graph
        if graph.weights is None or graph.relations is None:
            return []
        return list(np.unique(graph.relations[graph.weights != 1]).tolist())


def _listed(ids: Any) -> list[Any]:
    return list(ids.tolist() if hasattr(ids, "tolist") else ids)


def _keys(additions: Additions, pairs: Ids, types: tuple[int, int]) -> dict[str, list[str]]:
    return dict(zip(("source", "target"), map(additions.names, types, pairs), strict=True))


def _rows_or(values: NDArray[Any], rows: NDArray[Any], filler: float) -> NDArray[Any]:
    """Return `values[rows]`, with `filler` for the rows past its end."""
    found: NDArray[Any] = values[np.minimum(rows, len(values) - 1)]
    found[rows >= len(values)] = filler
    return found
