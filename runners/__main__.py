"""`python -m runners`: one rank of a run, under our launcher, torchrun or srun, or alone."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from runners.artifact.flags import is_artifact_line, parse
from runners.base.errors import UserError
from runners.base.events import JOB_VARIABLE
from runners.base.exits import reporting_errors
from runners.datasets.named.names import with_data_anchored
from runners.formats import fingerprint  # noqa: F401  It hashes the code before torch is imported.
from runners.formats.job import THREAD_VARIABLES, Job
from runners.settings.flags import TrainingCommand, spec_flags
from runners.settings.spec import make_spec


@click.command(cls=TrainingCommand, context_settings={"help_option_names": ["-h", "--help"]})
@spec_flags
@click.option(
    "--out", required=True, metavar="DIR", help="Folder for the results; rank 0 writes it."
)
@click.option("--resume", is_flag=True, help="Continue from the newest checkpoint in --out.")
def from_flags(out: str, resume: bool, **settings: Any) -> None:
    """Train as one rank. Start it with torchrun or srun, or alone for a single worker.

    It also takes the command lines of the GraNNDis artifact: see docs/artifact.md.
    """
    settings = with_data_anchored(settings, Path.cwd())
    _run(Job(spec=make_spec(**settings), out=out, resume=resume))


@contextmanager
def _importing_torch() -> Iterator[None]:
    """Keep the garbage collector away from the objects that imports make, also at exit."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def _run(job: Job) -> None:
    with _importing_torch():  # Only now, since --help does not need it.
        if job.spec.command:
            from runners.command.wrapper import run_command as run
        else:
            from runners.worker import run_job as run  # type: ignore[assignment]

    run(job)


def _run_as_artifact(words: list[str]) -> None:
    line = parse(words)
    with _importing_torch():  # Once for all workers.
        from runners.artifact.server import run_server

    try:
        run_server(line)
    except KeyboardInterrupt:
        raise UserError("Stopped by Ctrl-C.") from None


if __name__ == "__main__":
    os.environ.update(THREAD_VARIABLES | os.environ)
    with reporting_errors():
        if JOB_VARIABLE in os.environ:
            _run(Job.model_validate_json(os.environ[JOB_VARIABLE]))
            os._exit(0)  # All is written and flushed, and unloading torch takes half a second.
        elif is_artifact_line(sys.argv[1:]):
            _run_as_artifact(sys.argv[1:])
        else:
            from_flags()
