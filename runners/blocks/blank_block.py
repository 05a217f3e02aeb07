"""A block of any size that belongs to no graph, for trying a model out."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Rows, WholeRowBlock
from runners.comm.topology import Topology
from runners.graph.csr import as_ids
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

    def gather(self, x: Tensor) -> Tensor:
        self.exchanged.append((x.shape[1], x.requires_grad))
        return x
