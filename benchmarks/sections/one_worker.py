"""An epoch of one worker with one thread, beside the same model in DGL and in PyG."""

from dataclasses import dataclass

from benchmarks.common import in_new_process, per_epoch
from benchmarks.peers.epochs import PLAIN_MODEL, epoch_seconds
from benchmarks.section import Section, Tables, Trial


@dataclass(frozen=True)
class Case:
    graph: str
    toy_graph: str
    flags: str
    peers: dict[str, str]
    """Each peer's trainer in `benchmarks.peers.epochs`."""


_TOY, _SAGE = "synthetic-arxiv:0.002", {"DGL": "dgl", "PyG": "pyg"}
_CASES = {
    "`graphsage`": Case("ogbn-arxiv-graph", _TOY, "", _SAGE),
    "`gat`": Case("amazon-computers", _TOY, "--model gat", {"DGL": "dgl-gat", "PyG": "pyg-gat"}),
    "Plain GCN": Case(
        "amazon-computers", _TOY, f"--model {PLAIN_MODEL} --n-hidden 64", {"PyG": "plain"}
    ),
    "Typed": Case("synthetic-mag:0.03", "synthetic-mag:0.0002", "", {"PyG": "to-hetero"}),
}
_NUM_EPOCHS = 4


def measure(trial: Trial) -> Tables:
    rows = {}
    for model, case in _CASES.items():
        graph = trial.size(case.graph, case.toy_graph)
        flags = f"--method full-batch --threads 1 --no-eval --n-epochs {_NUM_EPOCHS} {case.flags}"
        ours = per_epoch(trial.train(f"--dataset {graph} {flags}"))
        cells = {"Epoch (ms)": 1000 * ours}
        settings = {"dataset": graph, "dataset_path": str(trial.dataset_path), "seed": trial.number}
        for peer, trainer in case.peers.items():
            theirs = in_new_process(epoch_seconds, trainer, settings, _NUM_EPOCHS)
            cells[f"Speedup over {peer}"] = theirs / ours
        rows[f"{model}, {graph}"] = cells
    return {"one-worker": rows}


SECTION = Section(
    measure,
    {"one-worker": "Model, graph"},
    graphs=("ogbn-arxiv-graph", "amazon-computers"),
    packages=("dgl", "torch_geometric"),
)
