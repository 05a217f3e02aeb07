"""Training a plain model: flexible preloading (Song et al., PACT 2024) on pieces of the graph."""

import numpy as np

from runners.blocks import counts as c
from runners.blocks.counts import Counts, halo_layer
from runners.blocks.piece import Piece, lay_out_piece
from runners.comm.exchange import plan_exchange
from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import Ids, places
from runners.kernels.base.host import upload
from runners.methods.base import Batch, Method
from runners.methods.workload import Schedule, Workload
from runners.models.base import Model
from runners.models.plain.model import PlainModel
from runners.settings.spec import RunSpec
from runners.step.inputs import InputRows, InputStore

_BYTES_PER_EDGE = 64  # The list of edges, and the copies that a layer makes to add self-loops.
_MORE_PER_TYPED_EDGE = 16  # Its id and its relation.


class PlainTraining(Method):
    """Stands for `full-batch` and `flx`. It is exact at any depth."""

    def set_up(self) -> None:
        context, depth = self.context, _depth(self.context.spec, self.model)
        view, local = context.dataset.train, self.targets(every_row=True)
        is_here = depth <= context.spec.rules.reach()
        piece, inputs = load_piece(context, self.model, self.store, view, local, depth, is_here)
        self.details["rows_per_layer"] = [len(piece.vertices)] * self.model.num_layers
        self.details["preloaded_hops"] = depth
        self.batch = Batch([piece], inputs, self.whole_objective)

    def whole_batch_of(self, view: View) -> Batch | None:
        train = self.context.dataset.train
        is_same = view.name == train.name and np.array_equal(view.owners, train.owners)
        return self.batch if is_same else None

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        """Count an exchange with the hop that waits for it, and rows with the first."""
        grid, neighbours, depth = work.grid, work.graph.neighbours, _depth(spec, work.model)
        servers = grid.server_of[work.owners[work.members]]
        inside = work.inside_servers(lambda at: ([neighbours] * depth, work.members[servers == at]))
        across = halo_layer(grid, neighbours, work.members, work.owners)[0]
        first, *later = inside[::-1] + [across] * (work.model.num_layers - depth)
        # Each worker fetches the embeddings of its whole piece, so some cross more than once.
        repeats = 1 + first[:, c.BORROWED].sum() / first[:, c.ROWS_IN].sum()
        first[:, [c.FOREIGN, c.LENT]] = first[:, [c.FOREIGN, c.LENT]] * repeats
        first[:, c.ROWS_IN] += first[:, c.BORROWED]
        first[:, [c.BORROWED, c.ROUNDS_INSIDE]] = 0
        return [first, *later]

    @classmethod
    def schedule(cls, spec: RunSpec, work: Workload) -> Schedule:
        share = min(2 * _depth(spec, work.model) / len(work.grid), 1)
        size = _BYTES_PER_EDGE
        if schema := work.context.dataset.schema:
            width = max((relation.num_features for relation in schema.relations), default=0)
            size += _MORE_PER_TYPED_EDGE + width * work.context.weight_type.itemsize
        return Schedule(stored_bytes=int(size * share * work.graph.num_edges))


def load_piece(
    context: Context,
    model: Model,
    store: InputStore,
    view: View,
    local: Ids,
    depth: int = 1,
    is_here: bool = False,
) -> tuple[Piece, InputRows]:
    """Return the piece of the worker whose vertices are `local`, and its inputs. Collective.

    Unless `is_here` says that the server has them all, other workers' features come from those.
    """
    assert isinstance(model, PlainModel)
    topology = context.topology
    piece = lay_out_piece(view, topology, local, depth, model.form)
    features = piece.padded(store.features(piece.vertices if is_here else local).to_dense())
    if not is_here:
        others = piece.vertices[len(local) :]
        exchange, halo = plan_exchange(topology, local, others, view.owners[others], topology.ranks)
        rows = upload(places(piece.vertices, halo).astype(np.int64), topology.device)
        features.index_copy_(0, rows, exchange.borrow(features[: len(local)]))
    return piece, store.rows(piece.inputs.ids, features)


def _depth(spec: RunSpec, model: Model) -> int:
    """Return the hops to preload. The most that `--n-layers` allows stands for all the model's."""
    assert isinstance(model, PlainModel)
    hops = spec.flexible_hop or 0
    wanted = model.num_layers if hops == spec.num_convs else min(hops, model.num_layers)
    return max(wanted, 1) if model.hops else 1
