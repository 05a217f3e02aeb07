"""On synthetic graphs: what offloading and more workers save, and how one worker's costs grow."""

from benchmarks.common import Record, per_epoch
from benchmarks.section import Section, Tables, Trial, add_ratio

_RESIDENT = "One worker"
_ROWS = {
    _RESIDENT: "",
    "`--offload disk`": "--offload disk",
    "`--workers 4`": "--workers 4",
}


def measure(trial: Trial) -> Tables:
    def train(scale: float, flags: str) -> Record:
        graph = f"synthetic-arxiv:{trial.size(scale, scale / 20):g}"
        return trial.train(f"--dataset {graph} --method full-batch --no-eval --n-epochs 3 {flags}")

    records = {label: train(1, f"--n-hidden 256 {flags}") for label, flags in _ROWS.items()}
    rows = {label: {"Peak (MB)": _peak_megabytes(record)} for label, record in records.items()}
    add_ratio(rows, "Times less", "Peak (MB)", _RESIDENT)
    for label, record in records.items():
        rows[label]["Times longer"] = per_epoch(record) / per_epoch(records[_RESIDENT])

    small, large = (_costs(train(scale, "--threads 1")) for scale in (0.1, 1))
    growth = {name: large[name] / small[name] for name in small}
    return {"memory": rows, "growth": {"synthetic-arxiv ÷ synthetic-arxiv:0.1": growth}}


def _peak_megabytes(record: Record) -> float:
    return float(max(record["peak_memory_bytes"]) / 1e6)


def _costs(record: Record) -> dict[str, float]:
    peak = _peak_megabytes(record)
    return {
        "Edges": record["dataset"]["num_edges"],
        "Epoch": per_epoch(record),
        "Peak": peak,
        "Peak without the interpreter": peak - record["plan"]["interpreter_bytes"] / 1e6,
    }


SECTION = Section(measure, {"memory": "Run", "growth": "Growth"})
