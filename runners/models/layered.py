"""What the built-in models have in common: they can be run a slice of layers at a time."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from runners.base.keys import make_key
from runners.blocks.block import Block, Rows
from runners.formats.schema import Schema
from runners.kernels.activation import norm_relu_dropout
from runners.kernels.dropout import Dropout
from runners.kernels.sparse_rows import Inputs, JoinedRows, ModelInput, SparseRows
from runners.models.base import Model, trained_parameters
from runners.models.input_widths import learned_width, type_widths
from runners.models.layers import BatchNorm, Linear
from runners.models.typed_layers import TypedEncoder
from runners.settings.rules.base import MethodRules
from runners.settings.spec import RunSpec

_FEATURES_SITE, _LEARNED_SITE = -1, -2  # Of dropout before an encoder.


class LayeredModel(Model):
    """A sequence of layers, each with one convolution.

    Dense work before the first convolution belongs to the first layer, and after the last one to
    the last layer. On a typed graph, that includes an encoder, which gives all types one width.
    """

    is_layered = True

    def __init__(
        self, spec: RunSpec, num_features: int, num_classes: int, schema: Schema | None = None
    ) -> None:
        super().__init__(spec)
        self._schema = schema
        self.convs, self.norms, self.linears = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        self.input_width, self.num_outputs = num_features, num_classes
        self.encoder: Linear | TypedEncoder | None = None
        if schema is not None:
            self.encoder = TypedEncoder(schema, type_widths(spec, schema), spec.n_hidden)
        self._build(num_features, num_classes)

    @abstractmethod
    def _build(self, num_features: int, num_classes: int) -> None: ...

    @abstractmethod
    def layer(self, index: int, x: ModelInput, block: Block, dropout_key: int) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]. All but layer 0 get a tensor."""

    def forward(self, h: ModelInput, blocks: Sequence[Block], dropout_key: int = 0) -> Tensor:
        return self.run_layers(range(len(blocks)), h, blocks, dropout_key)

    def run_layers(
        self, layers: range, h: ModelInput, blocks: Sequence[Block], dropout_key: int
    ) -> Tensor:
        """Run `h` through `layers`, with one of `blocks` for each."""
        for index, block in zip(layers, blocks, strict=True):
            h = self.layer(index, h, block, dropout_key)
        return h.to_dense()

    @property
    def gathers_rows(self) -> bool:
        return self.reads_rows or self._schema is not None

    def check_method(self, rules: MethodRules) -> None:
        if self._schema is not None:
            rules.refuse_typed_graph()
        super().check_method(rules)

    def aggregated_width(self, index: int) -> int:
        return self.input_width if index == 0 and self.encoder is None else self._spec.n_hidden

    @property
    def first_rows_have_gradient(self) -> bool:
        """Whether the rows that the first layer aggregates depend on anything that is trained."""
        return self.encoder is not None or bool(self._spec.learned_embeddings)

    def modules_of(self, index: int) -> list[nn.Module]:
        """Return a layer's modules. Norm i belongs to layer i, and extra norms to the last."""
        modules = [self.convs[index], self.norms[index : index + 1]]
        if index == 0 and self.encoder is not None:
            modules.append(self.encoder)
        if index == self.num_layers - 1:
            modules += [self.norms[index + 1 :], self.linears, *filter(None, [self.decoder])]
        return modules

    def flat_positions(self, layers: range) -> Tensor:
        """Return the indices of the weights of `layers` in all trained parameters, flattened."""
        wanted = {id(parameter) for layer in layers for parameter in self.parameters_of(layer)}
        marks = [torch.full((p.numel(),), id(p) in wanted) for p in trained_parameters(self)]
        return torch.cat([torch.empty(0, dtype=torch.bool), *marks]).nonzero().squeeze(1)

    def _add_norms_and_linears(self, num_norms: int, num_classes: int) -> None:
        hidden, count = self._spec.n_hidden, self._spec.n_linear
        norm = {"none": nn.Identity, "batch": BatchNorm}.get(str(self._spec.norm), nn.LayerNorm)
        self.norms.extend(norm(hidden) for _ in range(num_norms))
        widths = [num_classes if index == count - 1 else hidden for index in range(count)]
        self.linears.extend(Linear(hidden, width) for width in widths)

    def _encode(self, x: ModelInput, rows: Rows, dropout_key: int | None) -> Tensor:
        """Apply the encoder, after dropout if there is a `dropout_key`."""
        if not isinstance(self.encoder, TypedEncoder):
            assert self.encoder is not None and not isinstance(x, JoinedRows)
            if dropout_key is not None:
                x = self._drop_features(_FEATURES_SITE, x, rows, dropout_key)
            return self.encoder.forward(x)
        if not isinstance(x, JoinedRows):
            x = JoinedRows.of(x, learned_width(self._spec, self._schema))
        if dropout_key is not None:
            features = self._drop_features(_FEATURES_SITE, x.features, rows, dropout_key)
            x = JoinedRows(features, self._dropout(_LEARNED_SITE, rows, dropout_key)(x.learned))
        return self.encoder.forward(x, rows)

    def _activate(self, index: int, h: Tensor, rows: Rows, dropout: Dropout | None) -> Tensor:
        """Apply norm `index`, ReLU and dropout."""
        norm = self.norms[index]
        if isinstance(norm, nn.LayerNorm):  # One kernel does all three, with the norm's weights.
            return norm_relu_dropout(h, norm.weight, norm.bias, dropout)
        activated = (norm(h, rows) if isinstance(norm, BatchNorm) else h).relu()
        return activated if dropout is None else dropout(activated)

    def _dropout(self, site: int, rows: Rows, dropout_key: int) -> Dropout:
        probability = self._spec.dropout if self.training else 0
        return Dropout(rows.ids, probability, make_key(dropout_key, site))

    def _drop(self, site: int, h: Inputs, rows: Rows, dropout_key: int) -> Inputs:
        dropout = self._dropout(site, rows, dropout_key)
        return dropout.of_sparse(h) if isinstance(h, SparseRows) else dropout(h)

    def _drop_features(self, site: int, x: Inputs, rows: Rows, dropout_key: int) -> Inputs:
        return self._drop(site, x, rows, dropout_key) if self.drops_features else x

    def _head(self, h: Tensor, rows: Rows, dropout_key: int) -> Tensor:
        """Apply norm, ReLU, dropout and a linear layer, `--n-linear` times, with the last norms."""
        first_norm = len(self.norms) - len(self.linears)
        for index, linear in enumerate(self.linears):
            dropout = self._dropout(self.num_layers + index, rows, dropout_key)
            h = linear(self._activate(first_norm + index, h, rows, dropout))
        return h
