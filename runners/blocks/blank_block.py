"""A block of any size that belongs to no graph, for trying a model out."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Rows, WholeRowBlock
from runners.blocks.typed_edges import TypedEdges
from runners.comm.topology import Topology
from runners.datasets.loaded import View
from runners.graph.csr import SELF_LOOP, Ids, as_ids
from runners.kernels.adjacency import Adjacency


@dataclass(frozen=True)
class BlankBlock(WholeRowBlock):
    exchanged: list[tuple[int, bool]]
    """The width of each matrix that a real block would exchange, and whether it has a gradient."""

    @classmethod
    def of(
        cls, num_inputs: int, num_outputs: int, device: torch.device, degree: int = 1
    ) -> "BlankBlock":
        """Build a block in which output row i reads the `degree` input rows from i on."""
        ids = as_ids(np.arange(num_inputs))
        sources = as_ids((ids[:num_outputs, None] + np.arange(degree)).ravel() % num_inputs)
        adjacency = Adjacency(np.arange(num_outputs + 1) * degree, sources, num_inputs, device)
        alone = Topology(0, [1], device)
        inputs = Rows.of(ids, num_outputs, alone)
        outputs = Rows.of(ids[:num_outputs], num_outputs, alone)
        degrees = np.full(num_inputs, float(degree))
        return cls(inputs, outputs, degrees, degrees[:num_outputs], adjacency, [])

    def typed_as(self, view: View, ids: Ids) -> "BlankBlock":
        """Return a block whose input rows are the vertices `ids` of a typed graph. Each row's first
        entry is its self-loop, and the others have the relations and features of some real edges.
        """
        alone, output_ids = self.inputs.topology, ids[: len(self.outputs)]
        assert isinstance(self.adjacency, Adjacency)
        indptr, columns, _ = self.adjacency.arrays
        positions = np.linspace(0, view.graph.num_edges - 1, len(columns)).astype(np.int64)
        positions[indptr[:-1]] = SELF_LOOP
        return replace(
            self,
            inputs=Rows.of(ids, len(output_ids), alone),
            outputs=Rows.of(output_ids, len(output_ids), alone),
            typed_edges=TypedEdges.of(view, output_ids, self.adjacency, positions),
        )

    def gather(self, x: Tensor) -> Tensor:
        self.exchanged.append((x.shape[1], x.requires_grad))
        return x
