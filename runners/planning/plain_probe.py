"""The probe of a plain model, which runs as a whole on a piece of any size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from runners.blocks.piece import Piece, PieceLevel
from runners.graph.csr import as_ids
from runners.models.plain.model import PlainModel
from runners.planning.probe import DEGREE, FEW_ROWS, PerLayer, Probe


class PlainProbe(Probe):
    """Every layer works on all of a piece's rows, so their cost goes to the first layer's."""

    _model: PlainModel

    def _exchanges(self, layers: range) -> PerLayer:
        pieces = self._blocks([FEW_ROWS], 1)
        x = self._inputs(0, len(pieces[0].inputs)).to_dense()
        table = np.zeros((len(layers), 2))
        results = self._model.run(x, pieces)[1].results[: len(layers) - 1]
        for layer, (width, has_gradient) in enumerate(results, 1):
            table[layer] = width, 1 + has_gradient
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
        ids = as_ids(np.arange(sizes[0]))
        sources = as_ids((ids[:, None] + 1 + np.arange(degree)).ravel() % len(ids))
        is_weighted = self._context.dataset.train.graph.weights is not None
        weights = np.ones(len(sources), np.float32) if is_weighted else None
        edges, levels = (sources, np.repeat(ids, degree), weights), [PieceLevel(len(ids))]
        return [Piece.of(ids, len(ids), edges, levels, self._alone, self._model.sizes)]
