"""`halograph run` and `halograph report`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ae.config import Config
from ae.control import attach
from ae.doctor import examine_files
from ae.experiments import DEFAULT_EXPERIMENTS, Grid, choose_experiments
from ae.planning import PlannedRun, plan_runs
from ae.registry import all_journals, new_id
from ae.sweep import SweepOptions, prepare_sweep
from halograph.commands import options
from halograph.commands.starting import describe, start
from launcher.errors import LaunchError
from launcher.session import WORKERS_WITHOUT_GPU
from runners.datasets.names import is_synthetic
from runners.errors import UserError
from runners.flags import as_flags


@click.command()
@options.cluster_flags(finds_config=True)
@click.option(
    "--experiments", default=",".join(DEFAULT_EXPERIMENTS), show_default=True, help="Or `all`."
)
@click.option("--datasets", metavar="A,B", help="Names or paths [default: the config's].")
@click.option("--dataset-path", metavar="DIR", help="Folder of named datasets and downloads.")
@click.option("--n-epochs", type=click.IntRange(1), help="Epochs [default: each experiment's].")
@click.option(
    "--trials", type=click.IntRange(1, 1000), default=1, help="Runs per cell, with seeds in turn."
)
@click.option(
    "--logs", type=Path, default="Logs", metavar="DIR", show_default=True, help="Records."
)
@click.option(
    "--checkpoint-every", type=click.IntRange(0), default=0, help="Epochs between checkpoints."
)
@options.retries_flag
@click.option(
    "--fresh/--resume",
    default=False,
    help="Repeat all runs, or go on from earlier sweeps [default].",
)
@options.detach_flag
@click.option("--dry-run", is_flag=True, help="Print the runs, and contact nothing.")
def run(
    *,
    config: Config,
    experiments: str,
    datasets: str | None,
    dataset_path: str | None,
    n_epochs: int | None,
    trials: int,
    logs: Path,
    checkpoint_every: int,
    retries: int,
    fresh: bool,
    detach: bool,
    dry_run: bool,
) -> int:
    """Run experiments on a cluster, and print their tables."""
    cluster, names = config.cluster, options.chosen_datasets(config, datasets)
    dataset_path = options.dataset_folder(config, dataset_path)
    overrides = {
        "dataset_path": dataset_path,
        "checkpoint_every": checkpoint_every,
    } | ({} if n_epochs is None else {"n_epochs": n_epochs})
    chosen = choose_experiments(options.split_list(experiments, "--experiments"))

    def plan(workers: Sequence[int]) -> list[PlannedRun]:
        grid = Grid(tuple(workers), cluster.kind == "sandbox")
        return plan_runs(chosen, names, grid, trials, overrides)

    synthetic = " (synthetic stand-ins)" if all(map(is_synthetic, names)) else ""
    click.echo(f"Datasets: {', '.join(names)}{synthetic}")
    if dry_run:
        workers = [host.workers for host in cluster.hosts]
        runs = plan([count or WORKERS_WITHOUT_GPU for count in workers])
        click.echo(f"{len(runs)} runs on {describe(config, workers, cluster.link)}")
        for planned in runs:
            click.echo(f"{planned}: halograph train {as_flags(planned.spec)}")
        return 0
    run_id = new_id()
    folder = logs.absolute() / run_id
    with start(run_id, "run", config, folder) as started:
        for finding in examine_files(started.site, logs.absolute(), names, dataset_path):
            if finding.status != "ok" or started.site.is_remote:
                started.display.say(str(finding))
        runs, sweep = plan(started.site.session.workers), SweepOptions(fresh, retries)
        tasks, num_failed = prepare_sweep(started.site, runs, folder, sweep, started.display)
        num_failed = started.carry_out(tasks, num_failed, detach)
    if not detach:
        from ae.report import make_report  # pandas is slow to import.

        click.echo("\n" + "\n".join(make_report(folder).texts.values()))
        click.echo(f"Records: {folder}")
    if num_failed:
        raise UserError(f"{num_failed} of {len(runs)} runs failed; see the messages above.")
    return 0


@click.command()
@click.argument("logs", type=Path, default="Logs")
def report(logs: Path) -> int:
    """Write AE1_results.log and so on, here, from LOGS or from one sweep in it."""
    from ae.report import make_report  # pandas is slow to import.

    _fetch_detached(logs.absolute())
    made = make_report(logs)
    click.echo("\n".join(made.texts.values()))
    click.echo(f"Wrote {', '.join(path.name for path in made.write(Path.cwd()))}")
    missing = [f"{made.num_missing} runs have no result; the reasons are under the tables."]
    if problems := made.problems + (missing if made.num_missing else []):
        raise UserError("\n".join(problems))
    return 0


def _fetch_detached(logs: Path) -> None:
    for journal in all_journals():
        try:
            entry = journal.entry()
            if entry.remote is not None and entry.folder.is_relative_to(logs):
                with attach(journal) as handle:
                    handle.state()
        except (LaunchError, UserError) as error:
            click.echo(f"Warning: run {journal.folder.name} was not fetched. {error}", err=True)
