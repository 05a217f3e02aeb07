"""Graph attention on a CPU, as three passes over a matrix's rows that store nothing per edge.

Per head, the edge from source u to target v has the weight w = softmax(LeakyReLU(s_u + t_v)) among
v's edges. Let c be the LeakyReLU's slope there, z the rows, and g the gradient of the result. Then:

    FORWARD, for each v:  result = Σ w·z_u + bias
    TARGETS, for each v:  δ = g_v · Σ w·z_u,  and t's gradient = g_v · Σ c·w·z_u - δ·Σ c·w
    SOURCES, for each u:  z's gradient = Σ w·g_v,  and s's gradient = z_u · Σ c·w·g_v - Σ c·w·δ_v

Each pass computes the weights anew and sums its neighbours' rows with w and with c·w, so one kernel
serves all three, and only that one is compiled.

A row is cut into slots. A slot is at most one register of columns, all of one head. The kernel
sums four slots at a time, and computes the weights of their heads side by side in one vector.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from runners.compiling.jit import IDS, INDPTR, INT, array, compiled, inlined, output
from runners.graph.csr import Ids, Offsets
from runners.kernels.base.host import flat, in_threads
from runners.kernels.cpu.lanewise import (
    divided,
    dot,
    exp,
    four,
    if_above,
    lane,
    load_part,
    minus,
    plus,
    store_part,
    times,
)
from runners.kernels.cpu.simd import REGISTER_BYTES, add_scaled, get, prefetch, put, real, zeros
from runners.kernels.cpu.sparse import row_shares

NEGATIVE_SLOPE = 0.2
FORWARD, TARGETS, SOURCES = range(3)

_EDGES_AHEAD = 10


class Pass(NamedTuple):
    """A pass's contiguous tensors. Those that its kind does not use are empty."""

    kind: int
    x: Tensor
    """The rows that are summed, [columns, width]: z, or g for SOURCES."""
    factors: Tensor
    """The rows that the sums are multiplied with: g for TARGETS, and z for SOURCES."""
    total: Tensor
    """Gets the result for FORWARD, and z's gradient for SOURCES."""
    bias: Tensor
    scores: Tensor
    """s and t, as [sources, 2, heads]."""
    for_scores: Tensor
    """Their gradients, which start as zeros."""
    softmax: Tensor
    """[targets, 4, heads], which TARGETS fills for SOURCES, from zeros: t, the largest score,
    1 over the softmax's denominator, and δ."""


