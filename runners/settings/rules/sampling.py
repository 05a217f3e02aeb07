"""The options that the sampling methods share."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import Settings
from runners.settings.tags import Affects

DEFAULT_SAMPLER = "sage"
DEFAULT_FANOUTS: Settings = {"cob": 25, "eas": 15, "bulk-sampling": (15, 10, 5), "ladies": 1024}
DEFAULT_BATCH_SIZES = {"bulk-sampling": 1024}

_Fanout = Annotated[int, Field(ge=-1, lt=2**31)]


class SamplingOptions(SettingsGroup):
    heading = "Sampling, with --method cob, eas or bulk-sampling"

    sampler: Literal["sage", "saint", "cluster", "eas", "ladies"] | None = option(
        Affects.PARTITION | Affects.WORK,
        "How neighbours are chosen. bulk-sampling takes sage or ladies, and cob all but ladies.",
        default=DEFAULT_SAMPLER,
    )
    fanout: _Fanout | tuple[_Fanout, ...] | None = option(
        Affects.WORK,
        "Neighbours to sample per vertex, or for ladies vertices per layer; -1 takes all. A list "
        "gives one number per convolution, from the last to the first.",
        default=DEFAULT_FANOUTS,
        metavar="N[,N...]",
    )
    batch_size: int | None = option(
        Affects.WORK,
        "Training vertices per step: on each server for cob and eas, and on each worker for "
        "bulk-sampling.",
        default=DEFAULT_BATCH_SIZES,
        ge=1,
    )

    @field_validator("fanout", mode="before")
    @classmethod
    def _split_fanouts(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) and "," in value else value


def check_fanouts(settings: Settings, num_allowed: int) -> None:
    fanout = settings["fanout"]
    if isinstance(fanout, tuple) and len(fanout) != num_allowed:
        each = f", or one for each of the {num_allowed} convolutions" if num_allowed > 1 else ""
        raise UserError(f"--fanout has {len(fanout)} numbers. Give one{each}.")
