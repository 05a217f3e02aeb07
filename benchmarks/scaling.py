"""Measure how time and memory grow with the graph, and how memory falls with more workers."""

from statistics import median
from typing import Any

import click

from benchmarks.common import show, train

_TINY = "synthetic-arxiv:0.002"
_TENFOLD = (("synthetic-arxiv", 0.3), ("synthetic-products", 0.02))
_SHARED = ("synthetic-arxiv", "synthetic-products:0.1")
_LAYOUTS = ("--servers 1 --workers 4", "--servers 2 --workers 2", "--servers 4 --workers 1")


@click.group(help=__doc__, invoke_without_command=True)
@click.pass_context
def main(context: click.Context) -> None:
    if context.invoked_subcommand is None:
        context.invoke(edges)
        context.invoke(workers)


def _run(dataset: str, flags: str, num_epochs: int) -> dict[str, Any]:
    return train(f"--dataset {dataset} --threads 1 --no-eval --n-epochs {num_epochs} {flags}", ".")


def _peak(record: dict[str, Any]) -> float:
    """Return the highest peak memory of any worker, in MB."""
    return float(max(record["peak_memory_bytes"]) / 1e6)


@main.command()
@click.option("--method", default="full-batch", show_default=True)
def edges(method: str) -> None:
    """Compare one worker's time and memory on a graph and on one with ten times the edges."""
    rows, flags = [], f"--method {method}"
    interpreter = _peak(_run(_TINY, flags, 2))
    for name, scale in _TENFOLD:
        records = [_run(f"{name}:{size:g}", flags, 6) for size in (scale, 10 * scale)]
        columns = [
            [record["dataset"]["num_edges"] / 1e6 for record in records],
            [median(record["epoch_seconds"][1:]) for record in records],
            [_peak(record) for record in records],
            [_peak(record) - interpreter for record in records],
        ]
        rows.append([f"{name}:{scale:g}", *(_growth(*pair) for pair in columns)])
    headers = ["Edges (millions)", "Epoch (s)", "Peak (MB)", "Beyond the interpreter (MB)"]
    show(["Smaller graph", *headers], rows)


def _growth(small: float, large: float) -> str:
    digits = 0 if small > 20 else 2
    return f"{small:.{digits}f} → {large:.{digits}f} ({large / small:.1f}×)"


@main.command()
@click.option("--dataset", "datasets", multiple=True, default=_SHARED, show_default=True)
def workers(datasets: tuple[str, ...]) -> None:
    """Compare the peak memory of four min-cover workers with that of one.

    The interpreter's own memory, taken as the peak on a tiny graph, is subtracted.
    """
    settings = ["", *_LAYOUTS, *(f"{layout} --flexible-hop 0" for layout in _LAYOUTS[1:])]
    rows, alone = [], {}
    for setting in settings:
        flags = f"--method min-cover {setting}"
        interpreter, cells = _peak(_run(_TINY, flags, 2)), []
        for dataset in datasets:
            need = _peak(_run(dataset, flags, 3)) - interpreter
            cells.append(f"{need:.0f} ({need / alone.setdefault(dataset, need):.0%})")
        rows.append([f"`{setting}`" if setting else "one worker", f"{interpreter:.0f}", *cells])
    show(["Workers", "Interpreter (MB)", *(f"{name} (MB)" for name in datasets)], rows)


if __name__ == "__main__":
    main()
