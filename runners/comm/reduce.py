"""Sums over ranks that cross the slow link once per server."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from runners.comm.topology import Tensors, Topology


def sum_over(ranks: range, values: Tensor, topology: Topology) -> None:
    """Replace flat `values` with their sum over `ranks`, the same bits on each."""
    for _ in summing(ranks, values, topology):
        pass


def summing(ranks: range, values: Tensor, topology: Topology) -> Iterator[bool]:
    """`sum_over` in four phases. It pauses while each one travels; all ranks resume it together.

    Each server sums at its first worker. Those workers reduce-scatter and all-gather, so a
    server sends 2(S-1)/S times the size, and then hand the result to their own workers.
    """

    def phase(sends: Tensors, receives: Tensors) -> Iterator[bool]:
        transfer = topology.begin(sends, receives)
        yield True
        transfer.wait()

    def add_from(peers: Iterable[int], total: Tensor, sends: Tensors) -> Iterator[bool]:
        received = {peer: torch.empty_like(total) for peer in peers}
        yield from phase(sends, received)
        for part in received.values():
            total += part

    if len(ranks) == 1:
        return
    servers = {server: list(own) for server, own in groupby(ranks, topology.server_of.item)}
    leader, *followers = servers[topology.server]
    if topology.rank != leader:
        yield from phase({leader: values}, {})
        yield from (True, True)
        yield from phase({}, {leader: values})
        return
    yield from add_from(followers, values, {})
    leaders = [own[0] for own in servers.values()]
    shards = dict(zip(leaders, values.tensor_split(len(leaders)), strict=True))
    own_shard = shards.pop(leader)
    yield from add_from(shards, own_shard, shards)
    yield from phase(dict.fromkeys(shards, own_shard), shards)
    yield from phase(dict.fromkeys(followers, values), {})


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
