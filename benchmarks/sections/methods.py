"""The other papers' methods on a slow link, each beside the baseline of its kind."""

from benchmarks.common import per_epoch
from benchmarks.section import Rows, Section, Settings, Tables, Trial, add_ratio

_GRAPH = "amazon-computers"
_SHALLOW: dict[str, Settings] = {
    "**`full-batch`**": {"method": "full-batch"},
    "`min-cover`": {"method": "min-cover"},
    "`vertex-cut --policy oec`": {"method": "vertex-cut", "policy": "oec"},
    "`vertex-cut --policy cvc`": {"method": "vertex-cut", "policy": "cvc"},
    "`bns`": {"method": "bns"},
    "`pipegcn`": {"method": "pipegcn"},
}
_DEEP: dict[str, Settings] = {
    "**`full-batch`, 32 layers**": {"method": "full-batch"},
    "`pipeline`": {"method": "pipeline"},
}
_MINIBATCHES: dict[str, Settings] = {
    "**`bulk-sampling --bulk 1`**": {"bulk": 1},
    "`--bulk 16`": {"bulk": 16},
    "`--bulk 16 --replication 1`": {"bulk": 16, "replication": 1},
}


def measure(trial: Trial) -> Tables:
    deep = {"model": "deepgcn", "n_layers": trial.size(32, 5), "lr": 0.003}
    rows = _compare(trial, _SHALLOW, 6, {})
    rows |= _compare(trial, _DEEP, 4, deep)
    rows |= _compare(trial, _MINIBATCHES, 3, {"method": "bulk-sampling", "batch_size": 256})
    return {"methods": rows}


def _compare(trial: Trial, methods: dict[str, Settings], num_epochs: int, more: Settings) -> Rows:
    """The first method is the baseline."""
    shared = {"dataset": _GRAPH, "inductive": True, "no_eval": True, **more}
    shared |= {"n_epochs": trial.size(num_epochs, 2), "link": trial.size("100mbit", "10gbit")}
    rows = {
        label: {
            "MB per epoch": per_epoch(record, "link_bytes") / 1e6,
            "Epoch (ms)": 1000 * per_epoch(record),
        }
        for label, record in trial.sweep(methods, shared).items()
    }
    return add_ratio(rows, "Speedup", "Epoch (ms)", next(iter(methods)))


SECTION = Section(measure, {"methods": "Method"}, (_GRAPH,))
