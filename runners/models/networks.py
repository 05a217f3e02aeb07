"""The built-in models."""

import math
from functools import partial

import torch
from torch import Tensor

from runners.blocks.block import Block
from runners.kernels.sparse_rows import JoinedRows, ModelInput
from runners.models.attention import GATConv
from runners.models.layered import LayeredModel
from runners.models.layers import GCNConv, Linear, SAGEConv, output_rows
from runners.models.typed_layers import TypedGATConv, TypedGCNConv, TypedGCNIIConv, TypedSAGEConv


class GraphSAGE(LayeredModel):
    """Each layer is dropout and a convolution. Norm and ReLU follow every layer but the last."""

    _conv: type[SAGEConv | GCNConv | GATConv] = SAGEConv
    _typed_conv: type[TypedSAGEConv | TypedGATConv] = TypedSAGEConv

    def _build(self, num_features: int, num_classes: int) -> None:
        hidden, schema = self._spec.n_hidden, self._schema
        conv = self._conv if schema is None else partial(self._typed_conv, schema)
        first = num_features if schema is None else hidden
        widths = [first, *[hidden] * (self._spec.n_layers - 1), num_classes]
        self.convs.extend(conv(*widths[i : i + 2]) for i in range(self.num_layers))
        for layer in self.convs:
            if isinstance(layer, TypedSAGEConv | TypedGATConv):
                layer.start_near_identity()
        self._add_norms_and_linears(self._spec.n_layers - 1, num_classes)

    def layer(self, index: int, x: ModelInput, block: Block, dropout_key: int) -> Tensor:
        if index == 0 and self.encoder is not None:
            x = self._encode(x, block.inputs, dropout_key)
        elif index == 0:
            assert not isinstance(x, JoinedRows)
            x = self._drop_features(0, x, block.inputs, dropout_key)
        h = self.convs[index](x, block)
        if index == self.num_layers - 1:
            return self._head(h, block.outputs, dropout_key)
        # The next layer's dropout is applied here, where it takes no pass of its own.
        dropout = self._dropout(index + 1, block.outputs, dropout_key)
        return self._activate(index, h, block.outputs, dropout)


class GCN(GraphSAGE):
    _conv, _typed_conv = GCNConv, TypedGCNConv


class GAT(GraphSAGE):
    _conv, _typed_conv = GATConv, TypedGATConv
    reads_rows = True


class DeepGCN(LayeredModel):
    """ResGCN+ (Li et al., 2020): an encoder, then h + SAGE(dropout(ReLU(norm(h)))) per layer."""

    def _build(self, num_features: int, num_classes: int) -> None:
        hidden = self._spec.n_hidden
        self.encoder = self.encoder or Linear(num_features, hidden)
        conv = SAGEConv if self._schema is None else partial(TypedSAGEConv, self._schema)
        self.convs.extend(conv(hidden, hidden) for _ in range(self.num_layers))
        self._add_norms_and_linears(self._spec.n_layers, num_classes)

    def layer(self, index: int, x: ModelInput, block: Block, dropout_key: int) -> Tensor:
        h = self._encode(x, block.inputs, None) if index == 0 else x.to_dense()
        dropout = self._dropout(index, block.inputs, dropout_key)
        activated = self._activate(index, h, block.inputs, dropout)
        h = self.convs[index](activated, block).add_(output_rows(h, block))
        return self._head(h, block.outputs, dropout_key) if index == self.num_layers - 1 else h


class GCNII(LayeredModel):
    """GCNII (Chen et al., 2020): z = 0.9·Âh + 0.1·h⁰, then ReLU((1 - θ)z + θzW), θ = ln(1 + 0.5/l).

    Every layer needs the encoder's output h⁰, so between layers a row is h and h⁰ side by side.
    """

    _ALPHA, _LAMBDA = 0.1, 0.5

    @property
    def carried_width(self) -> int:
        return 2 * self._spec.n_hidden

    def _build(self, num_features: int, num_classes: int) -> None:
        hidden = self._spec.n_hidden
        self.encoder = self.encoder or Linear(num_features, hidden)
        if self._schema is None:
            self.convs.extend(Linear(hidden, hidden, bias=False) for _ in range(self.num_layers))
        else:
            self.convs.extend(TypedGCNIIConv(self._schema, hidden) for _ in range(self.num_layers))
        self._add_norms_and_linears(self._spec.n_layers - 1, num_classes)

    def layer(self, index: int, x: ModelInput, block: Block, dropout_key: int) -> Tensor:
        if index == 0:
            h = initial = self._encode(x, block.inputs, dropout_key).relu()
        else:
            h, initial = x.to_dense().chunk(2, dim=1)
        initial = output_rows(initial, block)
        h = self._dropout(index, block.inputs, dropout_key)(h)
        theta = math.log1p(self._LAMBDA / (index + 1))
        if self._schema is None:
            z = block.aggregate(h, None, "symmetric").lerp(initial, self._ALPHA)
            h = z.lerp(self.convs[index](z), theta)
        else:
            h = self.convs[index](h, block, initial, self._ALPHA, theta)
        if index == self.num_layers - 1:
            return self._head(h, block.outputs, dropout_key)
        return torch.cat([self._activate(index, h, block.outputs, None), initial], dim=1)
