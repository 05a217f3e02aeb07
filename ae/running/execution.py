"""Carrying out one run on a site: its folder, its retries and its record."""

import json
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from ae.console.display import Display
from ae.console.rank_output import Listener
from ae.hosts.site import Site
from ae.hosts.staging import Staged
from ae.running.command_output import output_folders
from ae.running.start_ranks import rank_plan
from launcher.base.errors import LaunchError
from launcher.jobs.plan import LaunchPlan
from launcher.jobs.supervisor import supervise
from launcher.sessions.copying import HostPath, copy_file, is_shared
from runners import __version__
from runners.base.errors import UserError, describe_os_error
from runners.base.files import atomic_writer, write_text
from runners.base.locks import wait_for
from runners.formats.records import RunFiles, RunRecord, read_record
from runners.formats.run_folder import RefusedError, claim_folder, set_aside
from runners.formats.trained_run import TrainedRun
from runners.formats.weights_file import read_weights
from runners.settings.initial_weights import initial_files
from runners.settings.spec import RunSpec
from runners.settings.tasks import EDGES, TASKS

_MAX_SECONDS_BEFORE_RETRY = 60


class PredictionRequest(BaseModel):
    run: Path
    """The folder of the trained run."""
    embeddings: bool
    pairs: Path | None = None
    top_k: int | None = None
    users: Path | None = None


class QueuedRun(BaseModel):
    """A run whose data is in place."""

    title: str
    spec: RunSpec
    staged: Staged
    out: Path
    resume: bool = False
    retries: int = 0
    prediction: PredictionRequest | None = None
    """If set, the run predicts instead of training."""
    set_aside: Path | None = None
    """For a detached resume, where the launching machine has moved the run that had finished."""
    on_epoch: Callable[[dict[str, float]], bool] | None = Field(default=None, exclude=True)
    """Gets each epoch's figures while the ranks wait, and returns whether they are to stop."""


class _AttemptError(Exception):
    def __init__(
        self, message: str, would_repeat: bool = False, refusal: str | None = None
    ) -> None:
        """`refusal` is the ranks' message, if they stopped before their first epoch."""
        super().__init__(message)
        self.would_repeat, self.refusal = would_repeat, refusal


def execute(site: Site, queued: QueuedRun, display: Display) -> RunRecord:
    """Run `queued` and return its record, which says whether it failed.

    A finished run that cannot be resumed raises `RefusedError`, and keeps its record.
    """
    files = RunFiles(queued.out)
    with claim_folder(files, queued.resume) as finished:
        try:
            record = _run_with_retries(site, queued, display)
        except _AttemptError as error:
            if (finished or queued.set_aside) and error.refusal:
                folder = queued.set_aside.parent if queued.set_aside else queued.out
                raise RefusedError(
                    f"{error.refusal} The finished run in {folder} is as it was."
                ) from None
            return record_failure(site, files, queued.spec, "failed", str(error))
        except KeyboardInterrupt:
            if not files.result.exists():
                record_failure(site, files, queued.spec, "stopped", "Stopped by the user.")
            raise
    if finished:
        display.say(f"The run that had finished in this folder is now in {finished}")
    return record


def record_failure(
    site: Site, files: RunFiles, spec: RunSpec, status: Literal["failed", "stopped"], error: str
) -> RunRecord:
    environment = site.conditions() | {"halograph": __version__, "commit": site.commit}
    record = RunRecord(status=status, error=error, spec=spec.model_dump(), environment=environment)
    with suppress(OSError):  # The disk may be what failed; the caller reports the error anyway.
        files.folder.mkdir(parents=True, exist_ok=True)
        record.write(files.result)
    return record


def _run_with_retries(site: Site, queued: QueuedRun, display: Display) -> RunRecord:
    for retry in range(queued.retries):
        try:
            return _attempt(site, queued, display)
        except _AttemptError as error:
            if error.would_repeat:
                raise
            display.complain(f"{error}\nTrying again ({retry + 1} of {queued.retries}).")
            record_failure(site, RunFiles(queued.out), queued.spec, "failed", str(error))
            set_aside(RunFiles(queued.out))
            time.sleep(min(2**retry, _MAX_SECONDS_BEFORE_RETRY))
            queued = queued.model_copy(update={"resume": True})
    return _attempt(site, queued, display)


