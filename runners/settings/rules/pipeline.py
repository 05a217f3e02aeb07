"""Rules of GNNPipe."""

from collections.abc import Sequence
from typing import Any

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MethodRules, Settings, divisors, listed
from runners.settings.tags import Affects

_CHUNKS_PER_STAGE = 4  # Each has a piece per graph part, so that makes four pieces per worker.
# An edge between chunks is fresh in half of all orders, and only then carries a gradient.
_SHUFFLED_FACTOR = 2.0


class PipelineOptions(SettingsGroup):
    heading = "With --method pipeline"

    stages: int | None = option(
        Affects.PARTITION | Affects.WORK,
        "Stages, each of which computes some of the layers.",
        default="as many as fit",
        ge=1,
    )
    chunks: int | None = option(
        Affects.PARTITION | Affects.WORK,
        "Chunks of vertices that flow through the stages.",
        default=f"{_CHUNKS_PER_STAGE} per stage",
        ge=1,
        le=4096,
    )
    no_shuffle: bool | None = option(
        Affects.RESULT, "Take the chunks in the same order in every epoch.", default=False
    )
    history_every: int | None = option(
        Affects.RESULT, "Refresh the stale activations every N epochs.", default=23, ge=1
    )
    historical_gradients: bool | None = option(
        Affects.RESULT,
        "Where an edge reads a stale activation, use the previous epoch's gradient.",
        default=False,
    )
    gradient_factor: float | None = option(
        Affects.RESULT,
        "Multiply the gradients that flow to earlier chunks by this.",
        default={"": _SHUFFLED_FACTOR, "--no-shuffle or --historical-gradients": 1.0},
        ge=0,
    )


class PipelineRules(MethodRules):
    takes_typed_graphs = False
    gathers_rows = False

    def defaults(self) -> Settings:
        if self.settings["model_source"]:
            raise UserError("pipeline gives each stage some layers, so it needs a built-in model.")
        self.refuse_partition()
        self.refuse_batch_norm("computes one chunk at a time")
        loses_half = not self.settings["no_shuffle"] and not self.settings["historical_gradients"]
        return {
            "wire": None,
            "stages": None,
            "chunks": None,
            "gradient_factor": _SHUFFLED_FACTOR if loses_half else 1.0,
            **PipelineOptions.fallbacks("no_shuffle", "history_every", "historical_gradients"),
        }

    def fit(self, num_workers: int) -> Settings:
        valid = [count for count in divisors(num_workers) if count <= self.num_convs]
        stages = self.settings["stages"] or valid[-1]
        if stages not in valid:
            raise UserError(
                f"--stages {stages} must divide the {num_workers} workers and be at most the "
                f"{self.num_convs} convolutions. Choose from: {listed(valid)}."
            )
        return {
            "stages": stages,
            "chunks": self.settings["chunks"] or _CHUNKS_PER_STAGE * stages,
        }

    def has_exact_steps(self) -> bool:
        return self.settings["chunks"] == 1 and super().has_exact_steps()

    def has_worker_state(self) -> bool:
        return True

    def placement(self, workers: Sequence[int]) -> list[Any]:
        return ["chunks", self.settings["chunks"], sum(workers) // self.settings["stages"]]
