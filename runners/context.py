"""What a worker has at hand: the run's settings, its data, its peers and its memory."""

from dataclasses import dataclass, field
from typing import Any

import torch

from runners.comm.topology import Topology
from runners.datasets.loaded import Dataset, View
from runners.graph.csr import Ids, where
from runners.kernels.streaming import Offload
from runners.settings.spec import RunSpec


@dataclass(frozen=True)
class Context:
    spec: RunSpec
    dataset: Dataset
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
    offload: Offload | None = field(default=None, kw_only=True)
    """Set if steps take their rows through the device in chunks."""
    evaluation_offload: Offload | None = field(default=None, kw_only=True)
    """The same for evaluation. It is set whenever `offload` is."""

    @property
    def layout_topology(self) -> Topology:
        """The topology for blocks and input rows, whose device is the one that holds them."""
        return self.topology.on_host() if self.offload else self.topology

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, self.spec.row_type)
        return dtype

    @property
    def weight_type(self) -> torch.dtype:
        """The weights' type: at least float32, or small updates would vanish."""
        return torch.promote_types(self.dtype, torch.float32)

    @property
    def spare_memory(self) -> int:
        """The bytes for what only makes a method faster: what is left, up to half the budget."""
        return min(self.memory_budget // 2, self.memory_budget - self.forecast_bytes)

    def owned(self, view: View, role: int | None = None) -> Ids:
        """Return this worker's vertices, ascending; with a `role`, only those of that split."""
        vertices = where(view.owners == self.topology.rank)
        return vertices if role is None else vertices[self.dataset.split[vertices] == role]
