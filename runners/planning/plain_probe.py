"""The probe of a plain model, which runs as a whole on a piece of any size."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from runners.blocks.piece import Piece
from runners.blocks.piece_edges import PieceEdges
from runners.formats.schema import Schema
from runners.graph.csr import Ids, as_ids, where
from runners.models.plain.model import PlainModel
from runners.planning.probe import DEGREE, FEW_ROWS, PerLayer, Probe


class PlainProbe(Probe):
    """Every layer works on all of a piece's rows, so their cost goes to the first layer's."""

    _model: PlainModel

    def _exchanges(self, layers: range) -> PerLayer:
        pieces = self._blocks([FEW_ROWS], 1)
        x = self._inputs(0, len(pieces[0].inputs)).to_dense()
        table = np.zeros((len(layers), 2))
        widths = self._model.exchanged_widths(self._model.run(x, pieces)[1].results)
        for layer, (width, with_gradient) in enumerate(widths[:-1], 1):
            table[layer] = np.ceil(width), 1 + with_gradient / width if width else 0
        return table

    def _slopes(
        self, measure: Callable[[range, list[Any]], float], layers: range, n: int
    ) -> PerLayer:
        sizes = ((FEW_ROWS, 1), (n, 1), (n, DEGREE))
        few, many, dense = (measure(layers, self._blocks([rows], degree)) for rows, degree in sizes)
        table = np.zeros((len(layers), 4))
        table[:, 0], table[0, 1] = few / len(layers), max(many - few, 0) / (n - FEW_ROWS)
        table[:, 3] = max(dense - many, 0) / (n * (DEGREE - 1) * len(layers))
        return table

    def _blocks(self, sizes: list[int], degree: int) -> list[Any]:
        view, ids = self._context.dataset.train, as_ids(np.arange(sizes[0]))
        if view.schema:  # Each type has its share of the rows.
            ids = as_ids(np.linspace(0, len(view.owners) - 1, len(ids)))
            edges = _typed_edges(view.schema, ids, degree)
        else:
            sources = as_ids((ids[:, None] + 1 + np.arange(degree)).ravel() % len(ids))
            edges = PieceEdges(sources, np.repeat(ids, degree))
        if view.graph.weights is not None:
            edges = replace(edges, weights=np.ones(len(edges.sources), np.float32))
        return [Piece.of(view, ids, len(ids), edges, self._model.form, self._alone)]


def _typed_edges(schema: Schema, ids: Ids, degree: int) -> PieceEdges:
    """Return about `degree` edges per vertex, of which each relation has its share."""
    types, parts = schema.type_of(ids), [np.empty((3, 0), np.int32)]
    total = max(sum(relation.num_edges for relation in schema.relations), 1)
    for number, relation in enumerate(schema.relations):
        ends = where(types == relation.source), where(types == relation.target)
        count = degree * len(ids) * relation.num_edges // total if all(map(len, ends)) else 0
        sources, targets = (np.resize(members, count) for members in ends)
        parts.append(np.stack([sources, np.sort(targets), np.full_like(sources, number)]))
    edges = np.concatenate(parts, axis=1)
    sources, targets, relations = edges[:, np.argsort(edges[1], kind="stable")]
    return PieceEdges(sources, targets, None, relations, None, np.arange(len(sources)))
