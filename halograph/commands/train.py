"""`halograph train`."""

from pathlib import Path
from typing import Any

import click

from ae.config import Config
from ae.execution import Task
from ae.registry import new_id
from ae.staging import Stager
from halograph.commands import options
from halograph.commands.starting import start
from runners.checkpoint_file import read_checkpoint, run_identity
from runners.datasets.names import title
from runners.errors import UserError
from runners.flags import spec_flags
from runners.records import RunFiles
from runners.run_folder import refuse_results


@click.command()
@options.cluster_flags(finds_config=False)
@spec_flags
@click.option("--out", type=Path, metavar="DIR", help="Results [default: Logs/train-ID].")
@click.option("--resume", is_flag=True, help="Continue from the newest checkpoint in --out.")
@options.retries_flag
@options.detach_flag
def train(
    *, config: Config, out: Path | None, resume: bool, retries: int, detach: bool, **settings: Any
) -> int:
    """Train one model."""
    spec, run_id = options.chosen_spec(config, settings), new_id()
    if all(counts := [host.workers or 0 for host in config.cluster.hosts]):
        spec.fitted(counts)  # Where the shape is known already, a misfit needs no login.
    if resume and out is None:
        raise UserError("--resume needs --out, the folder of the run to continue.")
    files = RunFiles((out or Path("Logs", f"train-{run_id}")).absolute())
    if not resume:
        refuse_results(files)
    with start(run_id, "train", config, files.folder) as started:
        workers = started.site.session.workers
        spec = spec.fitted(workers)
        staged = Stager(started.site, started.display).stage(spec, workers)
        identity = run_identity(spec, staged.data[0], workers)
        for checkpoint in files.saved_checkpoints():  # Another run's is refused before any change.
            read_checkpoint(checkpoint, identity)
        name = f"{spec.method} on {title(spec.dataset)}"
        task = Task(
            title=name, spec=spec, staged=staged, out=files.folder, resume=resume, retries=retries
        )
        if started.carry_out([task], 0, detach):
            return 1
    click.echo(f"Results: {files.folder}")
    return 0
