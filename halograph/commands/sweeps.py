"""`halograph run`."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Any

import click

from ae.console.display import Display, QuietDisplay
from ae.experiments.catalog import DEFAULT_EXPERIMENTS, ClusterShape, choose_experiments
from ae.experiments.grids import SHIPPED, user_experiment
from ae.experiments.run_specs import PlannedRun, plan_runs
from ae.hosts.config import Config
from ae.hosts.doctor import examine_files
from ae.reporting.report import make_report
from ae.running.queues import QueueOptions
from ae.running.redoing import Redo
from ae.running.sweep import by_cluster, prepare_sweep
from ae.sharing.started import remember_start
from ae.tables.repeating import sandbox_flags
from ae.tracking.registry import new_id
from halograph.actions.chosen_settings import dataset_folder
from halograph.actions.starting import describe, start
from halograph.commands import options
from launcher.sessions.session import WORKERS_WITHOUT_GPU
from runners.base.errors import UserError
from runners.datasets.named.names import anchored, is_synthetic
from runners.settings.flags import as_flags, setting_flag
from runners.settings.named_files import FILE_SETTINGS, named_dataset


@click.command()
@options.cluster_flags(finds_config=True)
@options.device_flags
@click.option(
    "--experiments",
    default=",".join(DEFAULT_EXPERIMENTS),
    show_default=True,
    help="AE1 to AE5, `all` for those five, scaling, links, rivals, or your own.",
)
@click.option("--datasets", metavar="A,B", help="Names or paths [default: the config's].")
@options.file_flags
@click.option("--dataset-path", metavar="DIR", help="Folder of named datasets and downloads.")
@setting_flag(
    "task", default=None, help="What to predict [default: each experiment's, or classification]."
)
@setting_flag("sides")
@options.column_flags(default="each experiment's")
@click.option("--n-epochs", type=click.IntRange(1), help="Epochs [default: each experiment's].")
@click.option(
    "--trials",
    type=click.IntRange(1, 1000),
    help="Runs per cell, with seeds in turn [default: each experiment's].",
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
@click.option(
    "--redo",
    "redone_rows",
    metavar="ROW",
    multiple=True,
    help="Repeat this row, or this method of a grid, and keep other finished runs. Repeatable.",
)
@click.option(
    "--repeat-disturbed",
    type=click.IntRange(0, 100),
    default=2,
    envvar="HALOGRAPH_REPEAT_DISTURBED",
    show_default=True,
    show_envvar=True,
    help="Times to repeat a run that other load has disturbed.",
)
@options.detach_flag
@click.option(
    "--verbose", is_flag=True, help="Print each run and its epochs, as the logs have them."
)
@click.option("--dry-run", is_flag=True, help="Print the runs, and contact nothing.")
def run(
    *,
    config: Config,
    experiments: str,
    datasets: str | None,
    trials: int | None,
    logs: Path,
    retries: int,
    fresh: bool,
    redone_rows: tuple[str, ...],
    repeat_disturbed: int,
    detach: bool,
    verbose: bool,
    dry_run: bool,
    **settings: Any,
) -> int:
    """Run experiments on a cluster, and print their tables."""
    cluster = config.cluster
    names = options.chosen_datasets(config, datasets)
    if files := named_dataset({name: settings.pop(name) for name in FILE_SETTINGS}):
        if datasets is not None:
            raise UserError("Give either --datasets, or --nodes and --edges.")
        names = [anchored(files, Path.cwd())]
    others = [*SHIPPED.values(), *starmap(user_experiment, config.experiments.items())]
    chosen = choose_experiments(options.split_list(experiments, "--experiments"), others)
    if datasets is not None or files:
        chosen = [replace(experiment, datasets=()) for experiment in chosen]
    settings["dataset_path"] = dataset_folder(config, settings["dataset_path"])
    overrides = {name: value for name, value in settings.items() if value not in (None, 0)}
    hardware = {"device": config.device, "backend": config.backend}
    redo = Redo(fresh, redone_rows)
    in_sandbox = cluster.kind == "sandbox"
    # A rate that the user chose holds for all runs, and a detached sweep has only one cluster.
    link_is_optional = in_sandbox and not cluster.link_is_required and not detach

    def plan(workers: Sequence[int]) -> list[PlannedRun]:
        shape = ClusterShape(tuple(workers), in_sandbox, link_is_optional)
        runs = plan_runs(chosen, names, shape, trials, overrides, hardware)
        redo.check(runs)
        if detach and (count := len(by_cluster(runs, cluster))) > 1:
            raise UserError(
                f"--detach keeps one cluster going, and these experiments need {count}, which "
                "differ in servers or link rate. Run them without it, under tmux or nohup; a "
                "sweep that is cut short goes on from its finished runs."
            )
        return runs

    used = list(
        dict.fromkeys(name for experiment in chosen for name in experiment.datasets or names)
    )
    synthetic = " (synthetic stand-ins)" if all(map(is_synthetic, used)) else ""
    click.echo(f"Datasets: {', '.join(used)}{synthetic}")
    workers = [host.workers for host in cluster.hosts]
    if dry_run or all(workers):  # If the workers are known, refuse bad settings before any login.
        runs = plan([count or WORKERS_WITHOUT_GPU for count in workers])
    if dry_run:
        click.echo(f"{len(runs)} runs on {describe(config, workers, cluster.link)}")
        for planned in runs:
            if planned.spec.command:
                click.echo(f"{planned}: on each worker, {shlex.join(planned.spec.command)}")
                continue
            flags = as_flags(planned.spec)
            if cluster.kind == "sandbox" and len(set(planned.workers)) == 1:
                flags += f" {sandbox_flags(planned.workers, planned.cluster(cluster).link)}"
            click.echo(f"{planned}: halograph train {flags}")
        return 0
    run_id = new_id()
    folder = logs.absolute() / run_id
    quiet = partial(QuietDisplay, describes_data=not synthetic)
    with start(run_id, "run", config, folder, new_display=Display if verbose else quiet) as started:
        site, display = started.site, started.display
        runs = plan(site.session.workers)
        for finding in examine_files(site, logs.absolute(), used, runs[0].spec.dataset_path):
            if finding.status != "ok" or site.is_remote:
                display.say(str(finding))
        queues, run_sizes, num_failed = prepare_sweep(
            site, runs, chosen, folder, redo, retries, display
        )
        queueing = QueueOptions(max_repeats=repeat_disturbed, run_sizes=run_sizes)
        remember_start(folder, config, runs)
        num_failed += len(started.carry_out(queues, detach, num_failed, queueing))
    if not detach:
        click.echo("\n" + make_report(folder).summary)
        click.echo(f"Records: {logs / run_id}")
    if num_failed:
        raise UserError(f"{num_failed} of {len(runs)} runs failed; see the messages above.")
    return 0
