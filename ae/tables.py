"""The tables, in the layout of the GraNNDis artifact."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import pandas as pd
from tabulate import tabulate

from ae.collect import Group, Row
from ae.experiments import Experiment
from launcher.cluster import format_rate
from runners.datasets.names import is_synthetic, title
from runners.records import RunRecord

WARM_UP_EPOCHS = 5

_NO_RESULT = "n/a"


def render(experiment: Experiment, groups: Sequence[Group]) -> str:
    if experiment.table == "accuracy":
        return _accuracy(experiment, groups)
    return "\n".join(_throughput(experiment, group) for group in groups)


def steady(values: Sequence[float]) -> float | None:
    """The mean per epoch after the warm-up; of all epochs if there are no others."""
    return fmean(values[WARM_UP_EPOCHS:] or values) if values else None


def _over_trials(row: Row, figure: Callable[[RunRecord], float | None]) -> float:
    values = [value for value in map(figure, row.records) if value is not None]
    return fmean(values) if values else float("nan")


def _per_epoch(group: Group, key: str) -> pd.Series:
    means = {
        label: _over_trials(row, lambda record: steady(getattr(record, key)))
        for label, row in group.rows.items()
    }
    return pd.Series(means, dtype=float)


def _throughput(experiment: Experiment, group: Group) -> str:
    total = 1000 * _per_epoch(group, "epoch_seconds")
    frame = pd.DataFrame(
        {
            "Total Time (sec)": total,
            "Comm Time (sec)": 1000 * _per_epoch(group, "comm_seconds"),
            "Speedup": total.iloc[0] / total,
        }
    )
    traffic = _per_epoch(group, "inter_server_bytes") / 1e6
    num_epochs = max((len(record.loss) for record in group.records()), default=0)
    first = WARM_UP_EPOCHS + 1 if num_epochs > WARM_UP_EPOCHS else 1
    return _lines(
        f"{experiment.title} for {title(group.dataset)}",
        _table(frame, 2),
        f"Unit: seconds per 1,000 epochs, from the mean of epochs {first} to {num_epochs}. "
        "Comm includes gradient sync.",
        "Traffic between servers (MB per epoch): "
        + ", ".join(f"{label} {_number(size, 2)}" for label, size in traffic.items()),
        _cluster(group),
        _data(group),
        *_problems(group),
    )


def _accuracy(experiment: Experiment, groups: Sequence[Group]) -> str:
    columns = [
        pd.Series(
            {
                label: _over_trials(row, lambda record: record.test_accuracy)
                for label, row in group.rows.items()
            },
            name=title(group.dataset),
        )
        for group in groups
    ]
    clusters = [_cluster(group) for group in groups]
    if len(set(clusters)) > 1:
        clusters = [f"{title(g.dataset)}: {text}" for g, text in zip(groups, clusters, strict=True)]
    return _lines(
        experiment.title,
        _table(pd.concat(columns, axis=1), 4),
        "Unit: test accuracy, as a fraction, at the best validation epoch.",
        *dict.fromkeys(clusters),
        *(_data(group) for group in groups),
        *(problem for group in groups for problem in _problems(group)),
    )


def _table(frame: pd.DataFrame, decimals: int) -> str:
    rows = [[label, *(_number(x, decimals) for x in row)] for label, row in frame.iterrows()]
    return str(tabulate(rows, headers=["Method", *frame.columns], tablefmt="pretty"))


def _number(value: Any, decimals: int) -> str:
    return _NO_RESULT if pd.isna(value) else f"{value:.{decimals}f}"


def _cluster(group: Group) -> str:
    conditions = group.conditions
    workers, rate = conditions["workers"], conditions["link_bits_per_second"]
    counts = str(workers[0]) if len(set(workers)) == 1 else f"({' + '.join(map(str, workers))})"
    records = group.records()
    devices = sorted({name for record in records for name in record.environment.get("devices", [])})
    shape = f"{len(workers)} x {counts} (servers x workers)" + "".join(f", {d}" for d in devices)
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
