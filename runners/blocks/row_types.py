"""The types of a matrix's rows, in the forms that a weight or a bias per type needs."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from runners.formats.schema import Schema
from runners.graph.csr import Ids, as_ids, where
from runners.kernels.adjacency import Adjacency
from runners.kernels.relations import RelationMatrix

_LEFT_OUT = -1


class RowTypes:
    def __init__(self, schema: Schema, ids: Ids, device: torch.device) -> None:
        self.types = as_ids(schema.type_of(ids))
        self._num_types, self._device = len(schema.types), device
        self._diagonals: dict[tuple[int, ...], RelationMatrix] = {}

    @cached_property
    def one_hot(self) -> Adjacency:
        """[rows, types]. Its product with a table gives each row that of its type."""
        return Adjacency(np.arange(len(self.types) + 1), self.types, self._num_types, self._device)

    def diagonal(self, chosen: Sequence[int]) -> RelationMatrix:
        """Return the matrix in which a row of type `chosen[i]` reads itself, by relation i."""
        if (key := tuple(chosen)) not in self._diagonals:
            numbers = np.full(self._num_types, _LEFT_OUT, np.int32)
            numbers[list(chosen)] = np.arange(len(chosen))
            is_chosen = numbers[self.types] != _LEFT_OUT
            indptr, rows = np.append(0, is_chosen.cumsum()), where(is_chosen)
            self._diagonals[key] = RelationMatrix(
                indptr, rows, numbers[self.types[rows]], len(self.types), self._device
            )
        return self._diagonals[key]
