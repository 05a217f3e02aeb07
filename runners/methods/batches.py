"""One batch per server, shared by its workers as if they were one device."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from runners.datasets.raw import TRAIN
from runners.errors import UserError
from runners.graph.csr import Graph, Ids, Mask, where
from runners.kernels.sparse_rows import Inputs, select_rows
from runners.keys import make_key, shuffled
from runners.layout import LayerRule, LayoutBuilder, Neighbours
from runners.methods.base import Batch, Method
from runners.sampling.subgraphs import expand
from runners.spec import RunSpec


def batches_per_epoch(spec: RunSpec, most_targets: int) -> int:
    """The same on all servers, so the one with the most training vertices decides."""
    return spec.epoch_iter or -(-most_targets // (spec.batch_size or most_targets))


def subgraph_samplers(spec: RunSpec, graph: Graph, members: Mask) -> list[Neighbours]:
    return [graph.induced(members).neighbours] * spec.num_convs


def expansion_samplers(spec: RunSpec, graph: Graph, inside: Mask, key: int) -> list[Neighbours]:
    assert spec.subgraph_hop is not None
    members = expand(graph, inside, spec.subgraph_hop, spec.fanouts()[0], key)
    return subgraph_samplers(spec, graph, members)


class ServerBatches(Method):
    """Each server splits its training vertices into batches, and samples for each.

    Every worker samples for the rows that it holds, so no row is sampled or computed twice in a
    server. Only weight gradients cross between servers.
    """

    @staticmethod
    @abstractmethod
    def samplers(
        spec: RunSpec, graph: Graph, inside: Mask, targets: Ids, key: int
    ) -> list[Neighbours]:
        """One per convolution, for the `targets` of the server whose vertices are `inside`."""

    def set_up(self) -> None:
        context = self.context
        spec, view, topology = context.spec, context.dataset.train, context.topology
        self.inside = np.isin(view.owners, topology.server_ranks)
        training = where(context.dataset.split == TRAIN)
        self._training = training[self.inside[training]]
        servers = topology.server_of[view.owners[training]]
        self._counts = np.bincount(servers, minlength=len(topology.workers))
        most = int(self._counts.max())
        self._num_steps = batches_per_epoch(spec, most)
        if self._num_steps > most:
            raise UserError(
                f"--epoch-iter {self._num_steps} would leave empty batches: no server has more "
                f"than {most} training vertices. Choose from 1 to {most}."
            )
        if spec.norm == "batch" and self._num_steps > 1:
            raise UserError("--norm batch needs all rows in every step: use one batch per epoch.")
        self._builder = LayoutBuilder(view, topology)
        # Sparse rows are quicker to pick from the cache than dense ones from a preloaded matrix.
        is_preloaded = spec.resample_every != 0 and not context.has_sparse_inputs
        self._inputs = self._preload() if is_preloaded else None
        self._kept_round, self._kept = -1, list[Batch]()
        if spec.resample_every == 0:
            self._batches(0)

    def steps(self, epoch: int) -> Iterator[Tensor]:
        for step, batch in enumerate(self._batches(epoch)):
            yield self.backward(batch, epoch, step)

    def _batches(self, epoch: int) -> Iterator[Batch]:
        every = self.context.spec.resample_every
        round_ = epoch // every if every else 0
        if every == 1:
            return self._sample(round_)
        if round_ != self._kept_round:
            self._kept.clear()
            self._kept_round, self._kept = round_, list(self._sample(round_))
        return iter(self._kept)

    def _sample(self, round_: int) -> Iterator[Batch]:
        context, num_steps = self.context, self._num_steps
        seed, view = context.spec.seed, context.dataset.train
        order = shuffled(self._training, make_key(seed, "batches", round_))
        for step in range(num_steps):
            server_targets = np.sort(order[step::num_steps])
            in_loss = server_targets[view.owners[server_targets] == context.topology.rank]
            targets = self.targets(every_row=True)[0] if context.spec.norm == "batch" else in_loss
            key = make_key(seed, "sample", round_, step)
            samplers = self.samplers(context.spec, view.graph, self.inside, server_targets, key)
            rules = [LayerRule(sampler, within_server=True) for sampler in samplers]
            layout = self._builder.build(targets, rules)
            self.details["rows_per_layer"] = [len(block.inputs) for block in layout.blocks]
            num_in_loss = sum(len(range(step, count, num_steps)) for count in self._counts)
            features = self._features(layout.input_ids)
            yield Batch(layout.blocks, features, context.labels(in_loss), num_in_loss)

    def _preload(self) -> tuple[Ids, Tensor]:
        """Every input row that a batch could ask of this worker: on the device, if they fit."""
        context = self.context
        spec, graph = context.spec, context.dataset.train.graph
        roots = self._training if spec.sampler != "eas" else where(self.inside)
        reachable = graph.closure(roots, spec.rules.reach())
        held = reachable[self._builder.holders(reachable, True) == context.topology.rank]
        size = len(held) * context.dataset.features.width * context.dtype.itemsize
        fits = size < context.memory_budget // 2
        return held, context.features(held, None if fits else torch.device("cpu"))

    def _features(self, vertices: Ids) -> Inputs:
        if self._inputs is None:
            return self.context.inputs(vertices)
        held, rows = self._inputs
        return select_rows(rows, np.searchsorted(held, vertices), self.context.topology.device)
