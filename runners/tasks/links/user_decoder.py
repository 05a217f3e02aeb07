"""A user's `decode(z, pairs)` as the decoder of link prediction."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.models.loading import has_decoder
from runners.models.randomness import WithoutChance
from runners.models.user.model import UserModel
from runners.settings.spec import RunSpec
from runners.tasks.links.decoder import PairDecoder
from runners.user_code.importing import user_errors

_NUM_TRIAL_ROWS, _NUM_TRIAL_PAIRS = 13, 29
_OUR_DECODER = "It is called as decode(z, pairs). To score pairs without it, give --decoder dot."


def user_decoder(model: UserModel, spec: RunSpec, width: int) -> "UserDecoder | None":
    """Return the module's `decode` as a decoder, unless it has none or `--decoder` was given."""
    if not has_decoder(model.net, spec) or "decoder" in (spec.model_settings or ()):
        return None
    with user_errors(f"--model {spec.model}", _OUR_DECODER):
        decoder = UserDecoder(model.net, width)
    model.notes.append("Its decode() scores the pairs.")
    return decoder


class UserDecoder(PairDecoder):
    """It has no weights itself: those that `decode` uses are the module's."""

    def __init__(self, net: nn.Module, width: int) -> None:
        super().__init__("dot", width)
        self.net: Any
        vars(self)["net"] = net  # Not as a submodule, or its weights would be saved twice.
        self._try_out(width)

    def forward(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        if not len(first):  # A worker without pairs still takes part in the rows' backward pass.
            return rows[:0, 0]
        scores = self.net.decode(rows, torch.stack([first, second]).long())
        if not isinstance(scores, Tensor) or scores.numel() != len(first):
            raise UserError("decode(z, pairs) must return one score for each column of pairs.")
        return scores.reshape(-1)

    def predict(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        size = self.pairs_at_once(rows)
        pieces = zip(first.split(size), second.split(size), strict=True)
        with self._evaluating():
            return torch.cat([self(rows, *ends) for ends in pieces])

    def all_pairs(self, rows: Tensor, others: Tensor) -> Tensor:
        places = torch.arange(len(rows) + len(others), device=rows.device)
        first = places[: len(rows)].repeat_interleave(len(others))
        second = places[len(rows) :].repeat(len(rows))
        return self.predict(torch.cat([rows, others]), first, second).view(len(rows), len(others))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self.net.training
        self.net.eval()
        with torch.no_grad():
            yield
        self.net.train(was_training)

    @torch.no_grad()
    def _try_out(self, width: int) -> None:
        """Initialise lazy layers, and refuse a score that depends on more than its pair."""
        generator = torch.Generator().manual_seed(0)
        rows = torch.randn(_NUM_TRIAL_ROWS, width, generator=generator)
        pairs = torch.randint(_NUM_TRIAL_ROWS, (2, _NUM_TRIAL_PAIRS), generator=generator)
        self.predict(rows, *pairs)
        trial = copy.deepcopy(self, {id(weight): weight for weight in self.net.parameters()})
        trial.net.train()
        kept, places = pairs[:, :3].unique(return_inverse=True)
        with WithoutChance():
            among_all, apart = trial(rows, *pairs)[:3], trial(rows[kept], *places)
        if not torch.allclose(among_all, apart, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise UserError(
                "decode() must score a pair from its two rows alone, as a worker has only some "
                "rows and pairs. Leave out batch norm and tables by vertex there."
            )
