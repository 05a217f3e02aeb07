"""`--clip-grad-norm`, as `torch.nn.utils.clip_grad_norm_` on all weights in one process."""

import torch
from torch import Tensor

from runners.comm.reduce import sum_over
from runners.comm.topology import Topology

_NUMBERS_AT_ONCE = 1 << 20
_EPSILON = 1e-6  # torch's.


def clip_gradients(limit: float, shared: Tensor, local: Tensor | None, topology: Topology) -> None:
    """Scale the gradients of the weights that all workers have, and of each one's `local` share of
    the learned embeddings. Collective."""
    square = _square_norm(shared)
    if local is not None:
        of_table = _square_norm(local).to(topology.device)
        sum_over(topology.ranks, of_table, topology)
        square = square + of_table
    factor = (limit / (square.sqrt() + _EPSILON)).clamp(max=1)
    for gradients in (shared,) if local is None else (shared, local):
        gradients.mul_(factor.to(gradients))


def _square_norm(flat: Tensor) -> Tensor:
    """Sum in float64, a block at a time, so that a large table is neither rounded nor copied."""
    total = flat.new_zeros(1, dtype=torch.float64)
    for block in flat.split(_NUMBERS_AT_ONCE):
        total += block.double().square().sum()
    return total