def _attempt(site: Site, queued: QueuedRun, display: Display) -> RunRecord:
    files = RunFiles(queued.out)
    listener = Listener(display)
    try:
        site.session.connect()
        away = _folder_on_first_host(site, files, queued.spec.checkpoint_every > 0)
        if away and queued.resume:
            copy_new_files(site.here(files.checkpoints), away / files.checkpoints.name)
        if queued.prediction:
            _send_inputs(site, queued.prediction, files, away)
        out = away or HostPath(site.session.servers[0].agent, str(queued.out))
        if queued.spec.init_from and site.is_remote:
            for name, path in initial_files(Path(queued.spec.init_from)).items():
                copy_file(site.here(path), out / files.initial.name / name, path.stat().st_size)
        if queued.on_epoch:
            listener.on_figures = partial(_answer, queued.on_epoch, out)
        with output_folders(site, queued.spec, queued.out) as outs, display.activity(queued.title):
            plan = training_plan(site, queued, out.path, outs)
            with listener.drawing(files.curves if queued.spec.tensorboard else None):
                failure = supervise(site.session, plan, files.logs, listener)
        if failure is not None and not queued.spec.command and _has_record(files, away):
            cause = listener.reported_error(failure) or failure
            display.complain(f"Warning: the run is complete, but may lack its baselines. {cause}")
            failure = None
        if failure is None:
            if away:
                _fetch_outputs(site, away, files)
            wait_for(files.result)
            return read_record(files.result)
    except (LaunchError, UserError) as error:
        raise _AttemptError(str(error)) from None
    except OSError as error:
        raise _AttemptError(f"Cannot write {describe_os_error(error)}.") from None
    finally:
        copies = (
            files.trained,
            files.trained_embeddings,
            files.trained_ids,
            files.trained_predictions,
        )
        for copy in (*copies, *files.folder.glob(".pairs*")):
            copy.unlink(missing_ok=True)
        shutil.rmtree(files.initial, ignore_errors=True)
    if reported := listener.reported_error(failure):
        where = f"Rank {failure.rank} on {failure.host}; log: {failure.log}"
        has_begun = "epoch" in listener.latest or bool(queued.spec.command)
        refusal = None if has_begun else reported
        raise _AttemptError(f"{reported}\n{where}", would_repeat=True, refusal=refusal)
    raise _AttemptError(str(failure))


def _answer(
    on_epoch: Callable[[dict[str, float]], bool], out: HostPath, figures: dict[str, float]
) -> None:
    answer = RunFiles(Path(out.path)).answer(stops=on_epoch(figures))
    out.agent.call("write", b"", path=str(answer), offset=0)


def _has_record(files: RunFiles, away: HostPath | None) -> bool:
    """Return whether rank 0 wrote the record, which it does before it scores the baselines."""
    with suppress(LaunchError):  # The first host may be what was lost.
        return files.result.name in away.sizes() if away else files.result.exists()
    return False


def training_plan(
    site: Site, queued: QueuedRun, out: str, program_outs: Sequence[str] = ()
) -> LaunchPlan:
    environment = site.conditions() | {
        "commit": site.commit,
        "workers": list(queued.staged.workers),
    }
    fields = {"out": out, "resume": queued.resume, "environment": environment}
    fields["has_callback"] = queued.on_epoch is not None
    if asked := queued.prediction:
        environment["predicted_with"] = str(asked.run)
        fields |= {"for_training": False, **asked.model_dump(mode="json", exclude={"run"})}
    spec, staged = queued.spec, queued.staged
    return rank_plan(site, ["runners"], spec, staged, staged.workers, fields, program_outs)


def _folder_on_first_host(site: Site, files: RunFiles, keeps_checkpoints: bool) -> HostPath | None:
    """Return where rank 0 writes if it cannot see the run's folder. It is the same for every
    attempt, so checkpoints are found again even after the launcher was killed."""
    first = site.session.servers[0]
    if not site.is_remote or is_shared(site.here(files.folder), first.agent):
        return None
    name = files.remote_name.read_text() if files.remote_name.exists() else secrets.token_hex(8)
    if keeps_checkpoints:
        write_text(files.remote_name, name)
    away = HostPath(first.agent, first.cache) / "out" / name
    away.agent.call("write", b"", path=(away / files.remote_name.name).path, offset=0)
    return away


def fetch_checkpoints(site: Site, files: RunFiles) -> None:
    """Copy here the checkpoints that an unfinished run left only on the first host."""
    if files.remote_name.exists() and (away := _folder_on_first_host(site, files, False)):
        copy_new_files(away / files.checkpoints.name, site.here(files.checkpoints))


def _send_inputs(
    site: Site, asked: PredictionRequest, files: RunFiles, away: HostPath | None
) -> None:
    """Put the trained model, and any list of pairs or users, where rank 0 will look for them."""
    trained = TrainedRun.at(asked.run)
    source, record = trained.files, trained.record
    copies = {}
    with atomic_writer(files.trained) as file:
        file.write(json.dumps(record.dataset).encode() + b"\n" + read_weights(source.model))
    if trained.has_learned_rows:
        copies[files.trained_embeddings] = trained.undamaged(source.learned_embeddings)
    if source.learned_ids.name in record.checksums:
        copies[files.trained_ids] = trained.undamaged(source.learned_ids)
    has_vertex_splits = TASKS[record.spec["task"]].labels != EDGES
    if has_vertex_splits and source.predictions.exists():
        copies[files.trained_predictions] = source.predictions
    if listed := asked.pairs or asked.users:
        copies[files.pairs(listed.name)] = listed
    for copy, original in copies.items():
        shutil.copyfile(original, copy)
    if away:
        for path in (files.trained, *copies):
            copy_file(site.here(path), away / path.name, path.stat().st_size)


def _fetch_outputs(site: Site, away: HostPath, files: RunFiles) -> None:
    copy_new_files(away / files.checkpoints.name, site.here(files.checkpoints))
    sizes = away.sizes()
    for file in files.outputs():
        if file.name in sizes:
            copy_file(away / file.name, site.here(file), sizes[file.name])
    away.remove()
    files.remote_name.unlink(missing_ok=True)


def copy_new_files(source: HostPath, target: HostPath) -> None:
    """Copy the files that `target` lacks. Hidden ones are locks or unfinished writes."""
    present = target.sizes()
    for name, size in source.sizes().items():
        if name not in present and not Path(name).name.startswith("."):
            copy_file(source / name, target / name, size)
