"""A run's model in this process, on the CPU."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from runners.base.errors import UserError
from runners.blocks.piece import lay_out_piece
from runners.comm.topology import Topology
from runners.context import Context
from runners.datasets.loaded import Dataset
from runners.formats.trained_run import TrainedRun
from runners.formats.weights_file import read_weights
from runners.graph.csr import Ids, as_ids
from runners.kernels.sparse_rows import Inputs, SparseRows
from runners.models.plain.model import PlainModel
from runners.models.user.model import UserModel
from runners.serving.additions import USE_PREDICT
from runners.serving.grown_graph import GrownGraph
from runners.serving.neighbourhoods import blocks_for
from runners.settings.spec import RunSpec
from runners.step.embeddings import has_learned_row, joined
from runners.tasks.table import task_for
from runners.training.predicting import trained_model


class LoadedModel:
    def __init__(self, run: TrainedRun, spec: RunSpec, dataset: Dataset) -> None:
        self._context = Context(spec, dataset, Topology(0, [1], torch.device("cpu")), 0)
        trained = dataset.summary() | run.record.dataset  # An older record may lack the names.
        self.task = task_for(self._context, trained)
        self.model = trained_model(self.task, trained, read_weights(run.files.model)).eval()
        self._reads_whole_graph = False
        """Whether it may use statistics of all vertices, which no neighbourhood has."""
        if isinstance(self.model, UserModel):
            self.model.draws = False  # The caller's generators are not ours to seed.
            self._reads_whole_graph = self.model.is_plain or bool(run.record.approximate)
        self._stored_outputs: Tensor | None = None
        self._learned = None
        if run.has_learned_rows:
            self._learned = np.load(run.undamaged(run.files.learned_embeddings), mmap_mode="r")
        if schema := dataset.schema:
            self._has_learned_row = has_learned_row(spec, schema)
            self._learned_rows = self._has_learned_row.cumsum() - 1

    @torch.no_grad()
    def outputs(self, graph: GrownGraph, vertices: Ids) -> Tensor:
        """Return a row for each of the distinct `vertices`, in float32 or better."""
        if not self._reads_whole_graph:
            outputs = self._of_neighbourhoods(graph, vertices)
        elif graph.has_grown:
            outputs = self._of_all(graph)[vertices]
        else:
            if self._stored_outputs is None:
                self._stored_outputs = self._of_all(graph)
            outputs = self._stored_outputs[vertices]
        return outputs.to(self._context.weight_type)

    def _of_neighbourhoods(self, graph: GrownGraph, vertices: Ids) -> Tensor:
        blocks, reached = blocks_for(graph, vertices, self.model.num_layers, self._context.topology)
        outputs: Tensor = self.model(self._inputs(graph, reached), blocks)
        return outputs

    def _of_all(self, graph: GrownGraph) -> Tensor:
        vertices = as_ids(np.arange(graph.num_vertices))
        if not isinstance(self.model, PlainModel):
            return self._of_neighbourhoods(graph, vertices)
        view = graph.dataset.evaluation_views[1]
        if graph.has_grown and view.schema:
            raise UserError(f"A plain model of a typed graph takes no new rows here. {USE_PREDICT}")
        if graph.has_grown:
            view = replace(view, graph=graph.whole(), owners=np.zeros_like(vertices))
        piece = lay_out_piece(view, self._context.topology, vertices, 1, self.model.form)
        x = piece.padded(self._inputs(graph, piece.vertices).to_dense())
        outputs: Tensor = self.model(x, [piece])
        return outputs

    def _inputs(self, graph: GrownGraph, vertices: Ids) -> Inputs:
        spec, dtype, stored = self._context.spec, self._context.dtype, graph.features
        if stored.is_sparse and self._learned is None:
            return SparseRows.of(stored.sparse_rows(vertices), dtype)
        features = torch.from_numpy(stored.rows(vertices)).to(dtype)
        if self._learned is None:
            return features
        return joined(spec, features, self._learned_inputs(graph, vertices).to(dtype))

    def _learned_inputs(self, graph: GrownGraph, vertices: Ids) -> Tensor:
        assert self._learned is not None
        if (schema := graph.dataset.schema) is None:
            return torch.from_numpy(self._learned[vertices])
        is_of_learned_type = self._has_learned_row[schema.starts[graph.types(vertices)]]
        has_row = is_of_learned_type & graph.is_stored(vertices)
        if (is_of_learned_type & ~has_row).any():
            warnings.warn("New vertices have no learned row. Zeros stand in for it.", stacklevel=1)
        rows = np.zeros((len(vertices), self._learned.shape[1]), self._learned.dtype)
        rows[has_row] = self._learned[self._learned_rows[vertices[has_row]]]
        return torch.from_numpy(rows)
