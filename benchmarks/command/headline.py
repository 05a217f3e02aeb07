"""The README's figures and its plot. Their words must be true whatever the trials measured."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import numpy as np
from matplotlib.figure import Figure

from benchmarks.command.figures import number, spread
from benchmarks.section import Rows
from benchmarks.sections.granndis import METHODS, RATES

Trials = Mapping[str, Sequence[Rows]]
"""Each table's trials."""

_PAGE = "docs/measurements.md"
_STYLES = (("#0072B2", "s"), ("#E69F00", "D"), ("#009E73", "^"), ("#D55E00", "v"))


def bullets(trials: Trials) -> str:
    def times(name: str, row: str, column: str) -> str:
        return spread([rows[row][column] for rows in trials[name]], digits=2, unit="×")

    def span(name: str, columns: Sequence[str], only_row: str | None = None) -> str:
        """Return the lowest and the highest median among the cells."""
        medians = [
            median(rows[label][column] for rows in trials[name])
            for label, cells in trials[name][0].items()
            for column in columns
            if column in cells and only_row in (None, label)
        ]
        return f"{number(min(medians), 2)} to {number(max(medians), 2)}×"

    offloaded = "`--offload disk`"
    lines = [
        "On emulated 100 Mbit/s links, exact training reaches DistDGL's accuracy "
        f"[{times('distdgl', '`auto`, exact', 'Speedup')} as fast]({_PAGE}#beside-distdgl), "
        "on one real graph.",
        f"On those links, GraNNDis's methods are [{span('granndis', METHODS[:3])} as fast]"
        f"({_PAGE}#granndis) per epoch as plain full-batch training, on two real graphs. "
        f"At 10 Gbit/s they are {span('links', METHODS[:3], '10 Gbit/s')} as fast.",
        "For a 16-layer model, the exact method `min-cover` sends "
        f"[{times('traffic', '`min-cover`', 'Times fewer')} fewer bytes]({_PAGE}#traffic) "
        "than full-batch training.",
        f"One CPU worker is [{span('one-worker', ['Speedup over DGL'])} as fast as DGL, and "
        f"{span('one-worker', ['Speedup over PyG'])} as fast as PyG]({_PAGE}#one-worker), "
        "depending on the model and the graph.",
        "Offloading a synthetic graph to disk takes "
        f"[{times('memory', offloaded, 'Times less')} less memory]({_PAGE}#memory-and-growth), "
        f"and {times('memory', offloaded, 'Times longer')} the time per epoch.",
    ]
    return "\n".join(f"- {line}" for line in lines)


def plot_links(trials: Sequence[Rows], path: Path) -> None:
    """Plot each method's median speedup against the link's rate, with the range as a bar."""
    figure = Figure(figsize=(7.5, 4), dpi=150, layout="constrained")
    axes, rates = figure.subplots(), list(RATES.values())
    axes.axhline(1, color="black", linewidth=1, label="Opt_FB (full batch)")
    for method, (colour, marker) in zip(METHODS, _STYLES, strict=True):
        speedups = [[rows[rate][method] for rate in RATES] for rows in trials]
        low, middle, high = np.percentile(speedups, [0, 50, 100], axis=0)
        bars = middle - low, high - middle
        axes.errorbar(rates, middle, bars, color=colour, marker=marker, capsize=3, label=method)
    axes.set(xscale="log", xlabel="Link rate (emulated)", ylabel="Speedup over Opt_FB (×)")
    axes.set_title(f"amazon-computers, 2 × 2 CPU workers: median and range of {len(trials)} trials")
    axes.set_xticks(rates, list(RATES))
    axes.set_ylim(bottom=0)
    axes.minorticks_off()
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)
