"""`auto` against the best fixed exact method, on graphs that played no part in its making."""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.common import HALOGRAPH, run
from benchmarks.section import Section, Tables, Trial

_GRAPHS = ("pubmed", "wiki-squirrel", "ogbn-arxiv-graph")
_BITS_PER_SECOND = {"100mbit": 1e8, "10gbit": 1e10}
_SQUIRREL_FILES = {
    "nodes": "squirrel_target.csv",
    "edges": "squirrel_edges.csv",
    "features": "squirrel.json",
}


def measure(trial: Trial) -> Tables:
    graphs = trial.size(_GRAPHS, ("synthetic-arxiv:0.01",))
    clusters = trial.size(list(product((2, 8), _BITS_PER_SECOND)), [(2, "100mbit")])
    runs = {graph: _settings(graph, trial) for graph in graphs}
    races = {cluster: _race(runs, *cluster, trial) for cluster in clusters}
    rows = {
        f"{graph}, {servers}, {link}": races[servers, link][graph]
        for graph, (servers, link) in product(graphs, clusters)
    }
    return {"planner": rows}


def _settings(graph: str, trial: Trial) -> dict[str, Any]:
    folder, common = trial.dataset_path.absolute(), {"seed": trial.number, "no_eval": True}
    if graph != "wiki-squirrel":
        return common | {"dataset": graph, "dataset_path": str(folder)}
    files = {flag: str(folder / graph / name) for flag, name in _SQUIRREL_FILES.items()}
    return common | files | {"label_bins": 5}


def _race(runs: dict[str, Any], servers: int, link: str, trial: Trial) -> dict[str, Any]:
    """Return each graph's row, measured in one process group."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "rows.json")
        order = {
            "runs": runs,
            "bytes_per_second": servers * _BITS_PER_SECOND[link] / 8,
            "final_seconds": trial.size(2, 0),
            "out": str(out),
        }
        rank = [sys.executable, "-m", "benchmarks.sections.planner_rank", json.dumps(order)]
        cluster = f"--servers {servers} --workers 1 --link {link}".split()
        run([*HALOGRAPH, "launch", *cluster, "--logs", folder, "--", *rank])
        return dict(json.loads(out.read_text()))


SECTION = Section(measure, tables={"planner": "Graph, servers, link"}, graphs=_GRAPHS)
