"""A worker's settings, data, task and resources, as passed to methods and the trainer."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.comm.topology import Topology
from runners.datasets.loaded import Dataset, View
from runners.graph.csr import Ids, where
from runners.kernels.base.host import upload
from runners.kernels.sparse_rows import Inputs, SparseRows
from runners.settings.spec import RunSpec
from runners.step.embeddings import Embeddings, initial_rows, joined, row_owners
from runners.tasks.base import Task, VertexTask

_PIECE_BYTES = 4 << 20


@dataclass(frozen=True)
class Context:
    spec: RunSpec
    dataset: Dataset
    task: Task
    topology: Topology
    memory_budget: int
    """Bytes of device memory that this worker may plan on."""
    stall_timeout: float | None = field(default=None, kw_only=True)
    """Seconds after which a call into a user's method counts as a hang."""
    link_bits_per_second: float | None = field(default=None, kw_only=True)
    """The rate between servers, if the planner has measured it."""
    forecast_bytes: int = field(default=0, kw_only=True)
    """What the planner expects the chosen method to need of the budget."""
    kernels: dict[str, dict[str, Any]] = field(default_factory=dict, kw_only=True)
    """On a GPU, which version of each kernel runs, and why."""

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.spec.row_type)
        return dtype

    @property
    def spare_memory(self) -> int:
        """The bytes for what only makes a method faster: what is left, up to half the budget."""
        return min(self.memory_budget // 2, self.memory_budget - self.forecast_bytes)

    @property
    def has_sparse_inputs(self) -> bool:
        needs_dense = self.spec.model_source or self.spec.learned_embeddings
        is_taken = self.topology.device.type == "cpu" and not needs_dense
        return is_taken and self.dataset.features.is_sparse

    @property
    def vertex_task(self) -> VertexTask:
        """The task, for code that does not run in link prediction."""
        assert isinstance(self.task, VertexTask)
        return self.task

    @property
    def weight_type(self) -> torch.dtype:
        """The weights' type: at least float32, or small updates would vanish."""
        return torch.promote_types(self.dtype, torch.float32)

    def owned(self, view: View, role: int | None = None) -> Ids:
        """Return this worker's vertices, ascending; with a `role`, only those of that split."""
        vertices = where(view.owners == self.topology.rank)
        return vertices if role is None else vertices[self.dataset.split[vertices] == role]

    def features(self, vertices: Ids, device: torch.device | None = None) -> Tensor:
        rows = torch.from_numpy(self.dataset.features.rows(vertices))
        return upload(rows.to(self.dtype), device or self.topology.device)

    def inputs(self, vertices: Ids) -> Inputs:
        """Return the features of `vertices` as a model's input: sparse if that is quicker."""
        if not self.has_sparse_inputs:
            return self.dense_inputs(vertices)
        inputs = SparseRows.of(self.dataset.features.sparse_rows(vertices), self.dtype)
        self.dataset.features.release()
        return inputs

    def trial_inputs(self, vertices: Ids) -> Inputs:
        """Return `inputs` with untrained embeddings, to try the model with no other worker."""
        if not self.spec.learned_embeddings:
            return self.inputs(vertices)
        rows = initial_rows(self.spec, vertices).to(self.topology.device, self.dtype)
        return joined(self.spec, self.inputs(vertices), rows)

    def table_view(self) -> View:
        """Return the training graph, with the owners of the learned embeddings."""
        view = self.dataset.train
        return replace(view, owners=row_owners(self.spec, view.owners, len(self.topology.ranks)))

    def new_embeddings(self) -> Embeddings | None:
        """Return this worker's share of the untrained embeddings, if the run has any."""
        if not self.spec.learned_embeddings:
            return None
        return Embeddings(self.spec, self.table_view().owners, self.topology, self.weight_type)

    def dense_inputs(self, vertices: Ids) -> Tensor:
        features, device = self.dataset.features, self.topology.device
        inputs = torch.empty(len(vertices), features.width, dtype=self.dtype, device=device)
        # A file's pages count as this worker's while they are mapped, so it is read in order
        # and let go of piece by piece.
        for places in np.array_split(np.argsort(vertices), inputs.nbytes // _PIECE_BYTES + 1):
            inputs[upload(places, device)] = self.features(vertices[places])
            features.release()
        return inputs

    def labels(self, vertices: Ids) -> Tensor:
        """Return the labels of `vertices` on the device, as the task's loss takes them."""
        labels = self.dataset.labels[vertices]
        targets = labels if self.dataset.links else self.vertex_task.as_targets(labels)
        return upload(targets, self.topology.device)
