"""Chooses a report's plots, and has `charts` draw them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from ae.comparison.collect import Group, Row
from ae.experiments.columns import ACCURACY, EPOCH, SPEEDUP
from ae.reporting.forks import map_in_forks
from ae.results.manifest import safe_name
from ae.results.run import RunSummary
from ae.tables import notes
from runners.datasets.named.names import is_synthetic, title
from runners.settings.metrics import METRICS

_MOST_ROWS = 25
_MOST_CURVES = 14
_PLOTS_PER_PROCESS = 6


@dataclass
class Plot:
    group: Group
    chart: str
    """The name of the function in `ae.reporting.charts` that draws it."""
    name: str
    subject: str
    caption: str
    rows: Sequence[Row]
    most_rows: int = _MOST_ROWS
    options: dict[str, Any] = field(default_factory=dict)
    png: bytes = b""
    pdf: bytes = b""

    @property
    def title(self) -> str:
        dataset = self.group.dataset
        synthetic = " (synthetic)" if is_synthetic(dataset) else ""
        return f"{self.subject}: {self.group.experiment.name}, {title(dataset)}{synthetic}"


def draw_plots(groups: Sequence[Group], limit: int) -> tuple[dict[str, Plot], int]:
    """Draw up to `limit` plots. Return them by file stem, with the number that were left out.

    Every table gets one plot before any gets two.
    """
    candidates = [
        (position, plot)
        for group in groups
        for position, plot in enumerate(plot for plot in _candidates(group) if plot.rows)
    ]
    chosen: dict[str, Plot] = {}
    for _, plot in sorted(candidates, key=lambda pair: pair[0])[:limit]:
        parts = (plot.group.experiment.name, title(plot.group.dataset), plot.name)
        stem = "-".join(map(safe_name, parts))
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        chosen[next(name for name in names if name not in chosen)] = plot
    drawn = map_in_forks(_draw, list(chosen.values()), _PLOTS_PER_PROCESS)
    for plot, files in zip(chosen.values(), drawn, strict=True):
        plot.png, plot.pdf = files
    return chosen, len(candidates) - len(chosen)


def _draw(plot: Plot) -> tuple[bytes, bytes]:
    from ae.reporting import canvas, charts  # matplotlib is slow to import.

    rows = plot.rows[: plot.most_rows]
    remarks = [notes.cluster(plot.group), *notes.approximations(rows)]
    if disturbed := [row.label for row in rows if row.is_disturbed]:
        remarks.insert(0, f"Disturbed, so times are not reliable: {notes.listed(disturbed, '; ')}.")
    if len(rows) < len(plot.rows):
        remarks.insert(0, f"The first {len(rows)} of {len(plot.rows)} rows.")
    with canvas.styled():
        new = partial(canvas.Canvas, plot.title, " ".join(remarks))
        page: canvas.Canvas = getattr(charts, plot.chart)(new, rows, **plot.options)
        return page.save()


def _candidates(group: Group) -> Iterator[Plot]:
    """Yield the group's possible plots, the most informative first. Some may have no rows."""

    def having(test: Callable[[RunSummary], Any]) -> list[Row]:
        return [row for row in group.rows if row.runs and all(map(test, row.runs.values()))]

    yield from _along_axes(group)
    score = group.column(ACCURACY)
    accuracy = Plot(
        group,
        "accuracy",
        group.headline,
        f"{score.heading} against time",
        "Evaluation is not counted in the time. With several trials, a band is the deviation.",
        having(lambda run: run.curve and run.headline == group.headline),
        _MOST_CURVES,
        {"unit": f"Validation {_unit(group)}"},
    )
    time = Plot(
        group,
        "epoch_time",
        "epoch-time",
        "Where an epoch's time goes",
        "Comm is the workers' mean wait for peers outside gradient sync; compute is the rest.",
        having(lambda run: "epoch_seconds" in run.figures),
    )
    if group.experiment.layout == "accuracy":  # Its methods are in the throughput table too.
        yield from (accuracy, time)
        return
    yield from (time, accuracy)
    yield Plot(
        group,
        "traffic",
        "traffic",
        "Traffic between workers",
        "In the first trial's last epoch. White lines part the servers; grey is no traffic.",
        having(lambda run: any(map(any, run.pair_bytes))),
    )
    yield Plot(
        group,
        "workers",
        "workers",
        "Memory and balance per worker",
        "In the first trial. An even load is 1.",
        having(lambda run: run.memory_bytes),
    )


def _unit(group: Group) -> str:
    return "accuracy (fraction)" if group.headline == "accuracy" else METRICS[group.headline].title


def _along_axes(group: Group) -> Iterator[Plot]:
    score = group.column(ACCURACY)
    figures = (
        (SPEEDUP, "speedup", "Speedup", f"Speedup over {group.rows[0].series} (×)"),
        (EPOCH, "time", "Epoch time", "Time per epoch (ms)"),
        (score, group.headline, score.heading, f"Test {_unit(group)}"),
    )
    for axis in group.rows[0].point:
        rows = [row for row in group.rows if axis in row.point]
        if all(row.point[axis] == rows[0].point[axis] for row in rows):
            continue
        for column, name, words, unit in figures:
            compared = (row for row in rows if row.baseline is not row or column is not SPEEDUP)
            if any(row.sample(column).values for row in compared):
                yield Plot(
                    group=group,
                    chart="against",
                    name=f"{name}-against-{axis}",
                    subject=f"{words} against {'link rate' if axis == 'link' else axis}",
                    caption="With several trials, a bar is the standard deviation.",
                    rows=rows,
                    most_rows=len(rows),
                    options={"axis": axis, "column": column, "unit": unit},
                )
