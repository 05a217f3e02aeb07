"""Sums over ranks that cross the slow link once per server."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from runners.comm.topology import Tensors, Topology


def sum_over(ranks: range, values: Tensor, topology: Topology) -> None:
    """Replace flat `values` with their sum over `ranks`, the same bits on each."""
    for _ in summing(ranks, values, topology):
        pass


def summing(ranks: range, values: Tensor, topology: Topology) -> Iterator[None]:
    """`sum_over` with two pauses, in which its bytes cross the link. Ranks resume it together.

    Each server sums at its first worker. Those workers reduce-scatter and all-gather, so a
    server sends 2(S-1)/S times the size, and then hand the result to their own workers. Two
    servers send as much by swapping their sums, which needs no attention on the way.
    """

    def adding(peers: Iterable[int], total: Tensor, sends: Tensors) -> Callable[[], None]:
        received = {peer: torch.empty_like(total) for peer in peers}
        transfer = topology.begin(sends, received)

        def wait() -> None:
            transfer.wait()
            for part in received.values():
                total.add_(part)

        return wait

    servers = {server: list(own) for server, own in groupby(ranks, topology.server_of.item)}
    leader, *followers = servers[topology.server]
    if topology.rank != leader:
        topology.transfer({leader: values}, {})
        yield from (None, None)
        topology.transfer({}, {leader: values})
        return
    adding(followers, values, {})()
    leaders = [own[0] for own in servers.values()]
    if len(leaders) <= 2:
        others = [peer for peer in leaders if peer != leader]
        wait = adding(others, values, dict.fromkeys(others, values))
        yield
    else:
        shards = dict(zip(leaders, values.tensor_split(len(leaders)), strict=True))
        own_shard = shards.pop(leader)
        wait = adding(shards, own_shard, shards)
        yield
        wait()
        wait = topology.begin(dict.fromkeys(shards, own_shard), shards).wait
    yield
    wait()
    topology.transfer(dict.fromkeys(followers, values), {})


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
