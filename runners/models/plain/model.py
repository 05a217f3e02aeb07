"""A user's module with `forward(x, edge_index)` as a model."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from runners.base.errors import UserError
from runners.blocks.piece import Piece, edges_of, lay_out_piece
from runners.comm.topology import Topology
from runners.datasets.loaded import View
from runners.graph.csr import CsrGraph, Ids, as_ids, where
from runners.kernels.sparse_rows import ModelInput
from runners.models.plain.call import Call
from runners.models.randomness import generator_states, seed_all
from runners.models.trial_graph import TrialGraph
from runners.models.user.model import UserModel

_HOST = torch.device("cpu")


class PlainModel(UserModel):
    """Its one block is a `Piece`. Its layers are its propagations, however it groups them."""

    reads_rows = is_plain = True
    fuses = True
    """Whether our kernel replaces the propagations that are plain sums or means."""
    has_fixed_depth = False
    """Whether every call propagates equally often, which preloading needs."""

    def forward(self, x: ModelInput, blocks: Sequence[Piece], dropout_key: int = 0) -> Tensor:
        return self.run(x.to_dense(), blocks, dropout_key)[0]

    def run(self, x: Tensor, blocks: Sequence[Piece], dropout_key: int = 0) -> tuple[Tensor, Call]:
        """Return the logits of the worker's own vertices, and the call that computed them."""
        (piece,) = blocks
        if self.draws:
            seed_all(dropout_key, x.device)
        limit = self.num_layers if self.has_fixed_depth else None
        call = Call(piece, dropout_key if self.draws else None, limit, self.fuses)
        weights = None if piece.edge_weight is None else piece.edge_weight.to(x.dtype)
        with self._attached(piece, call), self._autocast(x), call:
            logits = self._call(x, piece.edge_index, weights)
        return logits[: len(piece.outputs)], call

    def on_whole_graph(self, x: Tensor, graph: CsrGraph) -> Tensor:
        sources, targets, weights = edges_of(graph, as_ids(np.arange(len(x))))
        edge_index = torch.from_numpy(np.stack([sources, targets])).long()
        return self._call(x, edge_index, None if weights is None else torch.tensor(weights).to(x))

    def split(
        self, x: Tensor, view: View, topology: Topology, local: Ids, wanted: Ids
    ) -> tuple[Tensor, Sequence[Piece]]:
        first = np.concatenate([wanted, np.setdiff1d(local, wanted)])
        piece = lay_out_piece(view, topology, first, 1, self.sizes)
        return piece.padded(x[piece.vertices]), [piece]

    @property
    def carried_width(self) -> int:
        return self._carried_width

    @property
    def work_key(self) -> list[Any]:
        return [self.num_layers, self.has_fixed_depth]

    def _try_out(self, num_features: int, num_classes: int) -> None:
        """Run copies on a small graph, to learn the model's sizes and count its propagations."""
        made_up = TrialGraph.made_up(num_features)
        x, graph, vertices = made_up.x, made_up.graph, where(made_up.owners >= 0)
        restore_generators = generator_states()
        self.sizes = set[int]()
        """The lengths of the dimensions of the model's tensors."""
        if any(map(nn.parameter.is_lazy, self.net.parameters())):
            whole = Piece.whole(graph, vertices, _HOST, self.sizes)
            with torch.no_grad(), self._attached(whole, Call(whole, None, None, False)):
                assert whole.edge_weight is not None
                self.eval()._call(whole.padded(x), whole.edge_index, whole.edge_weight.to(x))
            self.train()
        with torch.no_grad():
            trial = self.sharing_weights()
            for training in (False, True):
                with _Sizes(self.sizes):
                    logits = trial.train(training).on_whole_graph(x, graph)
        self._check_output(x, logits, (len(x), num_classes), "vertex")

        trial, piece = self.sharing_weights(), Piece.whole(graph, vertices, _HOST, self.sizes)
        with torch.no_grad():
            modes = enumerate((True, True, False))
            calls = [
                trial.train(training).run(piece.padded(x), [piece], i)[1] for i, training in modes
            ]
        restore_generators()
        counts = {len(call.results) for call in calls}
        self.num_layers, self.has_fixed_depth = max(*counts, 1), len(counts) == 1
        widths = [width for call in calls for width, _ in call.results]
        self._carried_width = max(widths[1 : self.num_layers] or widths or [num_classes])
        draws = (draw for call in calls for draw in call.unkeyed)
        lines = (line for line, shape in draws if not self.sizes.issuperset(shape))
        self.unkeyed_line = next(lines, None)

    def _call(self, x: Tensor, edge_index: Tensor, weights: Tensor | None) -> Tensor:
        parameters = inspect.signature(self.net.forward).parameters
        if len(parameters) == 1 and not str(*parameters.values()).startswith("*"):
            from torch_geometric.data import Data

            logits = self.net(Data(x, edge_index, edge_weight=weights))
        else:
            more = {}
            if parameter := parameters.get("edge_weight"):
                if weights is None and parameter.default is parameter.empty:
                    weights = x.new_ones(edge_index.shape[1])
                more = {} if weights is None else {"edge_weight": weights}
            logits = self.net(x, edge_index, **more)
        if not isinstance(logits, Tensor):
            raise UserError(
                f"forward() must return the logits alone, not a {type(logits).__name__}."
            )
        rows: Tensor = self._as_rows(logits)
        return rows

    @contextmanager
    def _attached(self, piece: Piece, call: Call) -> Iterator[None]:
        """Give the layers their part in `call`, and what they cached of this piece and no other."""
        cached = piece.memo.setdefault("attributes", {})
        modules = {name: vars(module) for name, module in self.net.named_modules()}
        before = {name: dict(attributes) for name, attributes in modules.items()}
        lent = {
            name: call.attached(module) | cached.get(name, {})
            for name, module in self.net.named_modules()
        }
        for name, attributes in modules.items():
            attributes.update(lent[name])
        try:
            yield
        finally:
            for name, attributes in modules.items():
                changed = {k: v for k, v in attributes.items() if v is not before[name].get(k)}
                cached[name] = {k: v for k, v in changed.items() if self._is_of_graph(v)}
                for key in changed.keys() & {*cached[name], *lent[name]}:
                    del attributes[key]
                    attributes.update({key: before[name][key]} if key in before[name] else {})

    def _is_of_graph(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return not self.sizes.issuperset(value.shape)
        parts = value.values() if isinstance(value, dict) else value
        return isinstance(value, tuple | list | dict) and any(map(self._is_of_graph, parts))


class _Sizes(TorchFunctionMode):
    """Adds the lengths of the dimensions of every tensor that is used or made to `sizes`."""

    def __init__(self, sizes: set[int]) -> None:
        super().__init__()
        self._sizes = sizes

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        for value in (*args, result):
            self._sizes.update(value.shape if isinstance(value, Tensor) else ())
        return result
