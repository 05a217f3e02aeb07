"""An edge's outputs, from those of its two ends and from its features."""

import torch
from torch import Tensor, nn

from runners.tasks.edges.effects import Effects
from runners.tasks.pairs import PiecewiseDecoder


class EdgeDecoder(PiecewiseDecoder):
    """A hidden layer on [source, target, source · target, features], so the ends' order counts."""

    def __init__(
        self, width: int, num_features: int, num_outputs: int, effects: Effects | None
    ) -> None:
        """Any `effects` are added to its outputs, which then start at zero."""
        super().__init__()
        self.effects = effects
        self.hidden = nn.Linear(3 * width + num_features, width)
        self.output = nn.Linear(width, num_outputs)
        for weight in self.output.parameters() if effects else ():
            nn.init.zeros_(weight)

    def forward(self, rows: Tensor, ends: Tensor, features: Tensor) -> Tensor:
        """`ends` [2, edges] indexes `rows`. Return [edges, outputs]."""
        return self.in_pieces(rows, ends[0], ends[1], features)

    def of_rows(self, one: Tensor, other: Tensor, *more: Tensor) -> Tensor:
        inputs = torch.cat([one, other, one * other, more[0].to(one.dtype)], dim=1)
        outputs: Tensor = self.output(self.hidden(inputs).relu())
        return outputs
