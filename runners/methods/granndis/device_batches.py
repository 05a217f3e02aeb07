"""Cooperative batches that never leave the device. The samples are those of the host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from torch import Tensor

from runners.base.keys import make_key
from runners.blocks.device_layout import DeviceLayout, Draw
from runners.graph.csr import Ids
from runners.methods.granndis.batches import Batches, BatchId, Sampled, ServerShare
from runners.sampling.device_layers import DrawnNeighbours, InducedNeighbours, LayerSampler
from runners.sampling.device_subgraphs import Expansion, random_walks
from runners.sampling.server_graph import ServerGraph

_BYTES_PER_EDGE, _BYTES_PER_VERTEX = 8, 128
_BYTES_PER_SCANNED_EDGE = 96
"""Where a sampler takes all neighbours: the transpose, and lists of edges while it sorts them."""
_BYTES_PER_DRAW, _PASSING_COPIES = 8, 3


def bytes_on_device(share: ServerShare) -> int:
    """Return an upper estimate of the memory that `DeviceBatches` takes, beside the batches."""
    spec, vertices = share.context.spec, _sampled_among(share)
    degrees = share.context.dataset.train.graph.degrees(vertices)
    fanouts = spec.fanouts() if spec.sampler == "sage" else [-1]
    draws = [min(fanout + 1, int(degrees.max(initial=1))) for fanout in fanouts]
    per_edge = _BYTES_PER_SCANNED_EDGE if -1 in fanouts else _BYTES_PER_EDGE
    per_vertex = _BYTES_PER_VERTEX + _BYTES_PER_DRAW * (sum(draws) + _PASSING_COPIES * max(draws))
    sampling = per_edge * int(degrees.sum()) + per_vertex * len(vertices)
    return sampling + len(share.input_vertices()) * share.store.row_bytes


def _sampled_among(share: ServerShare) -> Ids:
    """Return the vertices that decide a sample. Walks and expansions may outreach the model."""
    spec = share.context.spec
    hops = spec.subgraph_hop if spec.sampler in ("eas", "saint") else None
    return share.within(spec.rules.reach() if hops is None else hops)


class DeviceBatches(Batches):
    """A batch is drawn before the previous step, and laid out after it. So its sizes have arrived
    when the host asks for them, or else the device still has that step to do, and is not idle."""

    def __init__(self, share: ServerShare) -> None:
        self._share, context = share, share.context
        topology, view, vertices = context.topology, context.dataset.train, _sampled_among(share)
        holders, num_workers = share.holders(vertices) - topology.leader, len(topology.server_ranks)
        self._graph = graph = ServerGraph(
            view.graph, vertices, holders, num_workers, topology.device
        )
        self._examples = graph.numbers_of(share.roots_of(BatchId(0, 0)))
        self._inside = graph.per_vertex(share.inside[graph.vertices])
        self._expansion = Expansion(graph, self._inside) if context.spec.sampler == "eas" else None
        self._layout = DeviceLayout(graph, topology)
        self._store = share.store.keeping(share.input_vertices(), on_device=True, dense=True)
        self._prepared: dict[BatchId, Draw] = {}

    def sample(self, batch_id: BatchId, targets: Ids) -> Sampled:
        draw = self._prepared.pop(batch_id) if batch_id in self._prepared else self._draw(batch_id)
        blocks = self._layout.build(draw, targets)
        return Sampled(blocks, self._store.features(blocks[0].inputs.ids))

    @contextmanager
    def preparing(self, batch_id: BatchId, targets: Ids) -> Iterator[None]:
        with self._share.context.topology.meter.detail("sampling"):
            self._prepared = {batch_id: self._draw(batch_id)}
        yield

    def _draw(self, batch_id: BatchId) -> Draw:
        share, graph = self._share, self._graph
        is_whole = share.num_steps == 1
        examples = self._examples if is_whole else graph.numbers_of(share.roots_of(batch_id))
        samplers = self._samplers(examples, share.sample_key(batch_id))
        if share.has_every_row:
            return self._layout.draw(self._inside, graph.spare, samplers)
        return self._layout.draw(graph.mask(examples), len(examples), samplers)

    def _samplers(self, targets: Tensor, key: int) -> list[LayerSampler]:
        """Return those of `samplers.make_samplers`, for the device."""
        spec, graph = self._share.context.spec, self._graph
        if spec.sampler == "sage":
            everyone = self._inside.new_ones(len(graph))
            whole = partial(InducedNeighbours, graph, everyone, graph.lengths)
            return [
                whole
                if fanout < 0
                else partial(DrawnNeighbours, graph, fanout, make_key(key, layer))
                for layer, fanout in enumerate(reversed(spec.fanouts()))
            ]
        if self._expansion is not None:
            members = self._expansion.members(spec.subgraph_hop or 0, spec.fanouts()[0], key)
        elif spec.sampler == "saint":
            members = random_walks(graph, targets, spec.subgraph_hop or 0, key)
        else:
            members = graph.mask(targets)
        induced = partial(InducedNeighbours, graph, members, graph.count_neighbours(members))
        return [induced] * spec.num_convs
