"""The claims that users state in `configs.py`. docs/experiments.md describes the form."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict, JsonValue

from ae.experiments import columns
from ae.experiments.claims import Claim
from runners.base.errors import UserError, suggest
from runners.settings.metrics import METRICS

_SHARE = Claim("", None, "", "share", needs_servers=False)


def _of_score(name: str) -> tuple[Claim, str]:
    """The bound is on how much better the row is, so an error is subtracted the other way round."""
    metric = METRICS[name]
    first, second = "{row}", "{against}"
    if not metric.higher_is_better:
        first, second = second, first
    words = f"The {metric.title} of {first} minus that of {second} is {{bound}}"
    claim = replace(_SHARE, test="keeps", column=columns.SCORE_COLUMNS[name][1])
    return claim, words if metric.has_unit else f"{words} points"


# Each figure's claim without its rows and bound, and the words for it.
_FIGURES = {
    "speedup": (replace(_SHARE, test="lower"), "{row} is {bound}× as fast as {against}"),
    "traffic": (
        replace(_SHARE, column=columns.TRAFFIC, unit="× the traffic", needs_servers=True),
        "{row} sends {bound}× the traffic of {against}",
    ),
    "time_to_accuracy": (
        replace(_SHARE, column=columns.TIME_TO_ACCURACY, unit="× the time"),
        "{row} reaches the target accuracy in {bound}× the time of {against}",
    ),
    **{name: _of_score(name) for name in METRICS},
}
NEEDS_EVALUATION = (*METRICS, "time_to_accuracy")


class UserClaim(BaseModel):
    """An entry of an experiment's `claims`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)

    row: str
    against: str | None = None
    figure: str
    at_least: float | None = None
    at_most: float | None = None
    within: float | None = None
    at: dict[str, JsonValue] = {}
    """Values on a grid's axes. The claim is judged at every point that has them."""

    def among(self, labels: Sequence[str]) -> "UserClaim":
        """Check the claim against the methods' labels, and fill in the baseline."""
        against = labels[0] if self.against is None else self.against
        for label in (self.row, against):
            if label not in labels:
                raise UserError(f"There is no row {label!r}. {suggest(label, labels)}")
        if self.row == against:
            raise UserError(f"It compares {self.row!r} with itself. Name another as `against`.")
        complete = self.model_copy(update={"against": against})
        complete.as_claim()
        return complete

    def as_claim(self) -> Claim:
        if self.figure not in _FIGURES:
            raise UserError(f"There is no figure {self.figure!r}. {suggest(self.figure, _FIGURES)}")
        bounds = [
            bound for bound in (self.at_least, self.at_most, self.within) if bound is not None
        ]
        if len(bounds) != 1:
            raise UserError("Give exactly one of `at_least`, `at_most` and `within`.")
        (bound,) = bounds
        claim, words = _FIGURES[self.figure]
        is_score, at_most = claim.test == "keeps", self.at_most is not None
        if self.within is not None:
            if not is_score or bound < 0:
                raise UserError(
                    "`within` takes 0 or more points, and only for `accuracy` or another score."
                )
            bound = 0 - bound  # Unlike `-bound`, this never gives -0.
        if not is_score and bound <= 0:
            raise UserError(f"{self.figure} is a ratio of two rows, so give a bound above 0.")
        limit = f"at {'most' if at_most else 'least'} {bound:g}"
        return replace(
            claim,
            text=words.format(row=self.row, against=self.against, bound=limit),
            method=self.row,
            baseline=self.against or "",
            bound=bound / 100 if is_score and not METRICS[self.figure].has_unit else bound,
            at_most=at_most,
            point=self.at,
        )
