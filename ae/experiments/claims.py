"""What the papers claim, as data. `ae.tables.verdicts` judges it against a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ae.experiments import columns
from ae.experiments.columns import ReportColumn
from runners.datasets.named.names import is_synthetic, title

SCORE_TOLERANCE = 0.01
GROWTH_TOLERANCE = 0.1

_GRAPHS = ("Arxiv", "Reddit", "Products")


@dataclass(frozen=True)
class Paper:
    name: str
    hardware: str
    data: str


@dataclass(frozen=True)
class Claim:
    """A claim about a table's rows.

    A paper's is judged in the last section: most layers, or most workers. A user's is judged in
    each section that has its `point`.
    """

    text: str
    paper: Paper | None
    """None for a user's own claim."""
    published: str
    test: Literal["lower", "share", "keeps", "flat", "none"]
    """What is held against `bound`. `lower`: the baseline's figure over the method's. `share`: the
    inverse. `keeps`: by how much the method's score is better. `flat`: the figure does not grow
    from section to section. `none`: Halograph does not run the baseline."""
    method: str = ""
    baseline: str = ""
    column: ReportColumn = columns.TOTAL_TIME
    unit: str = "× as fast"
    by_dataset: Mapping[str, str] = field(default_factory=dict)
    """The published figure for each dataset that the paper used."""
    speedups: Mapping[str, float] = field(default_factory=dict)
    """The same as numbers, if they are speedups."""
    needs_servers: bool = True
    """The claim is about the link, or about how servers split the graph."""
    needs_minibatches: bool = False
    """The claim is about an epoch of several steps."""
    bound: float | None = None
    """By default a ratio must be above 1, and a score at most `SCORE_TOLERANCE` worse."""
    at_most: bool = False
    point: Mapping[str, Any] = field(default_factory=dict)


_GRANNDIS = Paper(
    "GraNNDis (Song et al., PACT 2024)",
    "2 servers × 4 A6000 GPUs on 10GbE",
    "Arxiv, Reddit and Products, for 100 epochs (accuracy: 1,000)",
)
_GNNPIPE = Paper("GNNPipe (Chen et al.)", "GPU servers", "32-layer models, on Reddit among others")
_DEEPGALOIS = Paper("DeepGalois (Hoang et al., GNNSys 2021)", "32 CPU hosts", "its own graphs")
_BULK = Paper(
    "Matrix-based bulk sampling (Tripathy et al., MLSys 2024)",
    "up to 128 GPUs",
    "Products and a protein graph, among others",
)


def papers_graph(dataset: str) -> str | None:
    """Return GraNNDis's name for the dataset, or for the graph that it is a stand-in for."""
    name = title(dataset)
    if is_synthetic(dataset):
        name = name.partition(":")[0].removeprefix("synthetic-").capitalize()
    return name if name in _GRAPHS else None


def _on_each_graph(claim: Claim, *figures: str) -> Claim:
    by_dataset = dict(zip(_GRAPHS, figures, strict=True))
    listed = ", ".join(f"{figure} ({dataset})" for dataset, figure in by_dataset.items())
    return replace(claim, published=listed, by_dataset=by_dataset)


def _beats_baseline(method: str, *speedups: float) -> Claim:
    claim = Claim(f"{method} is faster than Opt_FB", _GRANNDIS, "", "lower", method, "Opt_FB")
    claim = replace(claim, speedups=dict(zip(_GRAPHS, speedups, strict=True)))
    return _on_each_graph(claim, *(f"{speedup}×" for speedup in speedups))


def _keeps(text: str, paper: Paper, published: str, method: str, baseline: str) -> Claim:
    text += ", to one point"
    return Claim(
        text, paper, published, "keeps", method, baseline, columns.ACCURACY, needs_servers=False
    )


THROUGHPUT = (
    _beats_baseline("FLX", 1.79, 5.13, 3.98),
    _beats_baseline("CoB", 1.75, 4.97, 3.65),
    _beats_baseline("EAS", 1.32, 5.98, 4.37),
)
_EAS_KEEPS = replace(
    _keeps("EAS keeps the accuracy of FB", _GRANNDIS, "", "EAS", "FB"), needs_servers=True
)
ACCURACY = (_on_each_graph(_EAS_KEEPS, "0.69 for both", "0.96 for both", "0.76 for both"),)
_PIPELINE_WINS = Claim(
    "The pipeline is faster than graph parallelism",
    _GNNPIPE,
    "up to 2.45×",
    "lower",
    "pipeline",
    "graph",
)
PIPELINE = (
    _PIPELINE_WINS,
    replace(
        _PIPELINE_WINS,
        text="The pipeline sends less than graph parallelism",
        published="up to 22.89× less",
        column=columns.TRAFFIC,
        unit="× less",
    ),
    replace(
        _PIPELINE_WINS,
        text="The pipeline's traffic does not grow with depth",
        published="the same at any depth",
        test="flat",
        column=columns.TRAFFIC,
        unit=" MB",
    ),
    _keeps("The pipeline keeps the accuracy", _GNNPIPE, "equal on Reddit", "pipeline", "graph"),
)
VERTEX_CUT = (
    _keeps("A vertex cut keeps the accuracy", _DEEPGALOIS, "no loss", "cvc", "oec"),
    Claim("DeepGalois is faster than DistDGL", _DEEPGALOIS, "4×", "none", baseline="DistDGL"),
)
BULK_SAMPLING = (
    Claim(
        "Sampling 16 minibatches at once is faster than one at a time",
        _BULK,
        "the method's premise",
        "lower",
        "SAGE, k=16",
        "SAGE, k=1",
        columns.SAMPLING,
        needs_servers=False,
        needs_minibatches=True,
    ),
    Claim(
        "Bulk sampling is faster than Quiver",
        _BULK,
        "2.5× (Products), 8.46× (proteins)",
        "none",
        baseline="Quiver",
    ),
)
