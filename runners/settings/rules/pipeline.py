"""Rules of GNNPipe."""

from collections.abc import Sequence
from typing import Any

from runners.base.errors import UserError
from runners.settings.rules.base import MethodRules, Settings, divisors, listed

_CHUNKS_PER_STAGE = 4  # Each has a piece per graph part, so that makes four pieces per worker.
_EPOCHS_PER_SNAPSHOT = 23


class PipelineRules(MethodRules):
    gathers_rows = False

    def defaults(self) -> Settings:
        if self.settings["model_source"]:
            raise UserError("pipeline gives each stage some layers, so it needs a built-in model.")
        self.refuse_partition()
        self.refuse_batch_norm("computes one chunk at a time")
        # An edge between chunks is fresh in half of all orders, and only then carries a gradient.
        loses_half = not self.settings["no_shuffle"] and not self.settings["historical_gradients"]
        return {
            "wire": None,
            "stages": None,
            "chunks": None,
            "no_shuffle": False,
            "history_every": _EPOCHS_PER_SNAPSHOT,
            "historical_gradients": False,
            "gradient_factor": 2.0 if loses_half else 1.0,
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
