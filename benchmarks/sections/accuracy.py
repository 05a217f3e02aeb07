"""What the approximate methods cost in test accuracy, beside exact training with the same seed."""

from benchmarks.section import Section, Tables, Trial

_GRAPH, _EXACT = "amazon-computers", "`full-batch`, exact"
_ROWS = {
    _EXACT: {"method": "full-batch"},
    **{f"`{method}`": {"method": method} for method in ("eas", "bns", "pipegcn")},
    "`min-cover --wire int8`": {"method": "min-cover", "wire": "int8"},
}


def measure(trial: Trial) -> Tables:
    shared = {"dataset": _GRAPH, "inductive": True, "workers": 1, "link": None}
    records = trial.sweep(_ROWS, shared | {"n_epochs": trial.size(200, 2)})
    rows = {label: {"Test accuracy": record["test_accuracy"]} for label, record in records.items()}
    for label in rows.keys() - {_EXACT}:
        difference = rows[label]["Test accuracy"] - rows[_EXACT]["Test accuracy"]
        rows[label]["Points above exact"] = 100 * difference
    return {"accuracy": rows}


SECTION = Section(measure, {"accuracy": "Method"}, (_GRAPH,))
