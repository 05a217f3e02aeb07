"""`train`, `predict` and `plan`, as shared by the command line and the Python interface."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ae.console.display import Display
from ae.hosts.config import Config
from ae.hosts.doctor import require_health
from ae.hosts.site import open_site
from ae.hosts.staging import Stager
from ae.running.execution import PredictionRequest, QueuedRun, fetch_checkpoints
from ae.running.forecasting import described_by, make_plan
from ae.running.sweep import ClusterQueue
from ae.tracking.registry import new_id
from halograph.actions.chosen_settings import chosen_spec
from halograph.actions.starting import ActiveRun, describe_site, start
from launcher.base.cluster import ClusterSpec, format_rate
from runners.base.errors import UserError, suggest
from runners.datasets.named.names import title
from runners.formats.checkpoint_file import check_resumable, inherited_from, run_identity
from runners.formats.forecasts import Plan
from runners.formats.records import RunFiles
from runners.formats.run_folder import refuse_results
from runners.formats.trained_run import WITHOUT_TRAINING, TrainedRun
from runners.settings.named_files import named_dataset, with_dataset
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec, settings_that_affect
from runners.settings.tags import Affects
from runners.settings.tasks import EDGES, TASKS

_PREDICTION_SETTINGS = [
    *settings_that_affect(Affects.SOURCE | Affects.COLUMNS | Affects.HARDWARE),
    "sides",
    "device_memory",
]
_MOST_NEIGHBOURS = 10_000


@dataclass(frozen=True)
class RunOutcome:
    folder: Path
    error: str | None


def train(
    config: Config,
    spec: RunSpec,
    out: Path | None,
    *,
    resume: bool = False,
    retries: int = 0,
    detach: bool = False,
    on_epoch: Callable[[dict[str, float]], bool] | None = None,
) -> RunOutcome:
    counts = [host.workers or 0 for host in config.cluster.hosts]
    if all(counts):
        spec.fitted(counts)  # If the workers are known, refuse bad settings before any login.
    if resume and out is None:
        raise UserError("--resume needs --out, the folder of the run to continue.")
    with _start_run("train", config, spec, out, resume) as (started, files):
        workers = started.site.session.workers
        fetch_checkpoints(started.site, files)
        inherited = inherited_from(files)
        spec = inherited.applied_to(spec).fitted(workers)
        stager = Stager(started.site, started.display)
        staged = stager.stage(spec, workers, encoding=inherited.encoding)
        spec = spec.settled(staged.data[0].settled, workers)
        check_resumable(files, spec, run_identity(spec, staged.data[0], workers))
        name = f"{spec.method} on {title(spec.dataset)}"
        queued = QueuedRun(
            title=name,
            spec=spec,
            staged=staged,
            out=files.folder,
            resume=resume,
            retries=retries,
            on_epoch=on_epoch,
        )
        return _carry_out(started, queued, detach)


def predict(
    config: Config,
    run: Path,
    settings: dict[str, Any],
    out: Path | None,
    embeddings: bool,
    pairs: Path | None = None,
    top_k: int | None = None,
    users: Path | None = None,
) -> RunOutcome:
    """Apply the model in `run`. `settings` may choose another graph, its columns and hardware.

    A model of links scores the file of `pairs`, or finds the `top_k` new neighbours of each vertex,
    or of those in the file of `users`.
    """
    for name in settings.keys() - set(_PREDICTION_SETTINGS):
        raise UserError(
            f"A prediction has no setting {name!r}. {suggest(name, _PREDICTION_SETTINGS)}"
        )
    trained = TrainedRun.at(run)
    source, record = trained.files, trained.record
    _check_request(record.spec["task"], pairs, top_k, users)
    encoding = trained.encoding
    for name in settings.keys() & {"scale", "category_columns"}:
        if settings[name] != record.spec.get(name):
            raise UserError(
                f"A prediction encodes its columns as the run did. Leave out {flag(name)}."
            )
    kept = trained.settings()
    if settings.get("edges") and not (settings.get("nodes") or settings.get("dataset")):
        settings = {name: kept.get(name) for name in ("nodes", "features")} | settings
    if (graph := named_dataset(settings)) is not None:  # It inherits no other file of the run.
        settings = with_dataset(settings, graph)
    may_choose_sides = graph is not None and kept.get("sides") is None
    if settings.get("sides", kept.get("sides")) != kept.get("sides") and not may_choose_sides:
        raise UserError("--sides is only for a new graph, if the run had none. Leave it out.")
    spec = chosen_spec(config, kept | settings | WITHOUT_TRAINING)
    with _start_run("predict", config, spec, out, resume=False) as (started, files):
        columns = settings_that_affect(Affects.COLUMNS)
        inherited = [
            name for name in columns if kept.get(name) is not None and name not in settings
        ]
        if inherited and "dataset" in settings:
            flags = " ".join(f"{flag(name)} {kept[name]!r}" for name in inherited)
            started.display.say(f"Reading the graph with the run's flags: {flags}")
        stager = Stager(started.site, started.display)
        workers = started.site.session.workers
        # Recommendations are never scored, so no edge needs to be held out from them.
        trained_on = None if top_k else record.dataset.get("source")
        queued = QueuedRun(
            title=f"Prediction for {title(spec.dataset)}",
            spec=spec,
            staged=stager.stage(
                spec, workers, for_training=False, encoding=encoding, trained_on=trained_on
            ),
            out=files.folder,
            prediction=PredictionRequest(
                run=source.folder,
                embeddings=embeddings,
                pairs=pairs and pairs.absolute(),
                top_k=top_k,
                users=users and users.absolute(),
            ),
        )
        return _carry_out(started, queued, detach=False)


def _check_request(task: str, pairs: Path | None, top_k: int | None, users: Path | None) -> None:
    if pairs is not None and top_k is not None:
        raise UserError("--pairs and --top-k each fill predictions.csv. Give one at a time.")
    if TASKS[task].labels != EDGES and (pairs is not None or top_k is not None):
        raise UserError("--pairs and --top-k need a run that was trained with --task link.")
    if users is not None and top_k is None:
        raise UserError("--users says whom --top-k is for. Add --top-k, such as --top-k 10.")
    for name, path in (("--pairs", pairs), ("--users", users)):
        if path is not None and not path.is_file():
            raise UserError(f"There is no file {path}, which {name} names. Correct the path.")
    if top_k is not None and (type(top_k) is not int or not 1 <= top_k <= _MOST_NEIGHBOURS):
        raise UserError(f"--top-k takes a whole number from 1 to {_MOST_NEIGHBOURS:,}.")


@contextmanager
def _start_run(
    command: str, config: Config, spec: RunSpec, out: Path | None, resume: bool
) -> Iterator[tuple[ActiveRun, RunFiles]]:
    run_id = new_id()
    files = RunFiles((out or Path("Logs", f"{command}-{run_id}")).absolute())
    if not resume:
        refuse_results(files)
    config = config.overridden(spec.device, spec.backend)
    with start(run_id, command, config, files.folder) as started:
        yield started, files


def _carry_out(started: ActiveRun, queued: QueuedRun, detach: bool) -> RunOutcome:
    errors = started.carry_out([ClusterQueue(started.site.config.cluster, [queued])], detach)
    return RunOutcome(queued.out, errors[0] if errors else None)


def plan(config: Config, spec: RunSpec) -> tuple[Plan, bool]:
    """Return the plan, and whether its cluster was only described rather than started."""
    display, described = Display(), described_by(config.cluster, spec)
    if not (described and spec.device == "cuda"):  # Described GPUs need not be at hand.
        config = config.overridden(spec.device, spec.backend)
    if described:
        config = replace(config, cluster=ClusterSpec.local(config.cluster.hosts[0]))
    with open_site(config) as site:
        require_health(site, display)
        if described:
            workers = described.workers
            rate = format_rate(described.link)
            shape = f"{len(workers)} servers, {sum(workers)} workers, {rate} links"
            where = f"a described cluster ({shape})"
        else:
            where = describe_site(site)
        display.say(f"Plan for {spec.dataset} on {where}")
        return make_plan(site, spec, described, display), described is not None