def run_pass(indptr: Offsets, indices: Ids, work: Pass) -> None:
    """Run a pass over the rows of a CSR matrix. The number of threads changes no result."""
    width, num_heads = work.x.shape[1], work.scores.shape[2]
    slots = _slots(width, num_heads, REGISTER_BYTES // work.scores.itemsize)
    arguments = (indptr, indices, slots, width, num_heads, work.kind, *map(flat, work[1:]))
    in_threads(partial(_kernel(work.x.dtype), *arguments), row_shares(indptr, width))


@cache
def _slots(width: int, num_heads: int, num_lanes: int) -> Offsets:
    """Return each slot's head, first column and size, flat. Empty slots fill the last four up."""
    size = width // num_heads
    slots = [
        (head, head * size + start, min(size - start, num_lanes))
        for head in range(num_heads)
        for start in range(0, size, num_lanes)
    ]
    return np.array(slots + [(num_heads - 1, 0, 0)] * (-len(slots) % 4), np.int64).ravel()


@cache
def _kernel(dtype: torch.dtype) -> Any:
    """Compile or load the kernel on first use, so that other models and types never pay for it.

    Its arithmetic is not reordered: a score minus the largest must be exactly 0 for the largest.
    """
    r = types.float64 if dtype == torch.float64 else types.float32
    s = types.uint16 if dtype == torch.bfloat16 else r
    tensors = (array(s), array(s), output(s), array(r), array(r), output(r), output(r))
    signature = (INDPTR, IDS, INDPTR, INT, INT, INT, *tensors, INT, INT)
    return compiled(signature, error_model="numpy", _nrt=False)(_attend)


@inlined
def _add_edge(sums: Any, slots: Any, slot: int, edge: Any) -> Any:
    """Add a neighbour's slot to the sums that are weighted by w and by c·w."""
    x, place, ahead, first_head, weights, sloped = edge
    index, column = get(slots, slot) - first_head, get(slots, slot + 1)
    prefetch(x, ahead + column)
    numbers = load_part(sums[0], x, place + column, get(slots, slot + 2))
    return (
        add_scaled(sums[0], lane(weights, index), numbers),
        add_scaled(sums[1], lane(sloped, index), numbers),
    )


def _attend(
    indptr: Offsets,
    indices: Ids,
    slots: Offsets,
    width: int,
    heads: int,
    kind: int,
    x: Any,
    factors: Any,
    total: Any,
    bias: Any,
    scores: Any,
    for_scores: Any,
    softmax: Any,
    start: int,
    stop: int,
) -> None:
    zero, final = zeros(x, 1), len(indices) - 1
    none, one, slope = four(x, 0), four(x, 1), four(x, NEGATIVE_SLOPE)
    for row in range(start, stop):
        first, last = get(indptr, row), get(indptr, row + 1)
        score_place = (2 * row + (kind != SOURCES)) * heads
        for group in range(0, len(slots), 12):
            head = get(slots, group)
            count = heads - head
            score = load_part(none, scores, score_place + head, count)
            largest = four(x, -np.inf)
            if kind != SOURCES:  # LeakyReLU keeps the order, so the largest s has the top score.
                for edge in range(first, last):
                    other = load_part(none, scores, get(indices, edge) * 2 * heads + head, count)
                    largest = if_above(other, largest, other, largest)
                raw = plus(largest, score)
                largest = times(raw, if_above(raw, none, one, slope))

            a = b = c = d = (zero, zero)
            denominator = sloped_sum = none
            inverse = delta = one
            for edge in range(first, last):
                near, ahead = get(indices, edge), get(indices, min(edge + _EDGES_AHEAD, final))
                if kind == SOURCES:
                    prefetch(softmax, ahead * 4 * heads + head)
                    place = near * 4 * heads + head
                    other = load_part(none, softmax, place, count)
                    largest = load_part(none, softmax, place + heads, count)
                    inverse = load_part(none, softmax, place + 2 * heads, count)
                    delta = load_part(none, softmax, place + 3 * heads, count)
                else:
                    prefetch(scores, ahead * 2 * heads + head)
                    other = load_part(none, scores, near * 2 * heads + head, count)
                raw = plus(other, score)
                slopes = if_above(raw, none, one, slope)
                weights = times(exp(minus(times(raw, slopes), largest)), inverse)
                sloped = times(weights, slopes)
                denominator = plus(denominator, weights)
                sloped_sum = plus(sloped_sum, times(sloped, delta))
                terms = (x, near * width, ahead * width, head, weights, sloped)
                a, b = _add_edge(a, slots, group, terms), _add_edge(b, slots, group + 3, terms)
                c, d = _add_edge(c, slots, group + 6, terms), _add_edge(d, slots, group + 9, terms)

            inverse = one if kind == SOURCES or first == last else divided(one, denominator)
            if kind == TARGETS:
                place = row * 4 * heads + head
                store_part(softmax, place, count, score)
                store_part(softmax, place + heads, count, largest)
                store_part(softmax, place + 2 * heads, count, inverse)
            for slot in range(group, group + 12, 3):
                column, size = get(slots, slot + 1), get(slots, slot + 2)
                if size == 0:
                    break
                slot_head = get(slots, slot)
                summed, summed_sloped = a
                a, b, c = b, c, d
                scale = lane(inverse, slot_head - head)
                subtracted = lane(sloped_sum, slot_head - head)
                place = row * width + column
                if kind != TARGETS:
                    base = load_part(zero, bias, column, size) if kind == FORWARD else zero
                    store_part(total, place, size, add_scaled(base, scale, summed))
                if kind == FORWARD:
                    continue
                numbers = load_part(zero, factors, place, size)
                if kind == TARGETS:
                    share = dot(numbers, summed) * scale
                    place = (row * 4 + 3) * heads + slot_head
                    put(softmax, place, get(softmax, place) + share)
                    subtracted *= share
                elif column * heads != slot_head * width:  # Only a head's first slot subtracts.
                    subtracted = real(x, 0)
                share = dot(numbers, summed_sloped) - subtracted
                place = score_place + slot_head
                put(for_scores, place, get(for_scores, place) + share * scale)
