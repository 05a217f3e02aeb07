"""Sums over the cluster that cross the slow link once per server."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from runners.comm.topology import Topology


def sum_over_cluster(values: Tensor, topology: Topology) -> None:
    """Replace flat `values` with their sum over all ranks, the same bits on each.

    Each server sums at its first worker. Those workers reduce-scatter and all-gather, so a
    server sends 2(S-1)/S times the size, and then hand the result to their own workers.
    """
    if topology.rank != topology.leader:
        topology.transfer({topology.leader: values}, {})
        topology.transfer({}, {topology.leader: values})
        return
    followers = topology.server_ranks[1:]
    _add_from(followers, values, {}, topology)
    shards = dict(zip(topology.leaders, values.tensor_split(len(topology.leaders)), strict=True))
    own = shards.pop(topology.rank)
    _add_from(list(shards), own, shards, topology)
    topology.transfer(dict.fromkeys(shards, own), shards)
    topology.transfer(dict.fromkeys(followers, values), {})


def _add_from(
    peers: Sequence[int], total: Tensor, sends: dict[int, Tensor], topology: Topology
) -> None:
    received = {peer: torch.empty_like(total) for peer in peers}
    topology.transfer(sends, received)
    for values in received.values():
        total += values


def differentiable_sum(values: Tensor, topology: Topology) -> Tensor:
    total: Tensor = _Sum.apply(values, topology)
    return total


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, topology: Topology) -> Tensor:
        ctx.topology = topology
        return _summed(values, topology)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _summed(gradient, ctx.topology), None


def _summed(values: Tensor, topology: Topology) -> Tensor:
    total = values.detach().clone(memory_format=torch.contiguous_format)
    sum_over_cluster(total.view(-1), topology)
    return total
