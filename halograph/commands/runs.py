"""`halograph status`, `logs` and `stop`."""

import time

import click
from tabulate import tabulate

from ae.tracking.control import attach
from ae.tracking.registry import Journal, all_journals, find_journal
from launcher.base.errors import LaunchError
from runners.base.errors import UserError

_NUM_ENDED_SHOWN = 10
_FOLLOW_SECONDS = 0.5


@click.command()
@click.argument("run_id", required=False)
def status(run_id: str | None) -> int:
    """List running and recent runs, or show one. Fetches a detached run's finished results."""
    if run_id:
        shown = [find_journal(run_id)]
    else:
        journals = all_journals()
        recent = journals[-_NUM_ENDED_SHOWN:]
        shown = [journal for journal in journals if journal in recent or not journal.outcome()]
    rows = [_row(journal) for journal in shown]
    headers = ["Id", "Command", "State", "Folder", "Last line"]
    click.echo(tabulate(rows, headers, disable_numparse=True) if rows else "No runs yet.")
    return int(bool(run_id) and rows[0][2] not in ("running", "ok"))


def _row(journal: Journal) -> list[str]:
    try:
        with attach(journal) as handle:
            state = handle.state()
            entry = handle.entry
    except (LaunchError, UserError) as error:
        return [journal.folder.name, "", "unknown", "", str(error)]
    lines = _console(journal).decode(errors="replace").splitlines()
    last_line = lines[-1].strip()[:100] if lines else ""
    return [entry.id, entry.command, state, str(entry.folder), last_line]


@click.command()
@click.argument("run_id", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
def logs(run_id: str | None, follow: bool) -> int:
    """Print a run's output [default: the newest run's]."""
    journal = find_journal(run_id)
    num_printed = 0
    with attach(journal) as handle:
        while True:
            state = handle.state()
            text = _console(journal)
            click.echo(text[num_printed:], nl=False)
            num_printed = len(text)
            if not follow or state != "running":
                return int(follow and state != "ok")
            time.sleep(_FOLLOW_SECONDS)


@click.command()
@click.argument("run_id")
def stop(run_id: str) -> int:
    """Stop a run on all of its hosts, and nothing else."""
    with attach(find_journal(run_id)) as handle:
        was_running = handle.state() == "running"
        state = handle.stop()
        outcome = "has stopped" if was_running else f"had ended already ({state})"
        click.echo(f"Run {handle.entry.id} {outcome}.")
    return 0


def _console(journal: Journal) -> bytes:
    return journal.console.read_bytes() if journal.console.exists() else b""
