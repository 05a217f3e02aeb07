"""Which runs may be averaged or divided by each other, and the statistics of their trials."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, geometric_mean, stdev

from ae.results.run import RunSummary
from runners.settings.rules.base import flag
from runners.settings.spec import METHOD_OPTIONS, settings_that_affect
from runners.settings.tags import NOT_THE_RESULT, Affects

METHOD_SETTINGS = frozenset(["method", "gradient_wire", *METHOD_OPTIONS])
# The data counts by content, wherever it lies, and the device and backend by what was used.
_SETTINGS = settings_that_affect(~NOT_THE_RESULT | Affects.SPEED)
_CLUSTER = {
    "cluster": "cluster",
    "hosts": "hosts",
    "workers": "workers",
    "devices": "devices",
    "backend": "backend",
    "link_bits_per_second": "link rate",
}


def mismatch(run: RunSummary, other: RunSummary, may_differ: Collection[str]) -> str | None:
    """Name the first thing in which the runs differ, ignoring the settings in `may_differ`."""
    for name, words in _CLUSTER.items():
        if getattr(run.environment, name) != getattr(other.environment, name):
            return words
    transports = run.environment.transports, other.environment.transports
    if all(transports) and transports[0] != transports[1]:
        return "transport"
    if differ_in_data(run, other):
        return "data"
    for name in _SETTINGS:
        if name not in may_differ and run.setting(name) != other.setting(name):
            return flag(name)
    return None


def differ_in_data(run: RunSummary, other: RunSummary) -> bool:
    """Whether the records show different data. Two seeds' splits of one graph do not count."""
    names = ["num_vertices", "num_edges", "num_features"]
    if run.spec.get("seed") == other.spec.get("seed"):
        names.append("key")
    if run.data.content and other.data.content:
        names.append("content")
    return any(getattr(run.data, name) != getattr(other.data, name) for name in names)


@dataclass(frozen=True)
class TrialValues:
    """One figure of a row, from each of its trials."""

    values: Sequence[float] = ()
    is_ratio: bool = False

    @cached_property
    def mean(self) -> float | None:
        """The mean, which for ratios is the geometric one."""
        if not self.values:
            return None
        is_geometric = self.is_ratio and len(self.values) > 1
        return geometric_mean(self.values) if is_geometric else fmean(self.values)

    @cached_property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return stdev(self.values) if len(self.values) > 1 else None

    def text(self, decimals: int) -> str:
        if self.mean is None:
            return "n/a"
        spread = "" if self.spread is None else f" ± {self.spread:.{decimals}f}"
        return f"{self.mean:.{decimals}f}{spread}"
