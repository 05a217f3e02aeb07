"""The one source of a model's input rows: features, followed by any learned embeddings."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.context import Context
from runners.graph.csr import Ids, as_ids
from runners.kernels.base.host import lasting_rows, upload
from runners.kernels.sparse_rows import Inputs, JoinedRows, ModelInput, SparseRows, select_rows
from runners.models.input_widths import learned_width
from runners.step.embeddings import Embeddings, Join, Lookup, has_learned_row, initial_rows, joined

_PIECE_BYTES = 4 << 20
_HOST = torch.device("cpu")


@dataclass(frozen=True)
class InputRows:
    """Some vertices' features on the device, and the plan that fetches their embeddings."""

    features: Inputs
    lookup: Lookup | None = None

    def fetch(self) -> ModelInput:
        """Return the model's input, with the embeddings as they are now. Collective."""
        return self.features if self.lookup is None else self.lookup(self.features)


class InputStore:
    """Gives rows by global vertex id. Features come from the mapped cache, unless `keeping` has
    loaded them. Ids may be a tensor on the device only if the features are kept there."""

    def __init__(
        self,
        context: Context,
        embeddings: Embeddings | None = None,
        columns: Sequence[int] | None = None,
    ) -> None:
        """`columns` chooses the features and their order. Those past the last are zero."""
        self._context, self.embeddings, self._columns = context, embeddings, columns
        self._device, self._file = context.layout_topology.device, context.dataset.features
        spec, schema = context.spec, context.dataset.schema
        # A typed encoder takes the two parts as they are. Offloading cuts one table into chunks.
        keeps_apart = schema is not None and not (spec.model_source or context.offload)
        self._join: Join = JoinedRows if keeps_apart else partial(joined, spec)
        is_joined = learned_width(spec, schema) and not keeps_apart
        needs_dense = spec.model_source or is_joined or columns
        self.is_sparse = self._file.is_sparse and self._device == _HOST and not needs_dense
        """Whether features stay sparse, which on a CPU is quicker for the built-in models."""
        self.row_bytes = self._file.width * context.dtype.itemsize
        """Of one vertex's dense features."""
        self.kept: Inputs | None = None
        self._kept_vertices = np.empty(0, np.int32)
        self._kept_rows: Tensor | None = None

    def within(self, context: Context) -> "InputStore":
        """Return a store of the same rows, which puts them where `context` says."""
        return InputStore(context, self.embeddings, self._columns)

    def keeping(self, vertices: Ids, on_device: bool, dense: bool = False) -> Self:
        """Return a store that has loaded the features of the ascending `vertices`, and gives no
        others. They lie on the device, or else in the host's memory."""
        store = copy.copy(self)
        store.kept = self.features(vertices, dense) if on_device else self.on_host(vertices, dense)
        store._kept_vertices = vertices
        if on_device and self._device != _HOST:
            everyone = np.arange(len(self._context.dataset.split))
            store._kept_rows = upload(np.searchsorted(vertices, everyone), self._device)
        return store

    def rows(self, vertices: Ids | Tensor, features: Inputs | None = None) -> InputRows:
        """Return the input of `vertices`, whose `features` may be at hand already. Collective."""
        features = self.features(vertices) if features is None else features
        if self.embeddings is None:
            return InputRows(features)
        topology = self._context.layout_topology
        return InputRows(features, self.embeddings.lookup(_on_host(vertices), topology, self._join))

    def features(self, vertices: Ids | Tensor, dense: bool = False) -> Inputs:
        """Return the features of `vertices` on the device."""
        if self.kept is None:
            is_sparse = self.is_sparse and not dense
            return (
                self._sparse(_on_host(vertices)) if is_sparse else self._dense(_on_host(vertices))
            )
        if isinstance(vertices, Tensor) and self._kept_rows is not None:
            return self.kept.to_dense().index_select(0, self._kept_rows[vertices])
        rows = np.searchsorted(self._kept_vertices, _on_host(vertices))
        return select_rows(self.kept, rows, self._device)

    def on_host(self, vertices: Ids, dense: bool = True) -> Inputs:
        """Return the features of `vertices` in the host's memory."""
        return self._sparse(vertices) if self.is_sparse and not dense else self._read(vertices)

    def trial_input(self, vertices: Ids) -> ModelInput:
        """Return a model's input with untrained embeddings, to try it with no other worker."""
        spec, schema = self._context.spec, self._context.dataset.schema
        features, width = self.features(vertices), learned_width(spec, schema)
        if not width:
            return features
        rows = initial_rows(spec, vertices, width)
        if schema is not None:
            rows.numpy()[~has_learned_row(spec, schema)[vertices]] = 0
        return self._join(features, rows.to(self._device, self._context.dtype))

    def _sparse(self, vertices: Ids) -> SparseRows:
        features = SparseRows.of(self._file.sparse_rows(vertices), self._context.dtype)
        self._file.release()
        return features

    def _dense(self, vertices: Ids) -> Tensor:
        width = len(self._columns) if self._columns else self._file.width
        features = lasting_rows(len(vertices), width, self._context.dtype, self._device)
        size = max(_PIECE_BYTES // max(width * features.itemsize, 1), 1)
        for start in range(0, len(vertices), size):
            piece = self._read(vertices[start : start + size])
            features[start : start + size] = upload(piece, self._device)
        self._file.release()
        return features

    def _read(self, vertices: Ids) -> Tensor:
        rows = torch.from_numpy(self._file.rows(vertices)).to(self._context.dtype)
        if self._columns is None:
            return rows
        return functional.pad(rows, (0, 1))[:, np.minimum(self._columns, rows.shape[1])]


def _on_host(vertices: Ids | Tensor) -> Ids:
    return as_ids(vertices.cpu().numpy()) if isinstance(vertices, Tensor) else vertices
