"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from runners.formats.weights_file import DECODER_NAME
from runners.kernels.sparse_rows import ModelInput
from runners.settings.rules.base import MethodRules
from runners.settings.spec import RunSpec


def trained_parameters(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def weights_on_host(model: nn.Module) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


class Model(nn.Module, ABC):
    """Maps input rows to outputs. It asks its blocks to aggregate, and knows no other worker."""

    is_layered = False
    """Whether it is a `LayeredModel`."""
    reads_rows = False
    """Whether it needs each neighbour's row, and not only their sum."""
    is_plain = False
    """Whether it was written for a whole graph, and so runs on a `Piece` in place of blocks."""

    drops_features = True
    """Whether dropout also hits the features. It spares a table's encoded columns, which are few
    and do not stand in for each other as the words of a text do."""

    def __init__(self, spec: RunSpec) -> None:
        super().__init__()
        self._spec, self.num_layers = spec, spec.num_convs

    @abstractmethod
    def forward(self, x: ModelInput, blocks: Sequence[Any], dropout_key: int = 0) -> Tensor:
        """Map the first block's input rows to the last block's output rows."""

    @abstractmethod
    def modules_of(self, index: int) -> list[nn.Module]:
        """Return the modules whose gradients are complete once backward has passed a layer."""

    @property
    def decoder(self) -> nn.Module | None:
        """What the task trains along with the model. It belongs to the last layer."""
        return self._modules.get(DECODER_NAME)

    @property
    def carried_width(self) -> int:
        """The width of the rows that pass from one layer to the next."""
        return self._spec.n_hidden

    @property
    def gathers_rows(self) -> bool:
        """Whether its layers gather the neighbours' rows, and keep them for backward."""
        return self.reads_rows

    @property
    def work_key(self) -> list[Any]:
        """What the planner's counts depend on, beyond the settings."""
        return []

    def check_method(self, rules: MethodRules) -> None:
        """Refuse a method that cannot run this model."""
        if self.is_plain:
            rules.refuse_plain_model()
        if self.reads_rows:
            rules.refuse_whole_rows()

    def parameters_of(self, index: int) -> list[nn.Parameter]:
        """Return a layer's trained parameters."""
        return [p for module in self.modules_of(index) for p in trained_parameters(module)]
