"""`halograph train`."""

from pathlib import Path
from typing import Any

import click

from ae.hosts.config import Config
from halograph.actions import single_runs
from halograph.actions.chosen_settings import chosen_spec
from halograph.commands import options
from runners.settings.flags import TrainingCommand, spec_flags


@click.command(cls=TrainingCommand)
@options.cluster_flags(finds_config=False)
@spec_flags
@options.output_flag(
    "--out", type=Path, metavar="DIR", help="The folder for the results.  [default: Logs/train-ID]"
)
@options.output_flag("--resume", is_flag=True, help="Continue from the newest checkpoint in --out.")
@options.retries_flag
@options.detach_flag
def train(
    *, config: Config, out: Path | None, resume: bool, retries: int, detach: bool, **settings: Any
) -> int:
    """Train one model.

    \b
    For example:
      halograph train --dataset cora
      halograph train --nodes nodes.csv --edges edges.csv --servers 2 --workers 2
    """
    spec = chosen_spec(config, settings)
    outcome = single_runs.train(config, spec, out, resume=resume, retries=retries, detach=detach)
    if outcome.error is None:
        click.echo(f"Results: {outcome.folder}")
    return int(outcome.error is not None)
