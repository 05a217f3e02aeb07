"""What the planner answers. No torch, so the launching side can read and print it."""

from typing import Any, Literal

from pydantic import BaseModel

from runners.base.units import format_bytes
from runners.settings.flags import flag_words

Place = Literal["host", "disk"]


class Offloading(BaseModel):
    """Where a run's rows go that its devices do not hold. Lists have the bytes of each worker."""

    place: Place
    is_for_evaluation: bool = False
    """Whether only evaluation is offloaded."""
    host_bytes: list[int]
    """Beside a GPU. A CPU's are in `Forecast.memory_bytes`."""
    disk_bytes: list[int]
    table_bytes: list[int]
    """The activations and gradients of a step."""
    chunk_bytes: list[int]
    kept_bytes: list[int]
    """Of rows that stay on the device."""
    shortage: str | None = None
    """What the hosts' memory or disks lack, as the end of a sentence."""

    def __str__(self) -> str:
        sizes = (
            f"{format_bytes(max(sizes))} {where}"
            for sizes, where in (
                (self.disk_bytes, "on disk"),
                (self.host_bytes, "in the host's memory"),
                (self.kept_bytes, "of rows on the device"),
            )
            if max(sizes)
        )
        held = " and ".join(sizes)
        what = "Evaluation goes" if self.is_for_evaluation else "Layers go"
        ending = f", and a worker keeps up to {held}." if held else "."
        return f"{what} through the device in chunks{ending}"


class Forecast(BaseModel):
    """The predicted cost of one epoch with one method and its options."""

    settings: dict[str, Any]
    """The method, and those of its options that set this forecast apart."""
    is_exact: bool
    inter_server_bytes: int
    replication: float
    """Copies of a vertex's row in the widest layer, halos included."""
    memory_bytes: list[int]
    """Each worker's peak memory, beyond `Plan.interpreter_bytes`."""
    memory_share: float
    """The largest fraction of its memory budget that any worker needs."""
    epoch_seconds: float | None = None
    """None where there was no choice to make, so that no speed was measured."""
    num_steps: int = 1
    offloading: Offloading | None = None

    @property
    def fits(self) -> bool:
        return self.memory_share <= 1 and not (self.offloading and self.offloading.shortage)

    def __str__(self) -> str:
        options = {name: value for name, value in self.settings.items() if value is not None}
        return " ".join([options.pop("method"), *flag_words(options)])


class Plan(BaseModel):
    forecasts: list[Forecast]
    chosen: Forecast | None
    """None if nothing exact fits."""
    reason: str
    memory_budget: int
    """The smallest of the workers' memory budgets, in bytes."""
    interpreter_bytes: int
    link_bits_per_second: float | None = None
    """The rate between servers: measured, or as given for a cluster that is only described."""
