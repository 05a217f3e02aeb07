"""`halograph export`."""

from pathlib import Path
from pkgutil import resolve_name

import click

from runners.datasets.named.names import with_data_anchored
from runners.formats.trained_run import TrainedRun


@click.command()
@click.argument("run", type=Path)
@click.option("--out", type=Path, metavar="DIR", required=True, help="A new or empty folder.")
@click.option("--dataset", help="Where the run's graph is now, if it is needed and has moved.")
def export(run: Path, out: Path, dataset: str | None) -> int:
    """Write the model in the folder RUN as files that need only torch and PyG."""
    trained = TrainedRun.at(run)
    place = with_data_anchored({"dataset": dataset} if dataset else {}, Path.cwd())
    resolve_name("runners.serving.exporting:export")(trained, out, place)  # It imports torch.
    click.echo(f"Exported: {out / 'model.py'} says how to use it.")
    return 0
