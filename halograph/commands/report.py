"""`halograph report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ae.reporting.exports import FORMATS
from ae.reporting.report import MAX_PLOTS, make_report
from ae.tables.verdicts import outcome
from ae.tracking.control import attach
from ae.tracking.registry import all_journals
from launcher.base.errors import LaunchError
from runners.base.errors import UserError


@click.command()
@click.argument("logs", type=Path, default="Logs")
@click.option(
    "--format",
    "formats",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    multiple=True,
    help="Also export the tables and claims. May be repeated.",
)
@click.option(
    "--out", type=Path, default=".", metavar="DIR", help="Where to write [default: here]."
)
@click.option(
    "--max-plots",
    type=click.IntRange(0),
    default=MAX_PLOTS,
    show_default=True,
    help="Plots to draw.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Exit with 3 if a claim does not hold, 4 if one is inconclusive or not measured.",
)
def report(logs: Path, formats: Sequence[str], out: Path, max_plots: int, check: bool) -> int:
    """Write AE1_results.log and so on, and report.html, from LOGS or one sweep or run in it."""
    _fetch_detached(logs.absolute())
    made = make_report(logs)
    click.echo(made.summary)
    click.echo(f"Wrote {', '.join(map(str, made.write(out, formats, max_plots)))}")
    problems = list(made.problems)
    if made.num_missing:
        runs = "1 run has" if made.num_missing == 1 else f"{made.num_missing} runs have"
        problems.append(f"{runs} no result; see the reasons under the tables.")
    code, summary = outcome(made.verdicts) if check else (0, "")
    if summary:
        click.echo(summary, err=bool(code))
    if problems:
        click.echo("Error: " + "\n".join(problems), err=True)
    return code or int(bool(problems))


def _fetch_detached(logs: Path) -> None:
    for journal in all_journals():
        try:
            entry = journal.entry()
            if entry.remote is not None and entry.folder.is_relative_to(logs):
                with attach(journal) as handle:
                    handle.state()
        except (LaunchError, UserError) as error:
            click.echo(f"Warning: run {journal.folder.name} was not fetched. {error}", err=True)
