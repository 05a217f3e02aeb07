"""One function per kind of plot, which draws a table's rows on a new canvas."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ae.comparison.collect import Row
from ae.experiments import columns
from ae.experiments.columns import ReportColumn
from ae.experiments.grids import describe_value
from ae.reporting import canvas
from ae.reporting.canvas import WIDTH, Canvas, label_inches, line_style, short
from ae.results.run import RunSummary
from ae.tables.cells import value_of

NewCanvas = Callable[[float], Canvas]
"""Makes a canvas of the given height in inches."""

_PARTS = {
    "compute": ("Compute", canvas.GREY),
    "inside": ("Comm inside servers", canvas.SKY),
    "between": ("Comm between servers", canvas.RED),
    "comm": ("Comm", canvas.RED),
    "sync": ("Gradient sync", canvas.INK),
    "whole": ("Not split", canvas.GREEN),
}
_AXIS_TITLES = {
    "link": "Link rate (emulated)",
    "servers": "Servers",
    "workers": "Workers per server",
}
_MOST_LINES = 14
_PLAIN = FuncFormatter(lambda value, _: f"{value:g}")


def _first(row: Row) -> RunSummary:
    assert row.first is not None
    return row.first


def _bars(axes: Axes, bars: Sequence[Sequence[float]], height: Any, colour: Any) -> PolyCollection:
    """Draw bars given as (y, left, right), in one collection: patches are far slower."""
    halves = np.broadcast_to(height, len(bars)) / 2
    corners = [
        [(left, y - half), (right, y - half), (right, y + half), (left, y + half)]
        for (y, left, right), half in zip(bars, halves, strict=True)
    ]
    collection = PolyCollection(corners, facecolors=colour, linewidths=0)
    axes.add_collection(collection)
    return collection


def _label_bar_axes(axes: Axes, labels: Sequence[str], most: float, unit: str) -> None:
    axes.set_yticks(range(len(labels)), list(map(short, labels)))
    axes.set(xlim=(0, most or 1), xlabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def epoch_time(new: NewCanvas, rows: Sequence[Row]) -> Canvas:
    labels = [row.marked_label for row in rows]
    height = 0.1 + 0.32 * len(rows)
    page = new(height + 0.8)
    left = label_inches(labels)
    axes = page.axes(left, 0.5, WIDTH - left - 0.25, height)
    trials = [list(map(columns.epoch_parts, row.runs.values())) for row in rows]
    starts = np.zeros(len(rows))
    handles = {}
    for part, (name, colour) in _PARTS.items():
        if any(part in parts for of_row in trials for parts in of_row):
            ends = starts + [fmean(parts.get(part, 0) for parts in of_row) for of_row in trials]
            bars = list(zip(range(len(rows)), starts, ends, strict=True))
            handles[name] = _bars(axes, bars, 0.66, colour)
            starts = ends
    totals = [row.sample(columns.EPOCH) for row in rows]
    reaches = [(total.mean or 0) + (total.spread or 0) for total in totals]
    for y, (total, reach) in enumerate(zip(totals, reaches, strict=True)):
        if total.spread:
            axes.plot([reach - 2 * total.spread, reach], [y, y], "|-", color=canvas.ORANGE, lw=1.2)
        axes.text(reach, y, f"  {total.text(1)}", va="center", size=8)
    _label_bar_axes(axes, labels, 1.2 * max(reaches), "Time per epoch (ms)")
    axes.set_ylim(len(rows) - 0.5, -0.5)
    page.figure.legend(
        list(handles.values()),
        list(handles),
        loc="lower left",
        bbox_to_anchor=page.at(0.05, height + 0.5),
        ncols=5,
        fontsize=8,
        columnspacing=1.2,
        handlelength=1.2,
    )
    return page


def _line_canvas(new: NewCanvas, labels: Sequence[str]) -> tuple[Canvas, Axes]:
    page = new(3.5)
    axes = page.axes(0.75, 0.5, WIDTH - 1.45 - label_inches(labels), 2.95)
    axes.grid()
    return page, axes


def _from_zero(axes: Axes) -> tuple[float, float]:
    """Return limits for the y axis that include 0. Only R² can be below it."""
    return min(1.08 * axes.dataLim.y0, 0), max(1.08 * axes.dataLim.y1, 0) or 1


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    axes.legend(handles, list(map(short, labels)), loc="upper left", bbox_to_anchor=(1.01, 1))


def accuracy(new: NewCanvas, rows: Sequence[Row], unit: str) -> Canvas:
    """Plot the validation score against time. A method has one colour in all sections."""
    labels = [row.marked_label for row in rows]
    handles = []
    page, axes = _line_canvas(new, labels)
    series = list(dict.fromkeys(row.series for row in rows))
    sections = list(dict.fromkeys(row.section for row in rows))
    for row in rows:
        length = min(len(run.curve) for run in row.runs.values())
        curves = np.array([run.curve[:length] for run in row.runs.values()]).reshape(-1, length, 2)
        look = line_style(series.index(row.series), sections.index(row.section))
        seconds, accuracies = curves.mean(axis=0).T
        handles += axes.plot(seconds, accuracies, markevery=max(length // 10, 1), **look)
        if len(curves) > 1:
            spread = curves[:, :, 1].std(axis=0, ddof=1)
            low, high = accuracies - spread, accuracies + spread
            axes.fill_between(seconds, low, high, color=look["color"], alpha=0.15, lw=0)
    axes.set(xlabel="Training time (s)", ylabel=unit)
    axes.set(xlim=(0, 1.05 * axes.dataLim.x1 or 1), ylim=_from_zero(axes))
    _legend(axes, handles, labels)
    return page


def against(
    new: NewCanvas, rows: Sequence[Row], axis: str, column: ReportColumn, unit: str
) -> Canvas:
    """Plot `column` along a grid's `axis`, with a line per method and value of the other axes."""
    values = {describe_value(axis, row.point[axis]): row.point[axis] for row in rows}
    is_numeric = all(type(value) in (int, float) and value > 0 for value in values.values())
    places = values if is_numeric else {name: index for index, name in enumerate(values)}
    lines, disturbed = defaultdict(list), defaultdict(list)
    for row in rows:
        others = [describe_value(*pair) for pair in row.point.items() if pair[0] != axis]
        name = ", ".join([*others, row.series]) + row.approximate_mark
        sample = row.sample(column)
        place = places[describe_value(axis, row.point[axis])]
        lines[name].append((place, sample.mean or np.nan, sample.spread or 0))
        if sample.values and (row.is_disturbed or value_of(row, column).is_disturbed):
            disturbed[name].append((place, sample.mean))
    names = list(lines)[:_MOST_LINES]
    handles = []
    page, axes = _line_canvas(new, names)
    for index, name in enumerate(names):
        x, y, spread = zip(*sorted(lines[name]), strict=True)
        bars = axes.errorbar(x, y, spread if any(spread) else None, capsize=2, **line_style(index))
        handles.append(bars.lines[0])
    labels = list(names)
    if ringed := [point for name in names for point in disturbed[name]]:
        ring: dict[str, Any] = {
            "marker": "o",
            "ms": 11,
            "mfc": "none",
            "color": canvas.RED,
            "ls": "",
        }
        handles += axes.plot(*zip(*ringed, strict=True), **ring)
        labels.append("disturbed")
    if is_numeric and max(places.values()) >= 4 * min(places.values()):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = sorted(places, key=places.__getitem__)[:: ceil(len(places) / 7)]
    words = [
        tick.partition("=")[2] or (tick if axis == "link" else tick.split()[0]) for tick in ticks
    ]
    axes.set_xticks([places[tick] for tick in ticks], list(map(short, words)))
    axes.set(xlabel=_AXIS_TITLES.get(axis, axis), ylabel=short(unit))
    axes.set_ylim(*_from_zero(axes))
    _legend(axes, handles, labels)
    if len(lines) > len(names):
        page.text(WIDTH - 0.1, 0.1, f"{len(names)} of {len(lines)} lines", ha="right")
    return page


