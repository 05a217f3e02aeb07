"""Seeded stand-ins for Arxiv, Reddit and Products: a degree-corrected block model.

Each vertex belongs to a community, and each community to a class. Features are a weak class
signal under unit noise, so a vertex alone says little and its neighbours say a lot. Some labels
are random, which keeps the task from being solved outright.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base import events
from runners.base.errors import UserError
from runners.base.spilling import blocks, large_array
from runners.datasets.base.limits import require_memory, require_room
from runners.datasets.base.raw import TEST, TRAIN, VAL, RawGraph
from runners.graph.building import scratch_bytes

GENERATOR_VERSION = 1

_MAX_SCALE = 100
_MIN_VERTICES = 200
_COMMUNITY_SIZE = 2000
_SHARE_IN_COMMUNITY = 0.7
_SHARE_IN_REGION = 0.2
_NUM_REGIONS = 8
_MAX_DENSITY = 0.02
_EDGES_PER_BLOCK = 4_000_000  # It shapes the graph, as the order of the draws depends on it.
_BYTES_PER_VERTEX = 250


@dataclass(frozen=True)
class Shape:
    num_vertices: int
    mean_degree: float
    num_features: int
    num_classes: int
    train_share: float
    val_share: float
    signal: float
    """Length of a class's mean feature vector."""
    label_noise: float
    train_on_hubs: bool = False
    """Whether the vertices of highest degree are the training set, as in Products."""


SHAPES = {
    "synthetic-arxiv": Shape(169_343, 13.7, 128, 40, 0.537, 0.176, 1.8, 0.15),
    "synthetic-reddit": Shape(232_965, 492.0, 602, 41, 0.659, 0.102, 1.8, 0.04),
    "synthetic-products": Shape(2_449_029, 50.5, 100, 47, 0.080, 0.016, 1.8, 0.12, True),
}


def parse_synthetic(dataset: str) -> tuple[Shape, int] | None:
    """Return the shape and vertex count of `synthetic-NAME[:SCALE]`, or None for other names."""
    name, colon, text = dataset.lower().partition(":")
    if name not in SHAPES:
        return None
    shape = SHAPES[name]
    smallest = _MIN_VERTICES / shape.num_vertices
    try:
        scale = float(text) if colon else 1.0
    except ValueError:
        scale = 0.0
    if not smallest <= scale <= _MAX_SCALE:
        raise UserError(
            f"The scale in {dataset!r} must be a number from {smallest * 1.05:.2g} to "
            f"{_MAX_SCALE}, as in {name}:0.1."
        )
    return shape, round(scale * shape.num_vertices)


def generate(shape: Shape, num_vertices: int) -> RawGraph:
    """Draw the graph. It is the same every time: `--seed` varies the training, not the data."""
    mean_degree = min(shape.mean_degree, max(_MAX_DENSITY * num_vertices, 8))
    num_edges = int(mean_degree * num_vertices / 2)
    feature_bytes = 4 * num_vertices * shape.num_features
    # The edges are held throughout: first while they are sorted, then beside the stored graph.
    while_sorting = scratch_bytes(num_edges, directed=False, has_weights=False)
    peak = feature_bytes + 8 * num_edges + max(while_sorting, 8 * num_edges + feature_bytes)
    what = f"A synthetic graph of {num_vertices:,} vertices and {num_edges:,} edges"
    fix = "Lower the scale after the colon in its name, or"
    require_room(peak, what, fix)
    require_memory(_BYTES_PER_VERTEX * num_vertices, what, fix)
    random = np.random.default_rng([GENERATOR_VERSION, shape.num_features, num_vertices])
    num_communities = max(shape.num_classes, num_vertices // _COMMUNITY_SIZE)
    communities = np.arange(num_vertices) * num_communities // num_vertices
    popularity = np.minimum(random.pareto(1.8, num_vertices) + 0.4, np.sqrt(num_vertices))
    sources, targets = _edges(random, communities, popularity, num_edges)

    # Real ids say nothing about communities, so contiguous ranges must not be a good partition.
    position = random.permutation(num_vertices)
    new_id = np.argsort(position).astype(np.int32)
    for block in blocks(num_edges):
        sources[block], targets[block] = new_id.take(sources[block]), new_id.take(targets[block])
    classes, popularity = communities[position] % shape.num_classes, popularity[position]

    means = random.standard_normal((shape.num_classes, shape.num_features), dtype=np.float32)
    means *= shape.signal / np.linalg.norm(means, axis=1, keepdims=True)
    features = large_array((num_vertices, shape.num_features), np.float32)
    for block in events.in_phase("Drawing features", blocks(*features.shape)):
        random.standard_normal(dtype=np.float32, out=features[block])
        features[block] += means[classes[block]]
    noisy = random.random(num_vertices) < shape.label_noise
    labels = np.where(noisy, random.integers(shape.num_classes, size=num_vertices), classes)

    order = np.argsort(-popularity) if shape.train_on_hubs else random.permutation(num_vertices)
    num_train = round(shape.train_share * num_vertices)
    split = np.full(num_vertices, TEST, dtype=np.uint8)
    split[order[:num_train]] = TRAIN
    split[order[num_train : num_train + round(shape.val_share * num_vertices)]] = VAL
    return RawGraph(sources, targets, features, labels, split)


def _edges(
    random: np.random.Generator,
    communities: NDArray[Any],
    popularity: NDArray[np.float64],
    num_edges: int,
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Draw both ends by popularity; the second from the first's community, region or anywhere."""
    num_vertices = len(communities)
    # Each vertex fills slots in proportion to its popularity, so a uniform slot is a weighted draw.
    num_slots = np.ceil(8 * popularity / popularity.mean()).astype(np.int64)
    slots = np.repeat(np.arange(num_vertices, dtype=np.int32), num_slots)
    regions = communities * _NUM_REGIONS // (communities[-1] + 1)
    scopes = np.stack([communities, regions, np.zeros_like(regions)])
    first_slot = np.concatenate([[0], np.cumsum(num_slots)])
    lows = np.stack([first_slot[np.searchsorted(scope, scope, "left")] for scope in scopes])
    highs = np.stack([first_slot[np.searchsorted(scope, scope, "right")] for scope in scopes])
    thresholds = np.cumsum([_SHARE_IN_COMMUNITY, _SHARE_IN_REGION])

    sources, targets = large_array((2, num_edges), np.int32)
    for start in events.in_phase("Drawing edges", range(0, num_edges, _EDGES_PER_BLOCK)):
        size = min(_EDGES_PER_BLOCK, num_edges - start)
        first = slots[np.sort(random.integers(len(slots), size=size))]
        chances = random.random(size)
        scope = (chances > thresholds[0]).astype(np.int64) + (chances > thresholds[1])
        place = scope * num_vertices + first
        sources[start : start + size] = first
        second = random.integers(lows.take(place), highs.take(place))
        targets[start : start + size] = slots[second]
    return sources, targets
