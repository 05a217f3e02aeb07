"""Sums over ranks that cross the slow link once per server."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from runners.comm.topology import Topology


def sum_over(ranks: range, values: Tensor, topology: Topology) -> None:
    """Replace flat `values` with their sum over `ranks`, the same bits on each.

    Each server sums at its first worker. Those workers reduce-scatter and all-gather, so a
    server sends 2(S-1)/S times the size, and then hand the result to their own workers.
    """
    servers = {server: list(own) for server, own in groupby(ranks, topology.server_of.item)}
    leader, *followers = servers[topology.server]
    if topology.rank != leader:
        topology.transfer({leader: values}, {})
        topology.transfer({}, {leader: values})
        return
    _add_from(followers, values, {}, topology)
    leaders = [own[0] for own in servers.values()]
    shards = dict(zip(leaders, values.tensor_split(len(leaders)), strict=True))
    own_shard = shards.pop(leader)
    _add_from(list(shards), own_shard, shards, topology)
    topology.transfer(dict.fromkeys(shards, own_shard), shards)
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
    sum_over(topology.ranks, total.view(-1), topology)
    return total
