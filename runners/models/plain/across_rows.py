"""torch's operations over all vertices, computed from each worker's own.

Each takes `local`, a tensor cut down to this worker's vertices, and is collective.
"""

import math

import torch
from torch import Tensor

from runners.comm.reduce import differentiable_sum
from runners.comm.topology import Topology

Dims = tuple[int, ...]


def total(local: Tensor, dims: Dims, topology: Topology) -> Tensor:
    return differentiable_sum(local.sum(dims, keepdim=True), topology)


def moments(local: Tensor, dims: Dims, topology: Topology) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the biased variance and the count, in float64, with `dims` kept."""
    count = math.prod(local.shape[dim] for dim in dims)
    sums = local.sum(dims, keepdim=True)
    squares = (local - sums / max(count, 1)).square().sum(dims, keepdim=True)
    sums = sums.double()
    share = [sums, squares + sums.square() / max(count, 1), torch.full_like(sums, count)]
    sums, squares, counts = differentiable_sum(torch.stack(share), topology)
    divisors = counts.clamp_min(1)  # A relation may have no edges, and a type no vertices.
    mean = sums / divisors
    return mean, (squares / divisors - mean.square()).clamp_min(0), counts.detach()


def largest(local: Tensor, dims: Dims, topology: Topology) -> Tensor:
    """Return the maximum in float64. Equal entries share its gradient, as with `torch.amax`."""
    shape = [1 if dim in dims else size for dim, size in enumerate(local.shape)]
    table = local.new_zeros((len(topology.ranks), *shape), dtype=torch.float64)
    table[topology.rank] = local.detach().amax(dims, keepdim=True) if local.numel() else -math.inf
    top = differentiable_sum(table, topology).amax(0)
    if not local.requires_grad:
        return top
    is_top = local == top
    mean = total(local.where(is_top, 0), dims, topology) / total(is_top, dims, topology)
    return top + (mean - mean.detach())


def reduced(name: str, local: Tensor, dims: Dims, correction: float, topology: Topology) -> Tensor:
    """Return the result of torch's function `name`, with `dims` kept."""
    if name == "sum":
        return total(local, dims, topology)
    if name in ("max", "amax"):
        return largest(local, dims, topology).to(local.dtype)
    if name in ("min", "amin"):
        return -largest(-local, dims, topology).to(local.dtype)
    mean, variance, count = moments(local, dims, topology)
    if name == "mean":
        return mean.to(local.dtype)
    variance = variance * count / (count - correction)
    return (variance.sqrt() if name == "std" else variance).to(local.dtype)


def batch_norm(
    x: Tensor,
    local: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    affine: tuple[Tensor | None, Tensor | None],
    momentum: float,
    eps: float,
    topology: Topology,
) -> Tensor:
    """Normalise `x` [*, channels, *] by the cluster's statistics, and update the `running` ones."""
    mean, variance, count = moments(local, (0, *range(2, x.dim())), topology)
    for kept, latest in zip(running, (mean, variance * count / (count - 1)), strict=True):
        if kept is not None:
            latest = latest.detach().flatten().to(kept.dtype)
            kept.lerp_(latest.where(count.flatten() > 0, kept), momentum)
    scale, (weight, bias) = (variance + eps).rsqrt(), affine
    scale = scale if weight is None else scale * weight.view_as(scale)
    shift = torch.zeros_like(scale) if bias is None else bias.view_as(scale)
    return torch.addcmul(shift.to(x.dtype), x - mean.to(x.dtype), scale.to(x.dtype))
