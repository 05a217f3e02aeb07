"""What the wrappers of users' modules have in common."""

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.comm.topology import Topology
from runners.formats.schema import Schema
from runners.formats.weights_file import DECODER_NAME
from runners.graph.csr import Ids
from runners.models.base import Model
from runners.models.trial_graph import TrialGraph
from runners.settings.spec import RunSpec

_DECODER = f"{DECODER_NAME}."


class UserModel(Model):
    """Wraps a user's module. It runs only as a whole, and its weights keep the user's names."""

    is_layered = False
    is_by_type = False
    """Whether it takes a tensor for each type of vertex, and one for each relation."""
    draws = True
    """Whether it seeds and keys the module's random draws."""

    def __init__(
        self,
        spec: RunSpec,
        num_features: int,
        num_classes: int,
        net: nn.Module,
        schema: Schema | None = None,
    ) -> None:
        super().__init__(spec)
        self.net, self.schema = net, schema
        self.unkeyed_line: str | None = None
        """A line of the user's that draws random numbers by position."""
        self.notes: list[str] = []
        self._try_out(num_features, num_classes)
        if not any(parameter.requires_grad for parameter in self.net.parameters()):
            raise UserError("it has no weights to train. Keep layers in an nn.ModuleList.")

    @abstractmethod
    def _try_out(self, num_features: int, num_classes: int) -> None:
        """Run the module on a few rows, to report mistakes early and initialise lazy layers."""

    @abstractmethod
    def on_whole_graph(self, trial: TrialGraph) -> Tensor:
        """Return the logits of one process that has all of the graph, on the host."""

    @abstractmethod
    def split(
        self, trial: TrialGraph, topology: Topology, local: Ids, wanted: Ids
    ) -> tuple[Tensor, Sequence[Any]]:
        """Return the input rows and the blocks from which a worker computes its `local` vertices.

        The `wanted` ones among them come first, and the others may be left out. Collective.
        """

    def sharing_weights(self) -> Self:
        """Return a copy that has the same parameters, and buffers and attributes of its own."""
        return copy.deepcopy(self, {id(parameter): parameter for parameter in self.parameters()})

    def modules_of(self, index: int) -> list[nn.Module]:
        return [self.net, *filter(None, [self.decoder])] if index == 0 else []

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        state = self.net.state_dict(*arguments, **options)
        return (
            self.decoder.state_dict(destination=state, prefix=_DECODER) if self.decoder else state
        )

    def load_state_dict(
        self, state_dict: Mapping[str, Any], *arguments: Any, **options: Any
    ) -> Any:
        if self.decoder:
            ours = {k: v for k, v in state_dict.items() if k.startswith(_DECODER)}
            self.decoder.load_state_dict({k.removeprefix(_DECODER): v for k, v in ours.items()})
            state_dict = {k: v for k, v in state_dict.items() if k not in ours}
        return self.net.load_state_dict(state_dict, *arguments, **options)

    def _autocast(self, x: Tensor) -> AbstractContextManager[Any]:
        is_narrow = x.dtype == torch.bfloat16
        return torch.autocast(x.device.type, x.dtype) if is_narrow else nullcontext()

    @staticmethod
    def _as_rows(outputs: Any) -> Any:
        """Give back the dimension that `squeeze` took from a model with one output."""
        is_squeezed = isinstance(outputs, Tensor) and outputs.dim() < 2
        return outputs.reshape(outputs.numel(), 1) if is_squeezed else outputs

    def _check_output(self, x: Tensor, logits: Any, shape: tuple[int, int], row: str) -> None:
        if not isinstance(logits, Tensor) or logits.shape != shape:
            raise UserError(
                f"forward() must return {shape[1]} logits for each {row}, "
                f"here {shape}, not {tuple(getattr(logits, 'shape', ()))}."
            )
        if x._version:
            raise UserError(
                "forward() changes the features in place. Leave out inplace=True there."
            )
