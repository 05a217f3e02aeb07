"""Reading the `metrics.json` that a command's rank 0 writes."""

import json
import reprlib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runners.base.errors import UserError, describe_os_error

METRICS_FILE = "metrics.json"

_EXAMPLE = '{"epoch_seconds": [0.52, 0.48], "test_accuracy": 0.71}'
_Accuracy = Annotated[float, Field(ge=0, le=1)]


class Metrics(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow")

    epoch_seconds: list[Annotated[float, Field(gt=0, lt=1e9)]] = Field(min_length=1)
    test_accuracy: _Accuracy | None = None
    val_accuracy: _Accuracy | None = None

    def check(self, num_epochs: int, seconds: float) -> None:
        """Refuse times that a program cannot have, if it ran `num_epochs` in `seconds`."""
        if (total := sum(self.epoch_seconds)) > seconds:
            raise UserError(
                f"The command's epoch_seconds add up to {total:.4g} s, but it ran for only "
                f"{seconds:.4g} s. They must be each epoch's own time, in seconds."
            )
        if len(self.epoch_seconds) != num_epochs:
            raise UserError(
                f"The command reports {len(self.epoch_seconds)} epochs, but the row's n_epochs is "
                f"{num_epochs}. Have it take that number from HALOGRAPH_SPEC, or change n_epochs."
            )

    def doubts(self) -> list[str]:
        """Return a warning for each key that resembles a score which is missing."""
        found = []
        unset = [name for name, value in self if value is None and name in Metrics.model_fields]
        for key in self.model_extra or {}:
            if meant := get_close_matches(key.lower(), unset, n=1, cutoff=0.75):
                found.append(f"{key!r} in {METRICS_FILE} is ignored. Did you mean {meant[0]!r}?")
        return found


def read_metrics(folder: Path) -> Metrics:
    try:
        content = json.loads((folder / METRICS_FILE).read_bytes())
    except FileNotFoundError:
        raise UserError(
            f"The command ended without writing {METRICS_FILE}. Its rank 0 must write that file in "
            f"the folder that HALOGRAPH_OUT names, as in {_EXAMPLE}."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read the command's {describe_os_error(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"The command's {METRICS_FILE} is not JSON: {error}. Write it once, from rank 0 alone, "
            "with json.dump."
        ) from None
    try:
        return Metrics.model_validate(content)
    except ValidationError as error:
        raise UserError(f"The command's {METRICS_FILE} {_explain(error)}.") from None


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    if not problem["loc"]:
        return f"must hold one object, as in {_EXAMPLE}"
    key, *position = problem["loc"]
    if problem["type"] == "missing":
        return f"has no {key}. Write it as in {_EXAMPLE}"
    where = f"{key}{position}" if position else key
    fix = "a fraction from 0 to 1, not a percentage, or leave it out"
    if key == "epoch_seconds":
        fix = "a list with each epoch's time in seconds, as a number above 0"
    return f"has {reprlib.repr(problem['input'])} for {where}. Give {fix}"
