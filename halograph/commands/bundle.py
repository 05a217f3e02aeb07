"""`halograph bundle`."""

from pathlib import Path

import click

from ae.hosts.finding_config import default_config_path
from ae.sharing.bundle import make_bundle
from ae.tables.notes import one_line


@click.command()
@click.argument("logs", type=Path, default="Logs")
@click.option(
    "--out", type=Path, metavar="FILE", help="The archive [default: halograph-SWEEP.tar.gz]."
)
def bundle(logs: Path, out: Path | None) -> int:
    """Pack the records in LOGS, or one sweep's, with config, code and versions for an evaluator."""
    archive, lines = make_bundle(logs, out, default_config_path())
    click.echo("\n".join(map(one_line, lines)))
    click.echo(f"Wrote {archive} ({archive.stat().st_size / 1e6:.1f} MB)")
    return 0
