"""`halograph doctor` and `halograph launch`."""

from pathlib import Path

import click

from ae.console.display import Display
from ae.hosts import doctor as checks
from ae.hosts.config import Config
from ae.hosts.findings import table
from ae.hosts.install import install as install_packages
from ae.hosts.install import pinned
from ae.hosts.requirements import TRAINING_PACKAGES
from ae.hosts.site import open_site
from ae.running.user_programs import run_script
from ae.tracking.registry import new_id
from halograph.actions.chosen_settings import dataset_folder
from halograph.actions.starting import start
from halograph.commands import options
from runners.base.errors import UserError


@click.command()
@options.cluster_flags(finds_config=True)
@options.device_flags
@click.option("--datasets", metavar="A,B", help="Datasets to look for [default: the config's].")
@click.option("--dataset-path", metavar="DIR", help="Folder of named datasets and downloads.")
@click.option("--install", is_flag=True, help="Build the environment on hosts that lack it.")
def doctor(config: Config, datasets: str | None, dataset_path: str | None, install: bool) -> int:
    """Check the cluster, try its GPUs, and measure its links."""
    with open_site(config) as site:
        if install:
            install_packages(site, pinned(TRAINING_PACKAGES), Display())
        findings = checks.examine(site, thorough=True)
        if site.session.routes:
            names = options.chosen_datasets(config, datasets)
            folder = dataset_folder(config, dataset_path)
            findings += checks.examine_files(site, Path.cwd(), names, folder)
            findings += checks.measure_links(site)
    click.echo(table(findings))
    return int(any(finding.status == "problem" for finding in findings))


@click.command(context_settings={"allow_interspersed_args": False})
@options.cluster_flags(finds_config=True)
@click.option("--logs", type=Path, default="Logs", metavar="DIR", show_default=True, help="Logs.")
@click.option("--no-fork", is_flag=True, help="Start a new interpreter for every worker.")
@click.argument("command", nargs=-1, required=True)
def launch(config: Config, logs: Path, no_fork: bool, command: tuple[str, ...]) -> int:
    """Run COMMAND on every worker, with torchrun's variables.

    For example: halograph launch -- python train.py --lr 0.1
    """
    run_id = new_id()
    folder = logs.absolute() / f"launch-{run_id}"
    with start(run_id, "launch", config, folder, packages=()) as started:
        if failure := run_script(started.site, command, folder, not no_fork, started.display):
            raise UserError(str(failure))
        started.journal.end("ok")
    return 0
