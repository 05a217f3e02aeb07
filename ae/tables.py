"""The tables, in the layout of the GraNNDis artifact."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from tabulate import tabulate

from ae.collect import Group
from ae.columns import ACCURACY, TRAFFIC, WARM_UP_EPOCHS, Column
from ae.experiments import Experiment
from launcher.cluster import format_rate
from runners.datasets.names import is_synthetic, title

_NO_RESULT = "n/a"


def render(experiment: Experiment, groups: Sequence[Group]) -> str:
    if experiment.layout == "accuracy":
        return _accuracy(experiment, groups)
    return "\n".join(_per_dataset(experiment, group) for group in groups)


def _series(group: Group, column: Column) -> pd.Series:
    """Each row's figure, as the mean over its trials; NaN if any of them lacks it."""
    baselines = {run.spec.get("seed"): run for run in next(iter(group.rows.values())).records}
    figures = {
        label: [column.figure(run, baselines.get(run.spec.get("seed"))) for run in row.records]
        for label, row in group.rows.items()
    }
    means = {
        label: pd.Series(own, dtype=float).mean(skipna=False) for label, own in figures.items()
    }
    return pd.Series(means, dtype=float).map(lambda value: _number(value, column.decimals))


def _per_dataset(experiment: Experiment, group: Group) -> str:
    frame = pd.DataFrame({column.heading: _series(group, column) for column in experiment.columns})
    num_epochs = max((len(record.loss) for record in group.records()), default=0)
    epochs = f"epochs {WARM_UP_EPOCHS + 1 if num_epochs > WARM_UP_EPOCHS else 1} to {num_epochs}"
    if experiment.layout == "throughput":
        traffic = ", ".join(f"{label} {size}" for label, size in _series(group, TRAFFIC).items())
        notes = [
            f"Unit: seconds per 1,000 epochs, from the mean of {epochs}. "
            "Comm includes gradient sync.",
            f"Traffic between servers (MB per epoch): {traffic}",
        ]
    else:
        meanings = [column.meaning for column in experiment.columns if column.meaning]
        notes = [f"Unit: per epoch, from the mean of {epochs}.", " ".join(meanings)]
    return _lines(
        f"{experiment.title} for {title(group.dataset)}",
        _table(frame),
        *notes,
        _cluster(group),
        _data(group),
        *_problems(group),
    )


def _accuracy(experiment: Experiment, groups: Sequence[Group]) -> str:
    columns = [_series(group, ACCURACY).rename(title(group.dataset)) for group in groups]
    clusters = [_cluster(group) for group in groups]
    if len(set(clusters)) > 1:
        clusters = [f"{title(g.dataset)}: {text}" for g, text in zip(groups, clusters, strict=True)]
    return _lines(
        experiment.title,
        _table(pd.concat(columns, axis=1)),
        "Unit: test accuracy, as a fraction, at the best validation epoch.",
        *dict.fromkeys(clusters),
        *(_data(group) for group in groups),
        *(problem for group in groups for problem in _problems(group)),
    )


def _table(frame: pd.DataFrame) -> str:
    rows = [[label, *row] for label, row in frame.iterrows()]
    return str(tabulate(rows, headers=["Method", *frame.columns], tablefmt="pretty"))


def _number(value: Any, decimals: int) -> str:
    return _NO_RESULT if pd.isna(value) else f"{value:.{decimals}f}"


def _grid(workers: Sequence[int]) -> str:
    counts = str(workers[0]) if len(set(workers)) == 1 else f"({' + '.join(map(str, workers))})"
    return f"{len(workers)} x {counts}"


def _cluster(group: Group) -> str:
    conditions = group.conditions
    records, rate = group.records(), conditions["link_bits_per_second"]
    used = {tuple(run.environment["workers"]) for run in records if "workers" in run.environment}
    grids = ", ".join(map(_grid, sorted(used) or [conditions["workers"]]))
    devices = sorted({name for record in records for name in record.environment.get("devices", [])})
    shape = f"{grids} (servers x workers)" + "".join(f", {d}" for d in devices)
    if conditions["cluster"] == "ssh":
        return f"Cluster: {', '.join(conditions['hosts'])}; {shape}. Link: the hosts' own network."
    if conditions["cluster"] == "loopback":
        link = "plain loopback, unshaped (network namespaces were not available)"
    else:
        link = f"emulated, {format_rate(rate) if rate else 'unshaped'}"
    return f"Cluster: sandbox on one machine; {shape}. Link: {link}."


def _data(group: Group) -> str:
    facts = ["synthetic stand-in, not the real graph"] if is_synthetic(group.dataset) else []
    for record in group.records()[:1]:
        size, mode = record.dataset, "inductive" if record.spec.get("inductive") else "transductive"
        facts.append(
            f"{size.get('num_vertices', 0):,} vertices, {size.get('num_edges', 0):,} edges"
        )
        facts.append(f"{mode}, {len(record.loss)} epochs")
    num_trials = max(len(row.records) for row in group.rows.values())
    facts += [f"mean of {num_trials} trials"] if num_trials > 1 else []
    return f"Data: {title(group.dataset)}; " + "; ".join([*facts, f"sweep {group.sweep}."])


def _problems(group: Group) -> list[str]:
    return [
        f"No result for {label} on {title(group.dataset)}: {problem}"
        for label, row in group.rows.items()
        for problem in dict.fromkeys(row.problems)
    ]


def _lines(*lines: str) -> str:
    return "\n".join(lines) + "\n"
