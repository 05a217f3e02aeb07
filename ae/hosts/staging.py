"""Getting a run's data, and a command's files, onto every host before any rank starts."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ae.console.display import Display
from ae.console.rank_output import Listener
from ae.hosts.site import CODE_ROOT, Site
from launcher.base.errors import LaunchError
from launcher.jobs.plan import LaunchPlan, ServerPlan
from launcher.jobs.supervisor import supervise
from launcher.sessions.copying import HostPath, copy_code, copy_folder, is_shared
from launcher.sessions.session import Server
from runners.base.errors import UserError
from runners.base.events import JOB_VARIABLE
from runners.base.files import digest
from runners.datasets.named.names import candidate_paths, is_name, is_synthetic
from runners.formats.encoding import Encoding
from runners.formats.job import THREAD_VARIABLES, Job, PreparedData, Program
from runners.formats.trained_run import initial_encoding
from runners.settings.named_files import files_in
from runners.settings.spec import RunSpec
from runners.settings.tags import Affects


class Staged(BaseModel):
    data: tuple[PreparedData, ...]
    """The prepared data of each host."""
    workers: tuple[int, ...]
    seconds: float
    programs: tuple[Program, ...] = ()
    """For a command row, where each host has its files."""


def locate(site: Site, dataset: str, dataset_path: str | None) -> tuple[Server, list[HostPath]]:
    """Return the machine that will read the dataset, and its paths there if all exist yet.

    That is the first host, unless this machine has the dataset and that host lacks it, or has
    other files at a path that the user spelled out.
    """
    here = _find(site.local, dataset, dataset_path)
    if not site.is_remote:
        return site.local, here
    first = site.session.servers[0]
    there = _find(first, dataset, dataset_path)
    pairs = zip(_paths(dataset), here, there, strict=False)
    differs = any(os.path.isabs(path) and a.listing() != b.listing() for path, a, b in pairs)
    return (site.local, here) if here and (differs or not there) else (first, there)


def _paths(dataset: str) -> list[str]:
    return list(files_in(dataset).values()) or [dataset]


def _find(server: Server, dataset: str, dataset_path: str | None) -> list[HostPath]:
    if is_synthetic(dataset):
        return []
    folder = Path(server.agent.call("expand", path=dataset_path or f"{server.cache}/datasets"))
    found: list[HostPath] = []
    for name in _paths(dataset):
        expanded = server.agent.call("expand", path=name) if name.startswith("~") else name
        for path in candidate_paths(expanded, folder):
            place = HostPath(server.agent, str(path))
            if place.listing() is not None:
                found.append(place)
                break
    return found if len(found) == len(_paths(dataset)) else []


class Stager:
    """Prepares each distinct dataset once per sweep, and sends hosts the parts that they lack."""

    def __init__(self, site: Site, display: Display) -> None:
        self._site, self._display = site, display
        self._done: dict[str, Staged | UserError] = {}
        self._programs: dict[str, tuple[Program, ...]] = {}

    def stage(
        self,
        spec: RunSpec,
        workers: tuple[int, ...],
        for_training: bool = True,
        encoding: Encoding | None = None,
        trained_on: str | None = None,
    ) -> Staged:
        """Get the data of `spec.fitted(workers)` onto all hosts. Only training needs labels.

        A prediction or a resumed run gives the `encoding` of its run, and a prediction of links the
        source that it was `trained_on`. The outcome is remembered for the same data, a failure too.
        """
        data = spec.affecting(Affects.SOURCE | Affects.COLUMNS | Affects.DATA)
        reach = spec.rules.reach() if self._site.is_remote else 0
        placement = spec.rules.placement(workers)
        if for_training:
            encoding = encoding or initial_encoding(spec)
        stored = encoding.stored() if encoding else None
        of_run = [for_training, stored, trained_on]
        key = digest([data, of_run, workers, placement, reach, bool(spec.command)])
        if key not in self._done:
            try:
                with self._display.activity("Preparing data"):
                    job = Job(
                        spec=spec, workers=workers, for_training=for_training, trained_on=trained_on
                    )
                    self._done[key] = self._stage(job, stored)
            except UserError as error:
                self._done[key] = error
        outcome = self._done[key]
        if isinstance(outcome, UserError):
            raise outcome
        if spec.command_files is None:
            return outcome
        if (key := digest(spec.command_files)) not in self._programs:
            names = list(spec.command_files)
            servers = self._site.session.servers
            self._programs[key] = tuple(self._send_program(names, server) for server in servers)
        return outcome.model_copy(update={"programs": self._programs[key]})

    def _send_program(self, names: list[str], server: Server) -> Program:
        """Copy a command's files to a host, unless it shares the current folder and them."""
        site = self._site
        folder = os.getcwd()
        if not site.is_remote:
            return Program(folder=folder)
        here = site.here(folder)
        there = HostPath(server.agent, folder)
        with suppress(LaunchError):  # The probe cannot be written in a read-only folder.
            if is_shared(here, server.agent) and there.hash_files(names) == here.hash_files(names):
                return Program(folder=folder)
        from_root = [os.path.abspath(name).lstrip("/") for name in names]
        if here.hash_files(names) is None:
            raise UserError(f"One of the command's files has been removed: {', '.join(names)}.")
        root = copy_code(site.here("/"), from_root, server.agent, server.cache, "programs")
        return Program(folder=folder, root=root)

    def _stage(self, job: Job, encoding: object) -> Staged:
        started = time.monotonic()
        session = self._site.session
        spec = job.spec
        session.connect()
        self._site.warm_up()
        reader = locate(self._site, spec.dataset, spec.dataset_path)[0]
        job = job.model_copy(update={"cache": reader.cache})
        if encoding:  # It may be too long for the variable that holds the job.
            file = _entry(reader, f"prepared/trained-{digest(encoding)}.json").path
            reader.agent.call("write", json.dumps(encoding).encode(), path=file, offset=0)
            job = job.model_copy(update={"encoding": file})
        whole, _ = self._prepare(reader, job, [])
        lacking = [  # A command may read any row, so it gets all features instead of shards.
            index
            for index, server in enumerate(session.servers)
            if not spec.command and any(_lacks(reader, server, name) for name in whole.features)
        ]
        shards = self._prepare(reader, job, lacking)[1] if lacking else {}
        data = []
        for index, server in enumerate(session.servers):
            on_host = whole.model_copy(update={"features": shards.get(index, whole.features)})
            sent = sum(
                copy_folder(_entry(reader, name), _entry(server, name))
                for name in (*on_host.structure(), *on_host.features)
            )
            if sent:
                self._display.say(f"Sent {sent / 1e6:.2f} MB of data to {server.host.name}")
            data.append(on_host)
        return Staged(data=tuple(data), workers=job.workers, seconds=time.monotonic() - started)

    def _prepare(
        self, reader: Server, job: Job, shards_for: list[int]
    ) -> tuple[PreparedData, dict[int, tuple[str, ...]]]:
        site = self._site
        is_here = reader.agent is site.local.agent
        argv = ("runners.datasets", *map(str, shards_for))
        text = job.model_dump_json()
        # The first host starts faster, with its imports done, but a sandbox's cannot download.
        may_download = is_name(job.spec.dataset) and not is_synthetic(job.spec.dataset)
        if is_here and (site.is_remote or may_download):
            server = ServerPlan(0, 1, str(CODE_ROOT), THREAD_VARIABLES | {JOB_VARIABLE: text})
            session = site.local_session
            # Preparing and cutting shards, and a sweep's other graphs, share one import.
            plan = LaunchPlan(("python", "-m", *argv), (server,), ("runners.datasets.prepare",))
        else:
            session = site.session
            plan = site.plan(argv, [text], [1])
        listener = Listener(self._display)
        if failure := supervise(session, plan, None, listener):
            where = "" if is_here else f"On {reader.host.name}: "
            reported = listener.reported_error(failure)
            raise UserError(
                where + reported if reported else f"Preparing the data failed. {failure}"
            )
        event = listener.latest["prepared"]
        shards = {int(server): tuple(names) for server, names in event["shards"].items()}
        return PreparedData(**event["data"]), shards


def _entry(server: Server, name: str) -> HostPath:
    return HostPath(server.agent, server.cache) / name


def _lacks(source: Server, target: Server, name: str) -> bool:
    return _entry(source, name).sizes() != _entry(target, name).sizes()
