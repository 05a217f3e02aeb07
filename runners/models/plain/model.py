"""A user's module with `forward(x, edge_index)`, or with dicts of them, as a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from runners.base.errors import UserError
from runners.blocks.piece import Piece, PieceForm, lay_out_piece
from runners.comm.topology import Topology
from runners.formats.schema import Schema
from runners.graph.csr import Ids
from runners.kernels.sparse_rows import ModelInput
from runners.models.input_widths import type_widths
from runners.models.plain import by_type
from runners.models.plain.call import Call
from runners.models.plain.forward import call_forward
from runners.models.plain.hops import HopTracer
from runners.models.plain.propagation import Result
from runners.models.randomness import generator_states, seed_all
from runners.models.trial_graph import TrialGraph
from runners.models.typed_trial import with_edges_in_all
from runners.models.user.model import UserModel
from runners.settings.spec import RunSpec


class PlainModel(UserModel):
    """Its one block is a `Piece`. Its layers are its hops, however it groups them.

    A hop is a propagation; in a typed graph, a run of those that do not read each other's results.
    """

    reads_rows = is_plain = True
    fuses = True
    """Whether our kernel replaces the propagations that are plain sums or means."""
    hops: list[int] | None = None
    """Each propagation's hop, if every call has the same, which preloading needs."""

    def __init__(
        self,
        spec: RunSpec,
        num_features: int,
        num_classes: int,
        net: nn.Module,
        schema: Schema | None = None,
        is_by_type: bool = False,
    ) -> None:
        self.is_by_type, self._num_outputs = is_by_type, num_classes
        super().__init__(spec, num_features, num_classes, net, schema)

    @property
    def form(self) -> PieceForm:
        return PieceForm(self.sizes, self.is_by_type)

    def forward(self, x: ModelInput, blocks: Sequence[Piece], dropout_key: int = 0) -> Tensor:
        return self.run(x.to_dense(), blocks, dropout_key)[0]

    def run(
        self,
        x: Tensor,
        blocks: Sequence[Piece],
        dropout_key: int = 0,
        tracer: HopTracer | None = None,
    ) -> tuple[Tensor, Call]:
        """Return the logits of the worker's own vertices, and the call that computed them."""
        (piece,) = blocks
        if self.draws:
            seed_all(dropout_key, x.device)
        key, fuses = dropout_key if self.draws else None, self.fuses and not tracer
        call, inputs = Call(piece, key, self.hops, fuses, tracer), self._inputs(x, piece)
        with self._attached(piece, call), self._autocast(x), tracer or nullcontext(), call:
            outputs = call_forward(self.net, inputs, piece, self.schema)
        call.check_ended()
        return self._logits(outputs, piece)[: len(piece.outputs)], call

    def on_whole_graph(self, trial: TrialGraph) -> Tensor:
        whole = Piece.whole(trial.view, PieceForm(None, self.is_by_type))
        outputs = call_forward(self.net, self._inputs(trial.x, whole), whole, self.schema)
        return self._logits(outputs, whole)

    def split(
        self, trial: TrialGraph, topology: Topology, local: Ids, wanted: Ids
    ) -> tuple[Tensor, Sequence[Piece]]:
        first = np.concatenate([wanted, np.setdiff1d(local, wanted)])
        piece = lay_out_piece(trial.view, topology, first, 1, self.form)
        return piece.padded(trial.x[piece.vertices]), [piece]

    def joined_types(self, by_length: dict[int, Tensor], piece: Piece) -> list[Tensor]:
        """Return the predicted types' tensors as one, in the logits' order, if all are here."""
        assert self.schema is not None
        types = by_type.predicted_types(self.schema)
        found = [by_length.get(len(piece.groups[number])) for number in types]
        rows = [part.flatten(1) for part in found if part is not None]
        if len(rows) < len(types) or len({part.shape[1] for part in rows}) > 1:
            return []
        return [by_type.joined(rows, [piece.groups[number] for number in types], piece)]

    def exchanged_widths(self, results: list[Result]) -> NDArray[np.float64]:
        """Return for each hop the mean width of a vertex's results, and of those with gradients."""
        shares = np.ones(1)
        if self.schema and self.is_by_type:
            shares = np.diff(self.schema.starts) / self.schema.starts[-1]
        widths = np.zeros((self.num_layers, 2))
        for width, has_gradient, group, hop in results:
            if hop < self.num_layers:
                widths[hop] += shares[group] * width * np.array([1, has_gradient])
        return widths

    @property
    def carried_width(self) -> int:
        return self._carried_width

    @property
    def work_key(self) -> list[Any]:
        return [self.num_layers, self.hops is not None]

    def _try_out(self, num_features: int, num_classes: int) -> None:
        """Run copies on a small graph, to learn the model's sizes and count its hops."""
        made_up = TrialGraph.made_up(num_features, self.schema)
        restore_generators = generator_states()
        self.sizes = set[int]()
        """The lengths of the dimensions of the model's tensors."""
        if any(map(nn.parameter.is_lazy, self.net.parameters())):
            full = TrialGraph.made_up(num_features, self.schema and with_edges_in_all(self.schema))
            whole = Piece.whole(full.view, self.form)
            with torch.no_grad(), self._attached(whole, Call(whole, None, None, False)):
                inputs = self._inputs(whole.padded(full.x), whole)
                call_forward(self.net.eval(), inputs, whole, self.schema)
            self.train()
        with torch.no_grad():
            trial = self.sharing_weights()
            for training in (False, True):
                with _Sizes(self.sizes):
                    logits = trial.train(training).on_whole_graph(made_up)
        self._check_output(made_up.x, logits, (len(made_up.x), num_classes), "vertex")

        trial, piece, calls = self.sharing_weights(), Piece.whole(made_up.view, self.form), []
        for key, training in enumerate((True, True, False)):
            tracer = HopTracer() if self.schema else None
            with torch.no_grad():
                x = piece.padded(made_up.x)
                calls.append(trial.train(training).run(x, [piece], key, tracer)[1])
        restore_generators()
        hops, *others = ([result.hop for result in call.results] for call in calls)
        self.hops = hops if hops and all(other == hops for other in others) else None
        counts = [len(call.results) for call in calls]
        self.num_layers = self.hops[-1] + 1 if self.hops else max(*counts, 1)
        results = [result for call in calls for result in call.results]
        later = [result.width for result in results if result.hop]
        self._carried_width = max(later or [result.width for result in results] or [num_classes])
        draws = (draw for call in calls for draw in call.unkeyed)
        lines = (line for line, shape in draws if not self.sizes.issuperset(shape))
        self.unkeyed_line = next(lines, None)

    def _inputs(self, x: Tensor, piece: Piece) -> Tensor | dict[str, Tensor]:
        if self.schema and self.is_by_type:
            return by_type.inputs(x, piece, self.schema, type_widths(self._spec, self.schema))
        return x

    def _logits(self, outputs: Any, piece: Piece) -> Tensor:
        if self.schema and self.is_by_type:
            return by_type.logits(outputs, piece, self.schema, self._num_outputs)
        if not isinstance(outputs, Tensor):
            raise UserError(
                f"forward() must return the logits alone, not a {type(outputs).__name__}."
            )
        rows: Tensor = self._as_rows(outputs)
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