def traffic(new: NewCanvas, rows: Sequence[Row]) -> Canvas:
    """Draw each row's traffic matrix on one colour scale, and for speed in one `Axes`."""
    matrices = [np.array(_first(row).pair_bytes) / 1e6 for row in rows]
    sent = np.concatenate([matrix[matrix > 0] for matrix in matrices])
    norm = LogNorm(max(sent.min(), sent.max() / 1000) / 1.5, sent.max() * 1.5, clip=True)
    in_section = sum(row.section == rows[0].section for row in rows)
    per_line = in_section if 3 <= in_section <= 5 else min(len(rows), 4)
    side = 1.0
    across = 6.4 / max(per_line, 3)
    down = 1.6
    height = down * ceil(len(rows) / per_line)
    page = new(height + 0.25)
    axes = page.axes(0.3, 0.25, 6.4, height)
    axes.set(xlim=(0, 6.4), ylim=(height, 0))
    axes.set_axis_off()
    for index, (row, matrix) in enumerate(zip(rows, matrices, strict=True)):
        x, y = across * (index % per_line) + (across - side) / 2, down * (index // per_line) + 0.35
        edges = np.linspace(0, side, len(matrix) + 1)
        colours = colormaps["viridis_r"].with_extremes(bad="#F2F2F2")
        cells = np.ma.masked_equal(matrix, 0)
        mesh = axes.pcolormesh(x + edges, y + edges, cells, cmap=colours, norm=norm)
        name = textwrap.fill(
            short(row.marked_label), int(across * 15), max_lines=2, placeholder="…"
        )
        axes.text(x + side / 2, y - 0.06, name, ha="center", size=8, linespacing=1)
        firsts = [
            rank for rank in accumulate(_first(row).environment.workers) if rank < len(matrix)
        ]
        axes.vlines(x + edges[firsts], y, y + side, color="white", lw=2)
        axes.hlines(y + edges[firsts], x, x + side, color="white", lw=2)
        for rank in sorted({0, len(matrix) - 1}):
            middle = side * (rank + 0.5) / len(matrix)
            axes.text(x + middle, y + side + 0.04, str(rank), ha="center", va="top", size=7)
            axes.text(x - 0.04, y + middle, str(rank), ha="right", va="center", size=7)
    page.text(0.3 + across * per_line / 2, 0.1, "To worker (rank)", ha="center")
    page.text(0.1, height / 2 + 0.2, "From worker (rank)", rotation=90, va="center")
    tall = min(height - 0.3, 2.4)
    bar = page.figure.colorbar(mesh, page.axes(6.75, 0.35 + (height - 0.3 - tall) / 2, 0.12, tall))
    steps = [1.0] if sent.max() > 30 * sent.min() else [1.0, 2.0, 5.0]
    bar.ax.yaxis.set(major_locator=LogLocator(subs=steps), major_formatter=_PLAIN)
    bar.minorticks_off()
    bar.set_label("MB per epoch")
    return page


def workers(new: NewCanvas, rows: Sequence[Row]) -> Canvas:
    labels = [row.marked_label for row in rows]
    height = 0.1 + 0.36 * len(rows)
    page = new(height + 0.75)
    left = label_inches(labels)
    width = (WIDTH - left - 0.55) / 2
    runs = list(map(_first, rows))
    memory = [[size / 1e6 for size in run.memory_bytes] for run in runs]
    loads = [[load / fmean(run.loads) for load in run.loads if any(run.loads)] for run in runs]
    units = " or ".join(dict.fromkeys(run.load_unit for run in runs if run.load_unit))
    panels = {"Peak memory (MB)": memory, f"Balance: {units or 'load'} held (× the mean)": loads}
    for index, (unit, values) in enumerate(panels.items()):
        axes = page.axes(left + index * (width + 0.3), 0.5, width, height)
        bars, heights, colours = [], [], []
        for y, (run, per_worker) in enumerate(zip(runs, values, strict=True)):
            bounds = list(accumulate(run.environment.workers))
            for rank, value in enumerate(per_worker):
                bars.append((y - 0.4 + 0.8 * (rank + 0.5) / len(per_worker), 0, value))
                heights.append(0.68 / len(per_worker))
                server = sum(rank >= bound for bound in bounds)
                colours.append(canvas.ORANGE if server % 2 else canvas.BLUE)
        if bars:
            _bars(axes, bars, heights, colours)
        most = max((bar[2] for bar in bars), default=0)
        _label_bar_axes(axes, [] if index else labels, 1.08 * most, unit)
        axes.set_ylim(len(rows) - 0.5, -0.5)
    key = "One bar per worker, rank 0 on top. The colour changes with the server."
    page.text(left, height + 0.58, key, size=8)
    axes.axvline(1, color=canvas.INK, lw=0.8, ls="--")
    return page
