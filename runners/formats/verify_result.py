"""What `halograph verify` finds. No torch, so the launching side can read and print it."""

from pydantic import BaseModel

from runners.formats.forecasts import Forecast

# Summing in another order can flip a ReLU, which weighs far more than one rounding does.
TOLERANCES = {"float64": 1e-8, "float32": 2e-3, "tfloat32": 0.05, "bfloat16": 0.2}


class StepErrors(BaseModel):
    loss: float
    true_loss: float
    gradient_error: float
    """The norm of the difference over the norm of the true gradient, all weights together."""
    worst_weight: str

    @property
    def loss_error(self) -> float:
        return abs(self.loss - self.true_loss)


class VerifyResult(BaseModel):
    forecast: Forecast
    dtype: str
    dropout: float
    steps: list[StepErrors]

    @property
    def is_within_rounding(self) -> bool:
        limit = TOLERANCES[self.dtype]
        return all(step.loss_error <= limit and step.gradient_error <= limit for step in self.steps)
