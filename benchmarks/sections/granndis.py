"""The rows of AE1 on two real graphs, and on one of them at faster links."""

from ae.experiments.catalog import EXPERIMENTS, ClusterShape
from benchmarks.common import per_epoch
from benchmarks.section import Section, Tables, Trial

METHODS = ("FLX", "CoB", "EAS", "auto")
RATES = {"100 Mbit/s": 100, "300 Mbit/s": 300, "1 Gbit/s": 1000, "10 Gbit/s": 10_000}

_BASELINE = "Opt_FB"
_EPOCHS = {"amazon-computers": 10, "ogbn-arxiv-graph": 7}
_LINKS_GRAPH = "amazon-computers"


def measure(trial: Trial) -> Tables:
    (slowest, megabits), *faster = RATES.items()
    graphs = trial.size(list(_EPOCHS), [_LINKS_GRAPH])
    by_graph = {graph: _speedups(trial, graph, megabits) for graph in graphs}
    by_rate = {slowest: by_graph[_LINKS_GRAPH]}
    for title, megabits in trial.size(faster, faster[-1:]):
        by_rate[title] = _speedups(trial, _LINKS_GRAPH, megabits)
    return {"granndis": by_graph, "links": by_rate}


def _speedups(trial: Trial, graph: str, megabits: int) -> dict[str, float]:
    shared = {"dataset": graph, "link": f"{megabits}mbit", "no_eval": True}
    shared |= {"n_epochs": trial.size(_EPOCHS[graph], 2), "inductive": True}
    records = trial.sweep(EXPERIMENTS["AE1"].rows(ClusterShape((2, 2), in_sandbox=True)), shared)
    seconds = per_epoch(records[_BASELINE])
    link_seconds = 8 * per_epoch(records[_BASELINE], "busiest_server_bytes") / (1e6 * megabits)
    cells = {
        f"{_BASELINE} (ms)": 1000 * seconds,
        "Link busy (%)": round(100 * link_seconds / seconds),
    }
    return cells | {method: seconds / per_epoch(records[method]) for method in METHODS}


SECTION = Section(measure, {"granndis": "Graph", "links": "Link"}, tuple(_EPOCHS))
