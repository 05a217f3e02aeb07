"""The bytes that `min-cover` and `--wire` save, by Linux's count and by ours."""

from benchmarks.common import per_epoch
from benchmarks.section import Section, Tables, Trial, add_ratio

_GRAPH, _BASELINE = "amazon-computers", "`full-batch`"
_ROWS = {
    _BASELINE: {"method": "full-batch"},
    "`min-cover`": {"method": "min-cover"},
    "`min-cover --wire bfloat16`": {"method": "min-cover", "wire": "bfloat16"},
    "`min-cover --wire int8`": {"method": "min-cover", "wire": "int8"},
}


def measure(trial: Trial) -> Tables:
    shared = {"dataset": _GRAPH, "model": "deepgcn", "n_layers": trial.size(16, 3)}
    shared |= {"workers": trial.size(4, 1), "link": "10gbit", "n_epochs": 3, "no_eval": True}
    rows = {}
    for label, record in trial.sweep(_ROWS, shared).items():
        by_linux, by_us = (per_epoch(record, key) for key in ("link_bytes", "inter_server_bytes"))
        rows[label] = {"Linux's count ÷ ours": by_linux / by_us, "MB per epoch": by_linux / 1e6}
    return {"traffic": add_ratio(rows, "Times fewer", "MB per epoch", _BASELINE)}


SECTION = Section(measure, {"traffic": "Method"}, (_GRAPH,))
