"""The built-in models' layers on a typed graph."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from runners.blocks.block import Block, Reduction, Rows, WholeRowBlock
from runners.blocks.row_types import RowTypes
from runners.blocks.typed_edges import TypedEdges
from runners.formats.schema import Schema
from runners.kernels.attention import attend
from runners.kernels.dense import linear
from runners.kernels.sparse_rows import Inputs, JoinedRows, SparseRows
from runners.models.attention import attention_vectors
from runners.models.input_widths import TypeWidths

_INITIAL_NOISE = 0.1  # Of the usual size of initial weights.


def _uniform(*shape: int) -> nn.Parameter:
    """Return weights drawn as `torch.nn.Linear` draws them. The last size is the fan-in."""
    bound = 1 / math.sqrt(shape[-1])
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class Projections(nn.ParameterDict):
    """An [out, width] weight for each type or relation whose width is not 0, under its number."""

    def __init__(self, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        self.numbers = [number for number, width in enumerate(widths) if width]
        self._widths = np.array(widths, np.int32)
        for number in self.numbers:
            self[str(number)] = _uniform(out_width, widths[number])

    def stacked(self, width: int) -> Tensor:
        """Return [len(numbers), out, width], for rows that are padded with zeros to `width`."""
        padded = [functional.pad(weight, (0, width - weight.shape[1])) for weight in self.values()]
        return torch.stack(padded)

    def add_to(self, total: Tensor, x: Inputs, rows: RowTypes) -> Tensor:
        """Add each row of `x` times the weight of its type to `total`, in place."""
        if not self.numbers:
            return total
        if not isinstance(x, SparseRows):
            return rows.diagonal(self.numbers).product(x, self.stacked(x.shape[1]), total)
        # Each type's entries move to columns of their own, so that one product serves all.
        offsets = self._widths.cumsum(dtype=np.int32) - self._widths
        shifts = torch.from_numpy(np.repeat(offsets[rows.types], np.diff(x.indptr.numpy())))
        apart = replace(x, indices=x.indices + shifts, width=int(self._widths.sum()))
        return linear(apart, torch.cat(list(self.values()), dim=1), onto=total)


class TypedEncoder(nn.Module):
    """A linear layer per type, from its features and learned rows to the hidden width."""

    def __init__(self, schema: Schema, widths: Sequence[TypeWidths], out_width: int) -> None:
        super().__init__()
        self._schema = schema
        self.features = Projections([width.features for width in widths], out_width)
        self.learned = Projections([width.learned for width in widths], out_width)
        self.bias = nn.Parameter(torch.zeros(len(widths), out_width))

    def forward(self, x: JoinedRows, rows: Rows) -> Tensor:
        types = rows.types(self._schema)
        h = types.one_hot @ self.bias.to(x.features.dtype)
        return self.learned.add_to(self.features.add_to(h, x.features, types), x.learned, types)


class _RelationalLayer(nn.Module):
    """A message over an edge of relation r from u is W_r·h_u + U_r·e, for the edge's features e.

    A vertex's message to itself is W_t·h_v, with the weight of its type.
    """

    def __init__(self, schema: Schema, in_width: int, out_width: int) -> None:
        super().__init__()
        self._schema = schema
        self.weight = _uniform(len(schema.relations), out_width, in_width)
        self.root = _uniform(len(schema.types), out_width, in_width)
        self.edge = Projections([kind.num_features for kind in schema.relations], out_width)

    def start_near_identity(self) -> None:
        """Make the layer start as nearly the identity, if it keeps the width.

        Otherwise a vertex's features drown in the means of its hubs, and a model of three
        convolutions may never learn to use them.
        """
        if self.root.shape[1] == self.root.shape[2]:
            self.weight.detach().mul_(_INITIAL_NOISE)
            self.root.detach().mul_(_INITIAL_NOISE).diagonal(dim1=1, dim2=2).add_(1)

    def _weights(self) -> Tensor:
        """Return a weight per relation, as `TypedEdges` numbers them."""
        return torch.cat([self.weight, self.root])

    def _add_edge_features(self, total: Tensor, edges: TypedEdges | None) -> Tensor:
        if not self.edge.numbers:
            return total
        assert edges is not None
        means, matrix = edges.feature_means(total.dtype)
        return matrix.product(means, self.edge.stacked(means.shape[1]), total)


class TypedSAGEConv(_RelationalLayer):
    """R-GCN (Schlichtkrull et al., 2018): h'_v = W_t·h_v + b_t + Σ_r mean(messages of r)."""

    _reduction: Reduction = "mean"

    def __init__(self, schema: Schema, in_width: int, out_width: int) -> None:
        super().__init__(schema, in_width, out_width)
        self.bias = nn.Parameter(torch.zeros(len(schema.types), out_width))

    def forward(self, h: Tensor, block: Block) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]."""
        return self._convolve(h, self._weights(), block)

    def _convolve(self, h: Tensor, weights: Tensor, block: Block) -> Tensor:
        total = block.outputs.types(self._schema).one_hot @ self.bias.to(h.dtype)
        total = block.aggregate_relations(h, weights, self._reduction, total)
        return self._add_edge_features(total, block.typed_edges)


class TypedGCNConv(TypedSAGEConv):
    """h'_v = b_t + Σ_u W_r·h_u / √(d_u·d_v) + Σ_r mean(U_r·e), with degrees over all relations."""

    _reduction = "symmetric"


class TypedGCNIIConv(TypedGCNConv):
    """GCNII's layer, in which each relation has its own (1 - θ)·I + θ·W."""

    def __init__(self, schema: Schema, width: int) -> None:
        super().__init__(schema, width, width)
        self.initial = _uniform(width, width)

    def forward(  # type: ignore[override]
        self, h: Tensor, block: Block, initial: Tensor, alpha: float, theta: float
    ) -> Tensor:
        """`initial` is the encoder's result for the output rows, and `alpha` its share."""
        identity = torch.eye(h.shape[1], dtype=self.initial.dtype, device=h.device)
        smoothed = self._convolve(h, (1 - alpha) * identity.lerp(self._weights(), theta), block)
        return linear(initial, alpha * identity.lerp(self.initial, theta), onto=smoothed)


class TypedGATConv(_RelationalLayer):
    """`GATConv` over the messages of all relations together (Busbridge et al., 2019)."""

    def __init__(self, schema: Schema, in_width: int, out_width: int) -> None:
        super().__init__(schema, in_width, out_width)
        self.att_src, self.att_dst = attention_vectors(out_width)
        self.bias = nn.Parameter(torch.zeros(out_width))
        for vector in (self.att_src, self.att_dst):
            nn.init.xavier_uniform_(vector[0])

    def forward(self, h: Tensor, block: Block) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]."""
        assert isinstance(block, WholeRowBlock)
        sources = block.gather(h)
        assert block.typed_edges is not None
        messages, readers = block.typed_edges.messages
        z = messages.matrix(False, h.dtype).product(sources, self._weights())
        z = self._add_edge_features(z, messages)
        return attend(readers, z, torch.cat([self.att_src, self.att_dst]), self.bias)
