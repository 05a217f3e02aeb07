"""Queueing a sweep's planned runs, except those that have finished, and writing its manifest."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ae.console.display import Display
from ae.experiments.catalog import Experiment
from ae.experiments.run_specs import PlannedRun
from ae.hosts.site import Site, open_site
from ae.hosts.staging import Stager
from ae.results.manifest import Manifest, SweepCell, safe_name
from ae.running.earlier import History, finished_run, inherit_checkpoints, seconds_per_epoch
from ae.running.estimate import RunSize
from ae.running.execution import QueuedRun, record_failure
from ae.running.redoing import Redo, Reuse
from launcher.base.cluster import ClusterSpec
from launcher.base.errors import LaunchError
from runners.base.errors import UserError
from runners.base.files import digest
from runners.datasets.named.names import title
from runners.formats.fingerprint import fingerprint
from runners.formats.records import RunFiles
from runners.settings.spec import RunSpec
from runners.settings.tags import Affects


@dataclass(frozen=True)
class ClusterQueue:
    """The queued runs of one cluster."""

    cluster: ClusterSpec
    runs: list[QueuedRun]


def by_cluster(
    runs: Sequence[PlannedRun], configured: ClusterSpec
) -> list[tuple[ClusterSpec, list[int]]]:
    """Return each cluster that the sweep needs, with the positions of its runs in `runs`."""
    parts: dict[tuple[int, int | None], tuple[ClusterSpec, list[int]]] = {}
    for position, run in enumerate(runs):
        cluster = run.cluster(configured)
        key = len(cluster.hosts), cluster.link
        earlier, positions = parts.get(key, (cluster, []))
        positions.append(position)
        stricter = cluster if cluster.link_is_required else earlier
        parts[key] = (stricter, positions)
    return list(parts.values())


def prepare_sweep(
    site: Site,
    runs: Sequence[PlannedRun],
    experiments: Sequence[Experiment],
    folder: Path,
    redo: Redo,
    retries: int,
    display: Display,
) -> tuple[list[ClusterQueue], list[RunSize], int]:
    """Stage all data and write the manifest. Return the queues, the size of each queued run,
    and how many runs cannot start.

    Staging comes first so that a bad dataset shows at once, not in the middle of the night.
    """
    history, reuse = History(folder.parent), Reuse(display)
    outs = _run_folders(runs, folder)
    cells = [_cell(run, os.path.relpath(out, folder)) for run, out in zip(runs, outs, strict=True)]
    queues, run_sizes = [], []
    errors: list[str] = []
    site_stager = Stager(site, display)
    for cluster, positions in by_cluster(runs, site.config.cluster):
        queue = []
        # Preparing data needs no sandbox of its own only to be rid of the slow link.
        to_prepare_on = replace(cluster, link=cluster.link or site.config.cluster.link)
        with site_on(site, to_prepare_on) as cluster_site:
            stager = site_stager if cluster_site is site else Stager(cluster_site, display)
            for position in positions:
                run = runs[position]
                cell = cells[position]
                files = RunFiles(outs[position])
                try:
                    staged = stager.stage(run.spec, run.workers)
                except (UserError, LaunchError) as error:
                    if str(error) not in errors:
                        display.complain(f"Error: {error}")
                    errors.append(str(error))
                    record_failure(cluster_site, files, run.spec, "failed", str(error))
                    continue
                run = replace(run, spec=run.spec.settled(staged.data[0].settled, run.workers))
                conditions = cluster_site.conditions() | {"workers": run.workers}
                if cluster.link is None:
                    conditions["link_bits_per_second"] = None
                conditions["networks"] = [host.interface or host.address for host in cluster.hosts]
                cell.key = run_key(run.spec, staged.data[0].split, conditions)
                earlier = [] if redo.names(run) else history.same_runs(cell.key, cell.code)
                done = finished_run(earlier, run.spec, site.has_usable_gpus)
                if done and redo.keeps(done):
                    reuse.skip(run, done)
                    cell.folder = os.path.relpath(done.folder, folder)
                    cell.attempts = [os.path.relpath(other, folder) for other in done.attempts]
                    continue
                # An edit to a user's file also changes the key, so only the row leads to its runs.
                before = done or history.last_of_row(run, cell.code, run.trial)
                if before and before.changed and not redo.names(run):
                    reuse.run_again(run, before)
                queued = QueuedRun(
                    title=str(run),
                    spec=run.spec,
                    staged=staged,
                    out=files.folder,
                    resume=inherit_checkpoints(earlier, files),
                    retries=retries,
                )
                queue.append(queued)
                last = history.last_of_row(run, cell.code)
                run_sizes.append(_size(run, seconds_per_epoch(last)))
        queues.append(ClusterQueue(cluster, queue))
    reuse.summarise()
    folder.mkdir(parents=True, exist_ok=True)
    Manifest(
        id=folder.name,
        created=time.time(),
        conditions=site.conditions(),
        cells=cells,
        titles={experiment.name: experiment.title for experiment in experiments},
        claims={
            experiment.name: list(experiment.user_claims)
            for experiment in experiments
            if experiment.user_claims
        },
    ).write(folder)
    return queues, run_sizes, len(errors)


def _cell(run: PlannedRun, folder: str) -> SweepCell:
    return SweepCell(
        experiment=run.experiment,
        dataset=run.spec.dataset,
        row=run.row,
        trial=run.trial,
        folder=folder,
        key=None,
        point=dict(run.point),
        series=run.series,
        code=fingerprint(run.spec),
    )


def _size(run: PlannedRun, earlier_epoch_seconds: float | None) -> RunSize:
    return RunSize(
        experiment=run.experiment,
        dataset=run.spec.dataset,
        row=run.row,
        num_epochs=run.spec.n_epochs,
        earlier_epoch_seconds=earlier_epoch_seconds,
    )


@contextmanager
def site_on(site: Site, cluster: ClusterSpec) -> Iterator[Site]:
    """Yield `site` if it already is `cluster`, or else a new site that is closed afterwards."""
    has_link = site.session.transport.link == cluster.link or not cluster.link_is_required
    current = site.config.cluster
    if (current.hosts, current.link) == (cluster.hosts, cluster.link) and has_link:
        yield site
        return
    with open_site(replace(site.config, cluster=cluster)) as other:
        other.session.connect()
        other.local_session.connect()
        yield other


def run_key(spec: RunSpec, data: str, cluster: Mapping[str, Any]) -> str:
    """Return the key by which a sweep recognises a run: all that shapes its result or its times."""
    speed = spec.affecting(Affects.SPEED)
    speed["backend"] = None if spec.backend == "auto" else spec.backend
    given = {name: value for name, value in speed.items() if value is not None}
    return digest([spec.computation() | given, data, cluster])


def _run_folders(runs: Sequence[PlannedRun], sweep: Path) -> list[Path]:
    datasets = _folder_names({run.spec.dataset: title(run.spec.dataset) for run in runs})
    rows = _folder_names({run.row: run.row for run in runs})
    return [
        sweep / run.experiment / datasets[run.spec.dataset] / f"{rows[run.row]}-{run.trial}"
        for run in runs
    ]


def _folder_names(labels: Mapping[str, str]) -> dict[str, str]:
    """Return a distinct folder name for each key, made from its label."""
    names: dict[str, str] = {}
    for key, label in labels.items():
        name = safe_name(label)
        names[f"{name}-{digest(key)[:6]}" if name in names else name] = key
    return {key: name for name, key in names.items()}
