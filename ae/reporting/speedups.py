"""The picture that opens report.html: each measured speedup beside the published one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ae.experiments.claims import papers_graph
from ae.tables.verdicts import Verdict
from runners.datasets.named.names import is_synthetic, title


@dataclass(frozen=True)
class Bar:
    length: float
    span: tuple[float, float] | None
    """A measured speedup's 95% interval, or the range of the paper's over its graphs."""
    text: str


@dataclass(frozen=True)
class BarPair:
    verdict: Verdict
    measured: Bar | None
    """None if there is no speedup that can be trusted."""
    published: Bar


@dataclass(frozen=True)
class SpeedupPicture:
    panels: dict[tuple[str, str], list[BarPair]]
    """By the dataset's name, and the words for what the paper measured in its place."""
    longest: float

    def percent(self, speedup: float) -> str:
        """Return a place on the common scale. A very wide interval runs off the edge."""
        return f"{100 * min(speedup / self.longest, 1):.1f}%"


def speedup_picture(verdicts: Sequence[Verdict]) -> SpeedupPicture:
    panels = defaultdict(list)
    longest = 1.0
    for verdict in (verdict for verdict in verdicts if verdict.claim.speedups):
        dataset, speedups = verdict.group.dataset, verdict.claim.speedups
        if graph := papers_graph(dataset):
            published = Bar(speedups[graph], None, f"{speedups[graph]:.2f}×")
            subject = (
                f"paper: the real {graph}" if is_synthetic(dataset) else "paper: on its own cluster"
            )
        else:
            low, high = min(speedups.values()), max(speedups.values())
            published = Bar(low, (low, high), f"{low:.1f}-{high:.1f}×")
            subject = "paper: the range over its own graphs"
        measured = None
        if paired := verdict.paired:
            measured = Bar(paired.estimate, paired.interval, f"{paired.estimate:.2f}×")
        panels[title(dataset), subject].append(BarPair(verdict, measured, published))
        longest = max(longest, *speedups.values(), _reach(measured) if measured else 0)
    return SpeedupPicture(dict(panels), 1.05 * longest)


def _reach(bar: Bar) -> float:
    """Return the room that a bar needs. Two trials' interval could dwarf all bars."""
    return min(bar.span[1], 2 * bar.length) if bar.span else bar.length
