"""The `halograph` command."""

import os
import sys

import click

from ae.console.interrupts import interrupt_on_signals
from halograph import __version__
from halograph.commands import (
    bundle,
    cluster,
    compare,
    describe,
    export,
    plan,
    predict,
    report,
    runs,
    sweeps,
    train,
    verify,
)
from launcher.base.errors import LaunchError
from runners.base.errors import UserError, describe_os_error

_INTERRUPTED = 130


@click.group(
    commands=[
        sweeps.run,
        report.report,
        compare.compare,
        bundle.bundle,
        describe.describe,
        train.train,
        plan.plan,
        predict.predict,
        export.export,
        verify.verify,
        cluster.doctor,
        cluster.launch,
        runs.status,
        runs.logs,
        runs.stop,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="halograph")
def cli() -> None:
    """Train graph neural networks across servers, and compare the methods."""


def main() -> None:
    interrupt_on_signals()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        sys.exit(cli.main(prog_name="halograph", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        click.echo("Stopped: interrupted by Ctrl-C or a signal.", err=True)
        sys.exit(_INTERRUPTED)
    except (UserError, LaunchError) as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:
        os._exit(1)
    except OSError as error:
        sys.exit(
            f"Error: {describe_os_error(error)}. Check the path, the permissions and the disk."
        )
