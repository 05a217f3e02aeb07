"""`halograph predict`."""

from pathlib import Path
from typing import Any

import click

from ae.hosts.config import Config
from halograph.actions import single_runs
from halograph.commands import options
from runners.settings.flags import setting_flag


@click.command()
@click.argument("run", type=Path)
@options.cluster_flags(finds_config=False)
@options.device_flags
@click.option("--dataset", help="A name, file or folder [default: the run's own].")
@options.file_flags
@setting_flag("dataset_path", metavar="DIR")
@options.column_flags(default="the run's")
@setting_flag("sides", shown_default="the run's")
@setting_flag("threads")
@setting_flag("device_memory")
@setting_flag("offload")
@setting_flag("scratch")
@click.option("--embeddings", is_flag=True, help="Also write the last layer's input, per vertex.")
@click.option(
    "--pairs", type=Path, metavar="FILE", help="Links: score the pairs of ids in a table."
)
@click.option("--top-k", type=int, help="Links: give each vertex this many best new neighbours.")
@click.option(
    "--users", type=Path, metavar="FILE", help="With --top-k: only for the ids in a file."
)
@click.option("--out", type=Path, metavar="DIR", help="Results [default: Logs/predict-ID].")
def predict(
    *,
    run: Path,
    config: Config,
    out: Path | None,
    embeddings: bool,
    pairs: Path | None,
    top_k: int | None,
    users: Path | None,
    **reading: Any,
) -> int:
    """Apply the model in the folder RUN to its own graph or to a new one."""
    settings = {name: value for name, value in reading.items() if value is not None}
    outcome = single_runs.predict(config, run, settings, out, embeddings, pairs, top_k, users)
    if outcome.error is None:
        click.echo(f"Results: {outcome.folder}")
    return int(outcome.error is not None)
