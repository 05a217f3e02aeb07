"""The metrics that a run can report. A task in `runners.tasks` computes them."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    title: str
    higher_is_better: bool = True
    lowest: float = 0.0
    highest: float = 1.0
    needs: str = "labels of another kind"
    """What is lacking if the metric has no value, for the error message."""

    def is_better(self, score: float, than: float) -> bool:
        return score > than if self.higher_is_better else score < than

    @property
    def has_unit(self) -> bool:
        """Whether it is in the unit of the user's targets, and so no share of anything."""
        return self.highest == math.inf

    def text(self, score: float) -> str:
        """Return four decimals, or four digits of a small quantity."""
        return f"{score:.4g}" if self.has_unit and abs(score) < 0.1 else f"{score:.4f}"


HITS = {f"hits-at-{k}": k for k in (10, 20, 50, 100)}
CUTOFFS = (10, 20, 50)
RANKINGS = {
    f"{title.lower()}-at-{k}": f"{title}@{k}" for title in ("NDCG", "recall") for k in CUTOFFS
}
"""The titles of the metrics that rank among all candidates."""
WARM, COLD = "warm-", "cold-"
"""Before a metric's name: on the held-out edges whose ends both have a training edge; the rest."""
ERROR = "-error"
"""After a metric's name: its standard error."""
USER_METRIC = "custom"
"""The name under which records and reports know any `--metric FILE:FUNCTION`."""

METRICS = {
    "accuracy": Metric("accuracy"),
    "micro-f1": Metric("micro-F1"),
    "macro-f1": Metric("macro-F1"),
    "roc-auc": Metric("ROC-AUC", needs="validation vertices both in and outside a class"),
    "average-precision": Metric(
        "average precision", needs="validation vertices both in and outside a class"
    ),
    "r2": Metric("R²", lowest=-math.inf, needs="validation vertices with different targets"),
    "rmse": Metric("RMSE", higher_is_better=False, highest=math.inf),
    "mae": Metric("MAE", higher_is_better=False, highest=math.inf),
    "mrr": Metric("MRR"),
    **{name: Metric(f"Hits@{k}", needs=f"{k} validation edges") for name, k in HITS.items()},
    **{name: Metric(title) for name, title in RANKINGS.items()},
    USER_METRIC: Metric(
        "custom metric", lowest=-math.inf, highest=math.inf, needs="to be a finite number"
    ),
}
BUILT_IN_METRICS = tuple(name for name in METRICS if name != USER_METRIC)
"""The names that `--metric` takes."""


def record_key(split: str, metric: str) -> str:
    """Return the key of a score in `result.json`, such as `test_roc_auc`."""
    return f"{split}_{metric.replace('-', '_')}"
