"""The block that a user's model gets. `halograph.Block` documents its interface."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.blocks.block import Block, WholeRowBlock
from runners.kernels.dropout import Dropout


@dataclass
class UserBlock:
    _block: Block
    _dtype: torch.dtype
    _dropout_keys: Iterator[int] | None
    """Yields a key for each call of `dropout`. None outside training."""
    _reads_rows: bool = False

    def __deepcopy__(self, memo: object) -> "UserBlock":
        """A copy of a model that has kept its blocks shares them."""
        return self

    @property
    def size(self) -> tuple[int, int]:
        return self._whole().adjacency.num_columns, len(self._block.outputs)

    @property
    def edge_index(self) -> Tensor:
        return self._whole().adjacency.edge_index

    @property
    def edge_weight(self) -> Tensor | None:
        return self._whole().adjacency.edge_weights(self._dtype)

    @property
    def edge_type(self) -> Tensor | None:
        edges = self._whole().typed_edges
        return None if edges is None else edges.edge_type

    @property
    def edge_attr(self) -> Tensor | None:
        edges = self._whole().typed_edges
        features = None if edges is None else edges.edge_attr
        return None if features is None else features.to(self._dtype)

    def gather(self, x: Tensor) -> tuple[Tensor, Tensor]:
        sources = self._whole().gather(self._flat(x)).unflatten(1, x.shape[1:])
        return sources, self.targets(x)

    def aggregate(self, x: Tensor, reduce: Literal["mean", "sum", "symmetric"] = "mean") -> Tensor:
        if reduce not in ("mean", "sum", "symmetric"):
            raise UserError(f"aggregate() has mean, sum and symmetric. For {reduce}, use gather().")
        block, flat = self._block, self._flat(x)
        total = (
            block.sum_neighbours(flat) if reduce == "sum" else block.aggregate(flat, None, reduce)
        )
        return total.reshape(len(total), *x.shape[1:])

    def targets(self, x: Tensor) -> Tensor:
        return x[: len(self._block.outputs)]

    def dropout(self, x: Tensor, p: float = 0.5) -> Tensor:
        if len(x) not in (len(self._block.inputs), len(self._block.outputs)) or not 0 <= p < 1:
            raise UserError("dropout() takes its block's input or output rows, and 0 <= p < 1.")
        if self._dropout_keys is None:
            return x
        ids, flat = self._block.inputs.ids[: len(x)], x.flatten(1).contiguous()
        return Dropout(ids, p, next(self._dropout_keys))(flat).view_as(x)

    def _whole(self) -> WholeRowBlock:
        assert isinstance(self._block, WholeRowBlock)
        self._reads_rows = True
        return self._block

    def _flat(self, x: Tensor) -> Tensor:
        if x.dim() < 2 or len(x) != len(self._block.inputs):
            raise UserError(
                "A block takes the output of the block before it, with a row per vertex. Use the "
                "blocks in order, each for one convolution."
            )
        return x.flatten(1).contiguous()
