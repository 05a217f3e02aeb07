"""From the targets of a worker's minibatches to their blocks and features, a bulk at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from runners.blocks.block import Block, Rows, WholeRowBlock
from runners.blocks.typed_edges import TypedEdges
from runners.context import Context
from runners.graph.csr import Ids, as_ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.host import upload
from runners.kernels.device_sparse import DeviceMatrix
from runners.kernels.sparse_rows import Inputs, select_rows
from runners.methods.bulk_sampling.feature_rows import FeatureRows
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.methods.bulk_sampling.row_blocks import RowBlocks
from runners.methods.bulk_sampling.targets import Bulk
from runners.sampling.bulk import BulkSampler, SampledLayer
from runners.sampling.device_bulk import DeviceLayer, DeviceSampler
from runners.settings.spec import RunSpec
from runners.step.inputs import InputStore

Minibatch = tuple[list[Block], Inputs]


def local_cell(context: Context) -> GridCell:
    topology, copies = context.topology, context.spec.replication
    assert copies
    return GridCell(topology.rank, topology.workers, copies, context.dataset.train.owners)


def fits_on_device(context: Context, spec: RunSpec, num_workers: int) -> bool:
    """Whether this worker has a GPU, needs no peer to sample, and can spare half of its memory.
    The device's sampler knows no relations."""
    dataset, is_whole = context.dataset, spec.replicate_graph and spec.replication == num_workers
    size = sum(array.nbytes for array in dataset.train.graph.arrays().values())
    size += len(dataset.split) * dataset.features.width * context.dtype.itemsize
    has_room = context.topology.device.type != "cpu" and size <= context.memory_budget // 2
    return bool(is_whole and has_room and dataset.schema is None)


class HostMinibatches:
    """A thread samples and fetches the next bulk while this one is trained.

    It never runs ahead into the next epoch, so all of its work is inside the epoch that is timed.
    """

    def __init__(self, context: Context, store: InputStore) -> None:
        spec, graph = context.spec, context.dataset.train.graph
        assert spec.sampler
        self._context, self.background = context, context.topology.background()
        cell = local_cell(context)
        self.features = FeatureRows(context, store, self.background, cell)
        self.row_blocks = None if spec.replicate_graph else RowBlocks(graph, self.background, cell)
        if self.row_blocks is None:
            held, rows_of = graph, lambda vertices: (graph, vertices)
        else:
            held, rows_of = self.row_blocks.adjacency, self.row_blocks.select_rows
        self.sampler = BulkSampler(rows_of, graph, spec.sampler, spec.fanouts())
        self.graph_bytes = held.indptr.nbytes + held.indices.nbytes
        self.feature_bytes = self.features.block.nbytes
        self.row_cache_bytes = self.features.cached.nbytes

    def of(self, bulks: Sequence[Bulk]) -> Iterator[Minibatch]:
        """Yield the minibatches of one epoch. Every rank must exhaust the iterator."""
        topology = self._context.topology
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(self._prepare, bulks[0])
            for bulk, following in zip(bulks, (*bulks[1:], None), strict=True):
                with topology.meter.span("waiting"):
                    sampled, features, places = ahead.result()
                if following is not None:
                    ahead = thread.submit(self._prepare, following)
                for targets, layers, rows in zip(bulk.targets, sampled, places, strict=True):
                    with topology.meter.span("training"):
                        blocks: list[Block] = [self._block(layer, len(targets)) for layer in layers]
                        yield blocks, select_rows(features, rows, topology.device)
        self.features.end_epoch()
        topology.meter.absorb(self.background.meter, ("sampling", "fetching"))

    def _prepare(self, bulk: Bulk) -> tuple[list[list[SampledLayer]], Inputs, list[Ids]]:
        """Return each minibatch's layers, the features of all, and each one's rows among those."""
        with self.background.meter.span("sampling"):
            sampled = bulk.sample(self.sampler)
            if self.row_blocks is not None:
                self.row_blocks.end_bulk()
        with self.background.meter.span("fetching"):
            inputs = [layers[0].ids for layers in sampled]
            features, rows = self.features.fetch(np.concatenate(inputs))
        cuts = np.cumsum([len(ids) for ids in inputs[:-1]], dtype=np.int64)
        return sampled, features, np.split(rows, cuts)

    def _block(self, layer: SampledLayer, num_targets: int) -> WholeRowBlock:
        topology, view = self._context.topology, self._context.dataset.train
        graph, row_ids = view.graph, layer.row_ids
        inputs = Rows.of(layer.ids, num_targets, topology)
        outputs = Rows(inputs.ids[: len(row_ids)], num_targets, topology, on_host=row_ids)
        weights = layer.values(graph)
        adjacency = Adjacency(layer.indptr, layer.columns, len(layer.ids), topology.device, weights)
        degrees = graph.weighted_degrees(layer.ids)
        typed_edges = TypedEdges.of(view, row_ids, adjacency, layer.positions)
        return WholeRowBlock(
            inputs, outputs, degrees, adjacency.row_sums(), adjacency, typed_edges=typed_edges
        )


class DeviceMinibatches:
    """Graph, features and samples never leave the device. A bulk is sampled between two steps."""

    def __init__(self, context: Context, store: InputStore) -> None:
        spec, graph, device = context.spec, context.dataset.train.graph, context.topology.device
        assert spec.sampler
        self._topology, vertices = context.topology, as_ids(np.arange(graph.num_vertices))
        self.sampler = DeviceSampler(graph, spec.sampler, spec.fanouts(), device)
        self._degrees = upload(graph.weighted_degrees(vertices).astype(np.float64), device)
        # With --inductive, a host may have been sent only the training vertices' features.
        held = vertices[context.dataset.train.owners >= 0]
        self._store = store.keeping(held, on_device=True, dense=True)
        self.graph_bytes = graph.indptr.nbytes + graph.indices.nbytes
        self.feature_bytes, self.row_cache_bytes = len(held) * store.row_bytes, 0

    def of(self, bulks: Sequence[Bulk]) -> Iterator[Minibatch]:
        """Yield the minibatches of one epoch."""
        meter = self._topology.meter
        for bulk in bulks:
            with meter.span("sampling"):
                sampled = self.sampler.sample(bulk.targets, bulk.keys)
            for targets, layers in zip(bulk.targets, sampled, strict=True):
                with meter.span("fetching"):
                    features = self._store.features(layers[0].ids)
                with meter.span("training"):
                    yield [self._block(layer, len(targets)) for layer in layers], features

    def _block(self, layer: DeviceLayer, num_targets: int) -> WholeRowBlock:
        matrix = DeviceMatrix(
            layer.indptr, layer.columns, layer.values, len(layer.ids), layer.longest_row
        )
        inputs, outputs = (
            Rows(ids, num_targets, self._topology)
            for ids in (layer.ids, layer.ids[: matrix.num_rows])
        )
        return WholeRowBlock(inputs, outputs, self._degrees[layer.ids], matrix.row_sums(), matrix)
