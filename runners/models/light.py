"""LightGCN (He et al., 2020), for recommending."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from runners.blocks.block import Block
from runners.kernels.base.host import upload
from runners.kernels.sparse_rows import JoinedRows, ModelInput
from runners.models.input_widths import TypeWidths, type_widths
from runners.models.layered import LayeredModel
from runners.models.layers import Linear, output_rows
from runners.models.typed_layers import TypedEncoder


class LightGCN(LayeredModel):
    """The mean of E, ÂE, Â²E and so on, where Â = D^-½ A D^-½ has no self-loops.

    E are the learned embeddings, plus a linear map of the features if there are any. The sum is
    taken as E + Â(E + Â(…)). Between layers, a row is D^-½ times that sum, and then E.
    On a typed graph, A has the edges of all relations.
    """

    @property
    def carried_width(self) -> int:
        return 2 * self._spec.n_hidden

    def aggregated_width(self, index: int) -> int:
        return self._spec.n_hidden

    def _build(self, num_features: int, num_classes: int) -> None:
        hidden = self._spec.n_hidden
        self.convs.extend(nn.Identity() for _ in range(self.num_layers))
        self.encoder = None
        if self._schema is not None:
            widths = [
                TypeWidths(kind.features, 0) for kind in type_widths(self._spec, self._schema)
            ]
            if any(kind.features for kind in widths):
                self.encoder = TypedEncoder(self._schema, widths, hidden)
        elif num_features > hidden:
            self.encoder = Linear(num_features - hidden, hidden, bias=False)
        for weight in self.parameters():
            nn.init.zeros_(weight)

    def layer(self, index: int, x: ModelInput, block: Block, dropout_key: int) -> Tensor:
        if index == 0:
            scaled, initial = self._embedded(x, block, dropout_key)
        else:
            scaled, initial = x.to_dense().chunk(2, dim=1)
        scaled, initial = self._propagated(index, scaled, initial, block)
        return scaled if index == self.num_layers - 1 else torch.cat([scaled, initial], dim=1)

    def forward(self, h: ModelInput, blocks: Sequence[Block], dropout_key: int = 0) -> Tensor:
        """Run all layers, without the copies that put two rows side by side."""
        scaled, initial = self._embedded(h, blocks[0], dropout_key)
        for index, block in enumerate(blocks):
            scaled, initial = self._propagated(index, scaled, initial, block)
        return scaled

    def _embedded(self, x: ModelInput, block: Block, dropout_key: int) -> tuple[Tensor, Tensor]:
        """Return D^-½ E, and E."""
        if self._schema is None and self.encoder is None:
            rows = x.to_dense()
        else:
            x = x if isinstance(x, JoinedRows) else JoinedRows.of(x, self._spec.n_hidden)
            rows = x.learned
            if self.encoder is not None:
                rows = rows + self._encode(
                    x.features if self._schema is None else x, block.inputs, None
                )
        rows = self._drop(0, rows, block.inputs, dropout_key).to_dense()
        return rows * _inverse(_without_loop(block.degrees, rows).sqrt()).to(rows.dtype), rows

    def _propagated(
        self, index: int, scaled: Tensor, initial: Tensor, block: Block
    ) -> tuple[Tensor, Tensor]:
        """From D^-½ H and E, return D^-½ (E + ÂH) and E. The last layer gives the mean instead."""
        initial = output_rows(initial, block)
        roots = _without_loop(block.degrees[: len(initial)], initial).sqrt()
        is_last = index == self.num_layers - 1
        scale = torch.full_like(roots, 1 / (self.num_layers + 1)) if is_last else _inverse(roots)
        # 1/sqrt(degree), times degree/kept so that a sampled sum estimates the whole.
        of_sums = scale * roots * _inverse(_without_loop(block.num_kept, initial))
        sums = block.sum_neighbours(scaled) - output_rows(scaled, block)
        return sums.mul_(of_sums.to(sums.dtype)).addcmul_(initial, scale.to(sums.dtype)), initial


def _without_loop(degrees: NDArray[Any] | Tensor, rows: Tensor) -> Tensor:
    """Return a column on the device of `rows`. A block's sums and degrees include self-loops."""
    return upload(degrees, rows.device)[:, None].double() - 1


def _inverse(values: Tensor) -> Tensor:
    return torch.where(values > 0, 1 / values, 0)
